#include "backends/cuda/schedule/tuner.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/schedule/test_bench.h"
#include "backends/cuda/schedule/variants.h"
#include "device/machine.h"
#include "support/digest.h"
#include "support/log.h"

namespace offramp::cuda {
namespace {

// One more variant must gain this much somewhere.
constexpr double kSlack = 0.03;

// A variant that was too unlikely to be timed is thought this much slower than its estimate says.
constexpr double kPessimism = 1.25;

// Beyond the usual sizes, a sample tells little if it is this near another, or takes this long.
constexpr double kNearRatio = 1.12;
constexpr double kLongMicroseconds = 1500;

// A library makes a load several times as slow, so it must gain this much over our own kernel. Over
// a range it would serve only the usual sizes, and must gain more.
constexpr double kLibraryHandicap = 1.03;
constexpr double kLibraryHandicapInARange = 1.2;

/// What this process has timed.
struct Record {
  std::mutex timing;  // Keeps other timings off the GPU.
  std::mutex reading;
  std::map<std::string, Task> tasks;
};

Record& record() {
  static Record& instance = *new Record;
  return instance;
}

std::string key_of(const Trial& trial, const Gpu& gpu) {
  Digest digest;
  digest.add(gpu.properties().name).add(trial.task().signature);
  for (const Sample& sample : trial.samples)
    digest.add(fmt::format("{} {}", sample.sizes, sample.is_usual));
  return digest.text();
}

std::vector<Selection::Entry> entries_of(const Task& task) {
  std::vector<Selection::Entry> entries;
  for (const Variant& variant : task.variants)
    entries.push_back({&variant, variant.library_call() != nullptr});
  return entries;
}

class Tuner {
 public:
  Tuner(const Trial& trial, TestBench& bench)
      : trial_(trial),
        task_(trial.task()),
        bench_(bench),
        selection_(entries_of(task_), trial.samples, *trial.symbols),
        is_barred_(task_.variants.size()) {}

  void run() && {
    task_.work = {{{1}}};
    for (const Type& type : task_.operands) {
      if (!is_static(type.shape)) task_.work.terms.push_back({1, type.shape});
    }
    for (std::size_t sample = 0; sample < trial_.samples.size(); ++sample) {
      try {
        if (is_worth_timing(sample)) time_at(sample);
      } catch (const OutOfMemory& error) {
        // The sizes may be a guess, and far larger than those of any call.
        const Sample& missed = trial_.samples[sample];
        log(missed.is_usual ? LogLevel::Warning : LogLevel::Debug,
            "kernels are chosen by estimate at {}: {}", missed.sizes, error.what());
      }
    }
    for (const auto& [work, corrections] : corrections_) {
      task_.timed_work.push_back(work);
      for (std::size_t index = 0; index < corrections.size(); ++index) {
        task_.variants[index].corrections.push_back(corrections[index]);
      }
    }
    keep_the_best();
  }

 private:
  bool is_worth_timing(std::size_t index) const {
    const Sample& sample = trial_.samples[index];
    const std::vector<std::size_t> contenders = selection_.contenders(index);
    if (contenders.empty() || !sample.can_run) return false;
    const double work = task_.work.at(sample.sizes);
    if (sample.is_usual) return contenders.size() > 1 && !corrections_.contains(work);
    const auto next = corrections_.lower_bound(work / kNearRatio);
    // A library's first look at new sizes is slow.
    return (next == corrections_.end() || next->first > work * kNearRatio) &&
           task_.variants[contenders.back()].library_call() == nullptr &&
           selection_.estimates()[index][contenders[0]] < kLongMicroseconds &&
           bench_.has_room(task_, sample.sizes);
  }

  double handicap_of(const Variant& variant) const {
    if (!variant.serves_only_prepared) return 1;
    return std::ranges::all_of(trial_.samples, &Sample::is_usual) ? kLibraryHandicap
                                                                  : kLibraryHandicapInARange;
  }

  void time_at(std::size_t sample) {
    const Bindings& sizes = trial_.samples[sample].sizes;
    const std::vector<double>& estimates = selection_.estimates()[sample];
    if (!bench_.set_up(trial_, sizes)) return;
    std::map<std::size_t, double> times;
    std::optional<std::size_t> winner;
    for (const std::size_t index : selection_.contenders(sample)) {
      if (is_barred_[index]) continue;
      const Variant& variant = task_.variants[index];
      const std::optional<double> time = bench_.time(variant, estimates[index]);
      if (time) {
        log(LogLevel::Debug, "{} at {}: {} takes {:.2f} us, estimated {:.2f}", task_.label, sizes,
            variant.name, *time, estimates[index]);
      }
      // It could be chosen near here if it were only a little slower than the best.
      const bool matters =
          time && winner && *time < times[*winner] * (trial_.samples.size() > 1 ? kPessimism : 1);
      if (matters && !bench_.agrees(variant)) {
        log(LogLevel::Info, "{} is passed over for {} on {}: its result is not that of {}",
            variant.name, task_.label, task_.operands, task_.variants[*winner].name);
        is_barred_[index] = true;
      } else if (!time) {
        is_barred_[index] = true;
      } else {
        times[index] = *time * handicap_of(variant);
        if (!winner || times[index] < times[*winner]) winner = index;
      }
    }
    if (!winner) return;
    std::vector<double>& corrections = corrections_[task_.work.at(sizes)];
    const double best = times[*winner];
    for (std::size_t index = 0; index < estimates.size(); ++index) {
      const double correction = best / std::min(estimates[*winner], estimates[index]) * kPessimism;
      corrections.push_back(times.contains(index) ? times[index] / estimates[index] : correction);
    }
  }

  void keep_the_best() {
    Times foretold = selection_.estimates();
    for (std::size_t sample = 0; sample < foretold.size(); ++sample) {
      if (selection_.contenders(sample).empty()) continue;
      std::ranges::fill(foretold[sample], INFINITY);
      for (const auto& [time, variant] : task_.ranking(trial_.samples[sample].sizes)) {
        const std::size_t index = variant - task_.variants.data();
        if (!is_barred_[index]) foretold[sample][index] = time;
      }
    }
    const Chosen chosen = selection_.covering(foretold, kSlack, is_barred_);
    std::vector<Variant> kept;
    for (std::size_t index = 0; index < chosen.size(); ++index) {
      if (chosen[index]) kept.push_back(std::move(task_.variants[index]));
    }
    task_.variants = std::move(kept);
  }

  const Trial& trial_;
  Task& task_;
  TestBench& bench_;
  const Selection selection_;
  Chosen is_barred_;                                   // It failed, or its result is wrong.
  std::map<double, std::vector<double>> corrections_;  // By the work of a sample.
};

/// Another region may have held the same trial since this one was drafted, though perhaps among
/// other variants.
bool adopt_timings(const Trial& trial, const Gpu& gpu) {
  return recall_timings(trial, gpu, [&](const std::string& name) -> std::optional<Commands> {
    const std::vector<Variant>& drafted = trial.task().variants;
    const auto own = std::ranges::find(drafted, name, &Variant::name);
    return own != drafted.end() ? std::optional(own->commands) : std::nullopt;
  });
}

}  // namespace

bool recall_timings(const Trial& trial, const Gpu& gpu, const CommandsOf& commands_of) {
  std::unique_lock lock(record().reading);
  const auto found = record().tasks.find(key_of(trial, gpu));
  if (found == record().tasks.end()) return false;
  Task recalled = found->second;
  lock.unlock();
  for (Variant& variant : recalled.variants) {
    std::optional<Commands> commands = commands_of(variant.name);
    if (!commands) return false;
    variant.commands = *std::move(commands);
  }
  trial.task() = std::move(recalled);
  return true;
}

void tune(std::span<const Trial> trials, const LoadedSchedule& loaded, const Target& target) {
  const std::scoped_lock timing(record().timing);
  TestBench bench(loaded, target);
  for (const Trial& trial : trials) {
    if (adopt_timings(trial, loaded.gpu())) continue;
    Tuner(trial, bench).run();
    Task verdict = trial.task();
    for (Variant& variant : verdict.variants) variant.commands.clear();
    const std::scoped_lock reading(record().reading);
    record().tasks[key_of(trial, loaded.gpu())] = std::move(verdict);
  }
}

}  // namespace offramp::cuda
