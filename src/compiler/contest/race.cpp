#include "compiler/contest/race.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/contest/trial.h"
#include "support/interrupt.h"
#include "support/progress.h"
#include "tensor/difference.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

// A sample is several calls, so that the clock's resolution and the first launch count for little.
constexpr double kSampleMilliseconds = 4;
constexpr double kMaxCallsInSample = 32;

constexpr std::size_t kMinRounds = 3;
constexpr std::size_t kMaxRounds = 11;
constexpr double kBudgetMilliseconds = 1000;

// To win, a plan must be faster by this fraction, and faster in this share of the rounds.
constexpr double kMargin = 0.01;
constexpr double kShareOfRounds = 0.75;

// Sound ways to round one graph lie within this factor of each other.
constexpr double kErrorRatio = 3;

// Rounding may change an index or a flag altogether, so only the share that changes among many
// tells.
constexpr std::int64_t kLeastCountedElements = 1024;

/// An entrant while it is being timed.
struct Lane {
  Report::Contest::Entry entry;
  std::unique_ptr<Trial> trial = nullptr;  // Null once it has dropped out.
  int calls = 1;
  std::vector<double> samples = {};
  std::vector<double> errors = {};  // By output.

  void attempt(const std::function<void()>& work) {
    if (!entry.failure.empty()) return;
    check_interrupt();
    try {
      work();
    } catch (const Error& error) {
      entry.failure = error.what();
      trial.reset();
    }
  }
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// They take turns, and each round reverses the order, so that a drifting clock favours none.
void take_samples(std::vector<Lane>& lanes) {
  double spent = 0;
  for (std::size_t round = 0; round < kMaxRounds; ++round) {
    if (round >= kMinRounds && spent > kBudgetMilliseconds) return;
    for (std::size_t turn = 0; turn < lanes.size(); ++turn) {
      Lane& lane = lanes[round % 2 == 0 ? turn : lanes.size() - 1 - turn];
      lane.attempt(
          [&] { spent += lane.calls * lane.samples.emplace_back(lane.trial->time(lane.calls)); });
    }
  }
}

bool beats(const Lane& lane, const Lane& other) {
  double wins = 0;
  for (std::size_t round = 0; round < lane.samples.size(); ++round) {
    wins += lane.samples[round] < other.samples[round] ? 1 : 0;
  }
  return lane.entry.milliseconds < (1 - kMargin) * other.entry.milliseconds &&
         wins >= kShareOfRounds * static_cast<double>(lane.samples.size());
}

double error_of(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return 0;
  if (is_float(actual.dtype())) return difference(actual, expected).relative();
  if (actual.element_count() < kLeastCountedElements) return 0;
  const std::vector<double> ours = elements<double>(actual);
  const std::vector<double> theirs = elements<double>(expected);
  return std::inner_product(ours.begin(), ours.end(), theirs.begin(), 0.0, std::plus(),
                            std::not_equal_to()) /
         static_cast<double>(ours.size());
}

/// With no exact run, the last entrant stands in for it, since our own kernels round the least.
void measure_errors(const std::vector<Lane*>& running, const Yardstick& yardstick) {
  const auto outputs = [](const Lane* lane) {
    return lane->trial->outputs(Yardstick::kComparedElements);
  };
  const NamedTensors expected = yardstick.expected ? *yardstick.expected : outputs(running.back());
  for (Lane* lane : running) {
    const NamedTensors actual = outputs(lane);
    for (std::size_t index = 0; index < actual.size(); ++index) {
      const double error =
          lane->errors.emplace_back(error_of(actual[index].second, expected.at(index).second));
      if (yardstick.expected) lane->entry.error = std::max(lane->entry.error.value_or(0), error);
    }
  }
}

/// The most accurate entrant shows how much of an output's error the graph's types account for.
void drop_the_inaccurate(std::vector<Lane>& lanes, const Yardstick& yardstick) {
  std::vector<Lane*> running;
  for (Lane& lane : lanes) {
    if (lane.trial) running.push_back(&lane);
  }
  if (running.empty()) return;
  measure_errors(running, yardstick);
  for (std::size_t output = 0; output < running[0]->errors.size(); ++output) {
    const auto error_in = [&](const Lane* lane) { return lane->errors[output]; };
    const Lane* best = std::ranges::min(running, {}, error_in);
    const double allowed = std::max(yardstick.harmless_error, kErrorRatio * error_in(best));
    std::erase_if(running, [&](Lane* lane) {
      if (error_in(lane) <= allowed) return false;
      lane->entry.failure = fmt::format("its error is {:.2g}, against {:.2g} on {}", error_in(lane),
                                        error_in(best), best->entry.candidate);
      lane->trial.reset();
      return true;
    });
  }
}

}  // namespace

Report::Contest race(const std::vector<Entrant>& entrants, const Yardstick& yardstick, Gpu& gpu) {
  const Progress progress("timing the back ends");
  std::vector<Lane> lanes;
  for (const Entrant& entrant : entrants) {
    Lane& lane = lanes.emplace_back(Lane{{.candidate = entrant.name, .failure = entrant.failure}});
    lane.attempt([&] {
      lane.trial =
          std::make_unique<Trial>(entrant.plan, yardstick.inputs,
                                  Executor::Settings{.gpu = &gpu, .sizes = yardstick.sizes});
      lane.trial->warm_up();
      const double calls = kSampleMilliseconds / lane.trial->time();
      lane.calls = static_cast<int>(std::clamp(calls, 1.0, kMaxCallsInSample));
    });
  }
  drop_the_inaccurate(lanes, yardstick);
  take_samples(lanes);

  Report::Contest contest;
  const Lane* best = nullptr;
  for (Lane& lane : lanes) {
    if (lane.trial) {
      lane.entry.milliseconds = median(lane.samples);
      if (best == nullptr || beats(lane, *best)) best = &lane;
    }
    contest.entries.push_back(lane.entry);
  }
  if (best != nullptr) contest.winner = best->entry.candidate;
  return contest;
}

}  // namespace offramp
