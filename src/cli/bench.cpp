#include "cli/bench.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "cli/layer_table.h"
#include "compiler/compiled_model.h"
#include "compiler/contest/seeded_inputs.h"
#include "compiler/model_source.h"
#include "runtime/optional_inputs.h"
#include "support/printable.h"

namespace offramp::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kDefaultIterations = 200;
constexpr double kDefaultSeconds = 5;
constexpr double kThroughputMilliseconds = 1000;

struct Speed {
  std::vector<double> times;  // Milliseconds for each call that was waited for, sorted.
  double calls_per_second = 0;

  double percentile(std::size_t rank) const { return times[(times.size() * rank + 99) / 100 - 1]; }
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Speed measure(Trial& trial, const std::optional<Schedule>& schedule) {
  Clock::time_point start = Clock::now();
  while (schedule && seconds_since(start) * 1000 < schedule->warm_up_milliseconds) trial.time();
  start = Clock::now();
  const auto is_done = [&](std::size_t calls) {
    if (schedule) return calls >= schedule->calls && seconds_since(start) >= schedule->seconds;
    return calls >= kDefaultIterations || seconds_since(start) >= kDefaultSeconds;
  };
  Speed speed;
  do {
    speed.times.push_back(trial.time());
  } while (!is_done(speed.times.size()));
  std::ranges::sort(speed.times);
  // With no waiting between calls, a GPU's launches hide behind its work.
  const double calls = std::clamp(kThroughputMilliseconds / speed.percentile(50), 1.0,
                                  static_cast<double>(speed.times.size()));
  speed.calls_per_second = 1000 / trial.time(static_cast<int>(calls));
  return speed;
}

/// Looking for the GPU starts its driver, which would count as the host's memory.
bool may_use_gpu(const Options& options) {
  return options.backends.empty() || std::ranges::any_of(options.backends, is_gpu_backend);
}

/// Tells how much of a GPU's memory was taken, by the driver's count.
class MemoryGauge {
 public:
  explicit MemoryGauge(Gpu* gpu) : gpu_(gpu) { taken(); }

  /// Since it was last asked.
  std::size_t taken() {
    const std::size_t before = std::exchange(free_, gpu_ != nullptr ? gpu_->free_memory() : 0);
    return before - std::min(before, free_);
  }

 private:
  Gpu* gpu_;
  std::size_t free_ = 0;
};

struct Memory {
  std::size_t gpu_program = 0;  // Weights and code.
  std::size_t gpu_context = 0;  // With one call's inputs and outputs.
  std::size_t host_peak = 0;
};

std::size_t peak_resident_bytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::size_t>(usage.ru_maxrss) * 1024;
}

Json to_json(const Speed& speed, const Memory& memory) {
  return {{"iterations", speed.times.size()},        {"min_ms", speed.times[0]},
          {"median_ms", speed.percentile(50)},       {"p90_ms", speed.percentile(90)},
          {"p99_ms", speed.percentile(99)},          {"calls_per_second", speed.calls_per_second},
          {"gpu_program_bytes", memory.gpu_program}, {"gpu_context_bytes", memory.gpu_context},
          {"host_peak_bytes", memory.host_peak}};
}

void print(const Speed& speed, const Memory& memory, bool is_on_gpu) {
  fmt::print(
      "latency     median {:.3f} ms, 90th percentile {:.3f} ms, 99th {:.3f} ms, fastest {:.3f} "
      "ms\n",
      speed.percentile(50), speed.percentile(90), speed.percentile(99), speed.times[0]);
  fmt::print("throughput  {:.1f} calls a second\n", speed.calls_per_second);
  if (is_on_gpu) {
    fmt::print("GPU memory  {} for weights and code, and {} for a context\n",
               byte_size(memory.gpu_program), byte_size(memory.gpu_context));
  }
  fmt::print("host memory {} at the most, compiling included\n", byte_size(memory.host_peak));
}

}  // namespace

NamedTensors inputs_for(const Graph& graph, const ShapeRanges& shapes) {
  Bindings sizes = typical_sizes(graph);
  for (const auto& [name, range] : shapes) {
    const auto input = std::ranges::find(graph.inputs(), name, &Value::name);
    if (input == graph.inputs().end()) {
      fail<OptionError>("a shape is given for {}, which is not an input", in_quotes(name));
    }
    const Shape& shape = (*input)->shape();
    for (std::size_t axis = 0; axis < std::min(range.opt.size(), shape.size()); ++axis) {
      if (const auto symbol = shape[axis].as_symbol()) sizes[*symbol] = range.opt[axis];
    }
  }
  NamedTensors inputs = seeded_inputs(graph, sizes);
  for (auto& [name, tensor] : inputs) {
    // The call then says what is wrong with that shape.
    if (shapes.contains(name) && shapes.at(name).opt != tensor.shape()) {
      tensor = {tensor.dtype(), shapes.at(name).opt};
    }
  }
  return inputs;
}

void bench_workload(const Request& request, const std::function<Workload()>& open,
                    const std::optional<Schedule>& schedule) {
  const auto gpu_index = static_cast<int>(request.options.device);
  MemoryGauge gauge(may_use_gpu(request.options) ? find_gpu(gpu_index) : nullptr);
  const auto [model, inputs] = open();
  const std::shared_ptr<const Plan> plan = model->running_plan();
  Gpu* gpu = plan->uses_gpu() ? find_gpu(gpu_index) : nullptr;
  Memory memory = {.gpu_program = gpu != nullptr ? gauge.taken() : 0};
  Trial trial(plan, inputs, {.threads = request.options.threads, .gpu = gpu});
  trial.warm_up();
  if (gpu != nullptr) memory.gpu_context = gauge.taken();
  const Speed speed = measure(trial, schedule);
  memory.host_peak = peak_resident_bytes();
  std::vector<LayerRow> layers;
  if (request.profile) layers = profile_layers(trial, model->running_regions());
  write_page(request, model->running_report(), layers);

  const std::string device = describe_running(*model);
  if (request.json) {
    Json figures = {{"device", device}, {"inputs", Json::object()}};
    for (const auto& [name, tensor] : inputs) figures["inputs"][name] = tensor.shape();
    figures.update(to_json(speed, memory));
    if (request.profile) figures["layers"] = layers_to_json(layers);
    fmt::print("{}\n", printable(dump(figures, 2)));
    return;
  }
  for (const auto& [name, tensor] : inputs)
    fmt::print("{}: {}\n", in_quotes(name), type_of(tensor));
  fmt::print("{} on {}\n", counted(speed.times.size(), "call"), device);
  print(speed, memory, gpu != nullptr);
  if (request.profile) fmt::print("\n{}", layer_table(layers));
}

void bench(const Request& request) {
  check_output_path(request);
  const auto open = [&] {
    // For a program that is already compiled, --shape only picks the shapes to time.
    Request opening = request;
    if (is_program_file(request.model)) opening.options.shapes.clear();
    NamedTensors inputs = read_inputs(request);
    const std::shared_ptr<CompiledModel> model = open_model(opening);
    if (inputs.empty()) inputs = inputs_for(model->graph(), request.options.shapes);
    if (const auto& optional = model->optional_inputs()) inputs = optional->completed(inputs);
    return Workload{model, inputs};
  };
  std::optional<Schedule> schedule;
  if (request.iterations > 0) schedule = {.calls = request.iterations};
  bench_workload(request, open, schedule);
}

}  // namespace offramp::cli
