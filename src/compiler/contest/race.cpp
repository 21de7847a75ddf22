#include "compiler/contest/race.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "compiler/contest/seeded_inputs.h"
#include "compiler/contest/trial.h"
#include "device/machine.h"
#include "partition/report.h"
#include "support/interrupt.h"
#include "support/log.h"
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

// Other sizes than the typical ones are left out if a call would take longer than this.
constexpr double kLongestCallMilliseconds = 200;

// Once a new size has cost this much, no more are tried.
constexpr double kPlainStallMilliseconds = 100;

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
  double stall = 0;  // What the first calls at its present sizes took beyond later ones.
  std::vector<std::vector<double>> samples = {};  // By size, and then by round.
  std::vector<double> errors = {};                // By output.

  void drop(std::string reason) {
    entry.failure = std::move(reason);
    trial.reset();
    stall = 0;
  }

  void attempt(const std::function<void()>& work) {
    if (!entry.failure.empty()) return;
    check_interrupt();
    try {
      work();
    } catch (const Error& error) {
      drop(error.what());
    }
  }

  void settle() {
    const double first = trial->warm_up();
    const double later = trial->time();
    calls = static_cast<int>(std::clamp(kSampleMilliseconds / later, 1.0, kMaxCallsInSample));
    stall = first > (1 + kMargin) * later ? (first - later) * Trial::kWarmUpCalls : 0;
  }
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// They take turns, and each round reverses the order, so that a drifting clock favours none.
void take_samples(std::vector<Lane>& lanes, double budget) {
  for (Lane& lane : lanes) lane.samples.emplace_back();
  double spent = 0;
  for (std::size_t round = 0; round < kMaxRounds; ++round) {
    if (round >= kMinRounds && spent > budget) return;
    for (std::size_t turn = 0; turn < lanes.size(); ++turn) {
      Lane& lane = lanes[round % 2 == 0 ? turn : lanes.size() - 1 - turn];
      lane.attempt([&] {
        spent += lane.calls * lane.samples.back().emplace_back(lane.trial->time(lane.calls));
      });
    }
  }
}

/// The time of an average call, where `pick` takes one time from the samples of each size. In the
/// geometric mean no size counts more for being slow. The typical sizes count as all others do.
double overall(const Lane& lane, const Course& course, const auto& pick) {
  double time = pick(lane.samples[0]);
  if (const auto others = static_cast<double>(lane.samples.size() - 1); others > 0) {
    for (const std::vector<double>& samples : std::span(lane.samples).subspan(1)) {
      time *= std::pow(pick(samples), 1 / others);
    }
    time = std::sqrt(time);
  }
  return time + course.share_of_new * lane.entry.new_size_milliseconds;
}

bool beats(const Lane& lane, const Lane& other, const Course& course) {
  const std::size_t rounds = lane.samples[0].size();
  double wins = 0;
  for (std::size_t round = 0; round < rounds; ++round) {
    const auto pick = [&](const auto& samples) { return samples[round % samples.size()]; };
    wins += overall(lane, course, pick) < overall(other, course, pick) ? 1 : 0;
  }
  return lane.entry.milliseconds < (1 - kMargin) * other.entry.milliseconds &&
         wins >= kShareOfRounds * static_cast<double>(rounds);
}

/// Returns whether the sizes can tell the lanes apart. Those that the GPU has no room for cannot,
/// nor those at which all fail.
bool move_to(std::vector<Lane>& lanes, const Yardstick& yardstick, const Bindings& sizes) {
  std::vector<std::pair<Lane*, std::string>> failures;
  bool has_run = false;
  for (Lane& lane : lanes) {
    if (!lane.trial) continue;
    check_interrupt();
    try {
      lane.trial->switch_to(seeded_inputs(*yardstick.graph, sizes), sizes);
      lane.settle();
      has_run = true;
    } catch (const OutOfMemory&) {
      return false;
    } catch (const Error& error) {
      failures.emplace_back(&lane, fmt::format("at {}: {}", sizes, error.what()));
    }
  }
  if (!has_run) return false;
  for (const auto& [lane, failure] : failures) lane->drop(failure);
  return true;
}

bool is_affordable(const std::vector<Lane>& lanes, double factor) {
  return factor <= 1 || std::ranges::all_of(lanes, [&](const Lane& lane) {
           return !lane.trial || factor * median(lane.samples[0]) <= kLongestCallMilliseconds;
         });
}

void time_new_sizes(std::vector<Lane>& lanes, const Yardstick& yardstick) {
  double count = 0;
  for (const Bindings& sizes : yardstick.course.fresh) {
    if (!move_to(lanes, yardstick, sizes)) continue;
    ++count;
    for (Lane& lane : lanes) {
      double& mean = lane.entry.new_size_milliseconds;
      if (lane.trial) mean += (lane.stall - mean) / count;
    }
    if (std::ranges::max(lanes | std::views::transform(&Lane::stall)) > kPlainStallMilliseconds)
      return;
  }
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
    lane->trial->start_over();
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
      lane->drop(fmt::format("its error is {:.2g}, against {:.2g} on {}", error_in(lane),
                             error_in(best), best->entry.candidate));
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
          std::make_unique<Trial>(entrant.plan, yardstick.inputs, Executor::Settings{.gpu = &gpu});
      lane.settle();
    });
  }
  drop_the_inaccurate(lanes, yardstick);

  Report::Contest contest;
  const Course& course = yardstick.course;
  take_samples(lanes, kBudgetMilliseconds);
  if (!course.sizes[0].empty()) contest.sizes.push_back(course.sizes[0]);
  for (const Bindings& sizes : std::span(course.sizes).subspan(1)) {
    if (!is_affordable(lanes, growth(course.sizes[0], sizes)) || !move_to(lanes, yardstick, sizes))
      continue;
    take_samples(lanes, kBudgetMilliseconds / 4);
    contest.sizes.push_back(sizes);
  }
  // Only now, since a program takes the memory for its largest sizes before any call.
  time_new_sizes(lanes, yardstick);

  const Lane* best = nullptr;
  for (Lane& lane : lanes) {
    if (lane.trial) {
      lane.entry.milliseconds = overall(lane, course, median);
      if (best == nullptr || beats(lane, *best, course)) best = &lane;
    }
    contest.entries.push_back(lane.entry);
  }
  if (best != nullptr) contest.winner = best->entry.candidate;
  log(LogLevel::Info, "timed {}", describe_times(contest));
  return contest;
}

std::string failures_in(const Report::Contest& contest) {
  std::string failures;
  for (const Report::Contest::Entry& entry : contest.entries) failures += entry.failure;
  return failures;
}

}  // namespace offramp
