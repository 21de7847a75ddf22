#include "backends/cuda/schedule/tuner.h"

#include <algorithm>
#include <set>

#include "backends/cuda/schedule/spot_check.h"
#include "backends/profile.h"
#include "device/machine.h"
#include "support/log.h"

namespace offramp::cuda {
namespace {

// A way is worth timing if its estimate is this near the best, and few of ours are before it.
constexpr double kSlack = 1.6;
constexpr double kSlackMicroseconds = 1;
constexpr std::size_t kMaxCompiled = 5;

constexpr std::size_t kPreparingThreads = 4;  // Each needs a handle of cuDNN's.

/// What this process has timed. Holding the lock also keeps other timings off the GPU.
struct Record {
  std::mutex mutex;
  Winners winners;
};

Record& record() {
  static Record& instance = *new Record;
  return instance;
}

std::string problem_of(const Task& task, const Bindings& sizes) {
  std::string text = task.signature();
  for (const auto& [name, value] : sizes) text += fmt::format(" {}={}", name, value);
  return text;
}

/// The usual sizes. If only one varies, also its least: a decoder runs at both.
std::vector<Bindings> sizes_to_tune(const Graph& region) {
  const std::vector<Profile> profiles = first_profiles(region);
  if (profiles.empty()) return {};
  const Profile& profile = profiles[0];
  if (profile.opt.size() != 1 || profile.min == profile.opt) return {profile.opt};
  return {profile.opt, profile.min};
}

void append(Kernels& kernels, const Task& task, std::size_t way) {
  std::ranges::copy(task.method(way).kernels, std::back_inserter(kernels));
}

/// The step's operands other than constants, and those of its results that are read.
SpotCheck::Site site_of(const Step& step, const Schedule& schedule, Call& call) {
  SpotCheck::Site site = {{}, {}, call.gpu(), call.stream()};
  const auto kind_of = [&](const Value* x) { return schedule.places.at(x).kind; };
  for (const Value* x : step.reads) {
    if (kind_of(x) != Place::Kind::Constant) site.operands.push_back(call.tensor(x));
  }
  for (const Value* x : step.writes) {
    const auto reads = [&](const Task& task) {
      return std::ranges::count(task.step().reads, x) > 0;
    };
    if (kind_of(x) == Place::Kind::Output || std::ranges::any_of(schedule.tasks, reads)) {
      site.results.push_back(call.tensor(x));
    }
  }
  return site;
}

/// Does `work` on a way, unless a library has no algorithm or fails to run the one that it named.
void attempt(const Task& task, std::size_t way, Call& call, const std::function<void()>& work) {
  const Way& tried = task.step().ways[way];
  try {
    if (task.method(way).suits(call.sizes())) work();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    if (!tried.is_library) throw;
    log(LogLevel::Warning, "{} is passed over for {}: {}", tried.name, task.label(), error.what());
  }
}

}  // namespace

Tuner::Tuner(Schedule& schedule, const Graph& region, const Target& target, bool timing,
             Winners known)
    : schedule_(schedule), target_(target), timing_(timing), winners_(std::move(known)) {
  if (!schedule.waits) sizes_ = sizes_to_tune(region);
  if (!timing) return;
  const std::scoped_lock lock(record().mutex);
  for (const Bindings& sizes : sizes_) {
    for (const Task& task : schedule.tasks) {
      const auto found = record().winners.find(problem_of(task, sizes));
      if (found != record().winners.end()) winners_.insert(*found);
    }
  }
}

std::optional<std::size_t> Tuner::known_winner(const Task& task, const Bindings& sizes) const {
  const auto winner = winners_.find(problem_of(task, sizes));
  if (winner == winners_.end()) return std::nullopt;
  for (const auto& [estimate, way] : task.ranking(sizes)) {
    if (task.step().ways[way].name == winner->second) return way;
  }
  return std::nullopt;
}

std::vector<std::size_t> Tuner::contenders(const Task& task, const Bindings& sizes) const {
  if (const std::optional<std::size_t> winner = known_winner(task, sizes)) return {*winner};
  const auto ranked = task.ranking(sizes);
  if (!timing_) return {ranked.at(0).second};
  std::vector<std::size_t> ways;
  std::vector<double> own;
  for (const auto& [estimate, way] : ranked) {
    // Estimates for libraries are too rough to rule out our own best.
    const bool is_own = !task.step().ways[way].is_library;
    if (is_own) own.push_back(estimate);
    const double best = is_own ? std::min(own[0], 2 * ranked[0].first) : ranked[0].first;
    if (estimate > best * kSlack + kSlackMicroseconds) continue;
    if (!is_own || own.size() <= kMaxCompiled) ways.push_back(way);
  }
  return ways;
}

Kernels Tuner::kernels() const {
  Kernels kernels = leading_kernels();
  std::set<std::string> problems;
  for (const Bindings& sizes : sizes_) {
    for (const Task& task : schedule_.tasks) {
      if (!problems.insert(problem_of(task, sizes)).second) continue;
      for (const std::size_t way : contenders(task, sizes)) append(kernels, task, way);
    }
  }
  return kernels;
}

Kernels Tuner::leading_kernels() const {
  Kernels kernels;
  for (const Task& task : schedule_.setup) append(kernels, task, task.ranking({}).at(0).second);
  for (const Task& task : schedule_.tasks) {
    if (task.step().ways.size() == 1) append(kernels, task, 0);
    for (const Bindings& sizes : sizes_) append(kernels, task, contenders(task, sizes).at(0));
  }
  return kernels;
}

std::vector<std::future<void>> Tuner::prepare_winners(Gpu& gpu) const {
  std::vector<std::vector<std::function<void()>>> shares(kPreparingThreads);
  std::set<std::string> problems;
  for (const Bindings& sizes : sizes_) {
    for (const Task& task : schedule_.tasks) {
      const std::optional<std::size_t> way = known_winner(task, sizes);
      if (!way || !task.step().ways[*way].is_library) continue;
      const Method& method = task.method(*way);
      if (!method.prepare || !problems.insert(problem_of(task, sizes)).second) continue;
      shares[problems.size() % shares.size()].emplace_back([&] { method.prepare(sizes); });
    }
  }
  std::vector<std::future<void>> threads;
  for (auto& share : shares) {
    if (share.empty()) continue;
    threads.push_back(std::async(std::launch::async, [&gpu, jobs = std::move(share)] {
      const auto current = gpu.make_current();
      for (const auto& job : jobs) job();
    }));
  }
  return threads;
}

void Tuner::time_ways(const Task& task, ScheduledCall& call) {
  std::vector<std::size_t> ways = contenders(task, call.sizes());
  if (ways.size() < 2) return;
  const Step& step = task.step();
  std::ranges::stable_partition(ways, [&](std::size_t way) { return !step.ways[way].is_library; });
  std::optional<SpotCheck> check;
  double best = INFINITY;
  const Way* winner = nullptr;
  for (const std::size_t way : ways) {
    const Way& tried = step.ways[way];
    std::any kept;
    const auto run = [&] { call.run(task, way, kept); };
    attempt(task, way, call, [&] {
      if (!check) check.emplace(site_of(step, schedule_, call), tolerance_of(step, target_), run);
      const double time = call.time(task, way) * 1000;
      log(LogLevel::Debug, "{} on {}: {} takes {:.2f} us, estimated {:.2f}", task.label(),
          types_of(step.reads), tried.name, time, tried.estimate(call.sizes()).value_or(0));
      if (time >= best) return;
      if (winner != nullptr && !check->agrees(run)) {
        return log(LogLevel::Info, "{} is passed over for {} on {}: its result is not that of {}",
                   tried.name, task.label(), types_of(step.reads), winner->name);
      }
      best = time;
      winner = &tried;
    });
  }
  if (winner == nullptr) return;
  const std::string problem = problem_of(task, call.sizes());
  record().winners[problem] = winners_[problem] = winner->name;
}

void Tuner::time_tasks(Bindings sizes, const Constants& constants, Gpu& gpu) {
  const auto is_open = [&](const Task& task) { return contenders(task, sizes).size() > 1; };
  if (std::ranges::none_of(schedule_.tasks, is_open)) return;
  const std::scoped_lock lock(record().mutex);
  const std::shared_ptr<void> stream = gpu.create_stream();
  const Graph& graph = schedule_.graph();
  Slots ends(&gpu);
  Slots scratch(&gpu);
  const auto memory = [&](std::size_t slot, const Value* value) {
    return ends.tensor(slot, value->dtype(), evaluate(value->shape(), sizes));
  };
  std::vector<Tensor> inputs;
  const auto output = [&](std::size_t index) {
    return memory(inputs.size() + index, graph.outputs()[index].value);
  };
  for (const Value* input : graph.inputs()) inputs.push_back(memory(inputs.size(), input));
  Frame frame = {inputs, output, sizes, scratch, stream.get()};
  ScheduledCall call(schedule_, constants, frame, gpu);
  for (const Task& task : schedule_.tasks) time_ways(task, call);
  gpu.synchronize(stream.get());
}

void Tuner::run(const Constants& constants, Gpu& gpu) {
  for (const Bindings& sizes : sizes_) {
    try {
      time_tasks(sizes, constants, gpu);
    } catch (const OutOfMemory& error) {
      // The sizes may be a guess, and far larger than those of any call.
      log(LogLevel::Warning, "kernels are chosen by estimate at {}: {}", sizes, error.what());
    }
    for (Task& task : schedule_.tasks) {
      if (const std::optional<std::size_t> way = known_winner(task, sizes)) {
        task.prefer(sizes, *way);
      }
    }
  }
}

}  // namespace offramp::cuda
