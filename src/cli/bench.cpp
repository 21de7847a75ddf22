#include <algorithm>
#include <chrono>
#include <random>

#include "backends/profile.h"
#include "cli/commands.h"
#include "compiler/compiled_model.h"
#include "compiler/model_source.h"
#include "support/json.h"
#include "tensor/elements.h"

namespace offramp::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kWarmUpCalls = 3;
constexpr std::size_t kDefaultIterations = 200;
constexpr std::chrono::seconds kDefaultDuration(5);

/// Integers are 0 or 1, which suits token ids and masks alike.
Tensor seeded_tensor(DType dtype, const Dims& shape, std::mt19937& random) {
  std::normal_distribution<float> normal;
  std::vector<float> values(element_count(shape));
  for (float& value : values)
    value = is_float(dtype) ? normal(random) : static_cast<float>(random() % 2);
  return make_tensor(dtype, shape, values);
}

/// At the shapes that are asked for, or else those that the program is tuned for.
NamedTensors seeded_inputs(const Graph& graph, const ShapeRanges& shapes) {
  const std::vector<Profile> profiles = first_profiles(graph);
  Bindings sizes = profiles.empty() ? Bindings() : profiles[0].opt;
  for (const Value* input : graph.inputs()) {
    if (!shapes.contains(input->name)) continue;
    const Dims& wanted = shapes.at(input->name).opt;
    for (std::size_t axis = 0; axis < std::min(wanted.size(), input->shape().size()); ++axis) {
      if (const auto symbol = input->shape()[axis].as_symbol()) sizes[*symbol] = wanted[axis];
    }
  }
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): every run gets the same.
  NamedTensors inputs;
  for (const Port& port : Signature(graph).inputs()) {
    const Value* input = *std::ranges::find(graph.inputs(), port.name, &Value::name);
    const Dims shape =
        shapes.contains(port.name) ? shapes.at(port.name).opt : evaluate(input->shape(), sizes);
    inputs.emplace_back(port.name, seeded_tensor(port.dtype, shape, random));
  }
  for (const auto& [name, range] : shapes) {
    if (std::ranges::count(graph.inputs(), name, &Value::name) == 0) {
      fail<OptionError>("a shape is given for {}, which is not an input", in_quotes(name));
    }
  }
  return inputs;
}

NamedTensors uploaded(NamedTensors tensors, Gpu& gpu, Stream stream) {
  for (auto& [name, tensor] : tensors) {
    const Tensor copy = allocate_tensor(tensor.dtype(), tensor.shape(), &gpu);
    gpu.copy(copy.data(), tensor.data(), tensor.byte_count(), stream);
    gpu.synchronize(stream);
    tensor = copy;
  }
  return tensors;
}

bool has_data_dependent_sizes(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return !node.defined_symbols().empty(); });
}

/// Milliseconds for each call, sorted. On a GPU the tensors stay there, and its clock is used.
std::vector<double> measure(CompiledModel& model, NamedTensors inputs, std::size_t iterations) {
  Gpu* gpu = model.runs_on_gpu() ? find_gpu() : nullptr;
  const std::shared_ptr<void> stream = gpu != nullptr ? gpu->create_stream() : nullptr;
  Context context(model.create_executor(stream ? std::optional(stream.get()) : std::nullopt));
  if (gpu != nullptr) inputs = uploaded(std::move(inputs), *gpu, stream.get());
  const bool can_bind = !has_data_dependent_sizes(model.graph());
  if (can_bind) context.bind(inputs, context.run(inputs));

  const auto call = [&] { can_bind ? context.run() : void(context.run(inputs)); };
  for (int index = 0; index < kWarmUpCalls; ++index) call();
  std::vector<double> times;
  const auto deadline = iterations > 0 ? Clock::time_point::max() : Clock::now() + kDefaultDuration;
  do {
    if (gpu != nullptr) {
      times.push_back(gpu->time(stream.get(), call));
    } else {
      const auto start = Clock::now();
      call();
      times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
  } while (times.size() < (iterations > 0 ? iterations : kDefaultIterations) &&
           Clock::now() < deadline);
  std::ranges::sort(times);
  return times;
}

}  // namespace

void bench(const Request& request) {
  // For a program that is already compiled, --shape only picks the shapes to time.
  Request opening = request;
  if (is_program_file(request.model)) opening.options.shapes.clear();
  NamedTensors inputs = read_inputs(request);
  const std::shared_ptr<CompiledModel> model = open_model(opening);
  if (inputs.empty()) inputs = seeded_inputs(model->graph(), request.options.shapes);

  const std::vector<double> times = measure(*model, inputs, request.iterations);
  const double median = times[times.size() / 2];
  const double slow = times[times.size() * 9 / 10];
  const std::string device = describe_running(*model);
  if (request.json) {
    Json figures = {{"device", device},   {"inputs", Json::object()}, {"iterations", times.size()},
                    {"min_ms", times[0]}, {"median_ms", median},      {"p90_ms", slow}};
    for (const auto& [name, tensor] : inputs) figures["inputs"][name] = tensor.shape();
    fmt::print("{}\n", dump(figures, 2));
    return;
  }
  for (const auto& [name, tensor] : inputs)
    fmt::print("{}: {}\n", in_quotes(name), type_of(tensor));
  fmt::print("{} on {}\nmedian {:.3f} ms, fastest {:.3f} ms, 90th percentile {:.3f} ms\n",
             counted(times.size(), "call"), device, median, times[0], slow);
}

}  // namespace offramp::cli
