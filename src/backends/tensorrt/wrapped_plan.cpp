#include "backends/tensorrt/wrapped_plan.h"

#include <algorithm>

#include "backends/tensorrt/messages.h"
#include "backends/tensorrt/plan_origin.h"
#include "backends/tensorrt/renewal.h"
#include "backends/tensorrt/strict_fp32.h"
#include "backends/tensorrt/tf32_probe.h"
#include "ops/control.h"
#include "support/json.h"
#include "tensor/dtype.h"

namespace offramp::tensorrt {
namespace {

void expect_plain(const Json& tensor) {
  const std::string name = in_quotes(tensor.at("name").get<std::string>());
  require(!tensor.at("dtype").get<std::string>().empty(),
          "its tensor {} has a type that Offramp lacks", name);
  require(tensor.at("is_linear"), "its tensor {} is not in the linear format", name);
  require(!tensor.at("is_on_host"), "its tensor {} lies on the host, as a shape does", name);
}

/// The plan does not say which extents are equal, so each that varies is a symbol of its own.
Type type_of(const Json& tensor, Symbols& symbols, std::vector<NewSize>& found_by_running) {
  const auto extents = tensor.at("shape").get<Dims>();
  Type type = {parse_dtype(tensor.at("dtype").get<std::string>()), {}};
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const std::string hint = fmt::format("{}_{}", tensor.at("name").get<std::string>(), axis);
    if (extents[axis] >= 0) {
      type.shape.emplace_back(extents[axis]);
    } else if (tensor.at("is_input")) {
      const auto [min, opt, max] = tensor.at("profile").get<std::array<Dims, 3>>();
      type.shape.push_back(symbols.fresh(hint, {min.at(axis), max.at(axis), opt.at(axis)}));
    } else {
      found_by_running.push_back({to_text(type.shape.emplace_back(symbols.fresh(hint)))});
    }
  }
  return type;
}

std::shared_ptr<const Graph> graph_of(const Json& tensors) {
  Graph graph;
  ops::Opaque op = {"plan", {}};
  std::vector<std::string> output_names;
  for (const Json& tensor : tensors) {
    expect_plain(tensor);
    Type type = type_of(tensor, graph.symbols(), op.sizes);
    if (tensor.at("is_input")) {
      graph.add_input(tensor.at("name"), std::move(type));
    } else {
      output_names.push_back(tensor.at("name"));
      op.results.push_back(std::move(type));
    }
  }
  const Node& node = graph.add_node({make_op(std::move(op)), graph.inputs()});
  for (std::size_t index = 0; index < output_names.size(); ++index) {
    graph.add_output(output_names[index], node.output(index));
  }
  return std::make_shared<const Graph>(std::move(graph));
}

class PlanRunner final : public Runner {
 public:
  PlanRunner(WrappedPlan& plan, std::unique_ptr<Execution> execution)
      : plan_(plan), graph_(*plan.graph()), execution_(std::move(execution)) {}

  void run(Frame& frame) override try {
    std::vector<Dims> shapes;
    std::vector<void*> addresses;
    for (const Tensor& input : frame.inputs) {
      shapes.push_back(input.shape());
      addresses.push_back(input.data());
    }
    if (prepared_for_ != shapes) {
      prepared_for_.reset();
      renewal_.before_new_shapes(plan_.settings(), frame.stream,
                                 [&] { execution_ = plan_.create_execution(); });
      // The figure for given shapes is garbage if the engine has a conditional, which this may.
      needs_ = execution_->set_shapes(shapes, /*for_any_shape=*/true);
      prepared_for_ = std::move(shapes);
    }
    for (std::size_t index = 0; index < graph_.outputs().size(); ++index) {
      accept_shape(graph_.outputs()[index], needs_.output_shapes.at(index), frame.sizes);
      addresses.push_back(frame.output(index).data());
    }
    const Dims bytes = {static_cast<std::int64_t>(needs_.scratch_bytes)};
    execution_->enqueue(addresses, frame.scratch.tensor(0, DType::UInt8, bytes), frame.stream);
  } catch (const Error& error) {
    throw_if_out_of_memory(error, find_gpu(plan_.settings().device));
    throw;
  }

  bool can_capture(Stream stream) override {
    return prepared_for_ && execution_->can_capture(stream);
  }

 private:
  static void accept_shape(const Output& output, const Dims& given, Bindings& sizes) {
    const Shape& shape = output.value->shape();
    require(given.size() == shape.size(),
            "TensorRT finds no shape for {}: the inputs' shapes do not fit each other",
            in_quotes(output.name));
    require(std::ranges::count(given, -1) == 0,
            "the shape of {} depends on the data, which a wrapped plan cannot have",
            in_quotes(output.name));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (const auto symbol = shape[axis].as_symbol()) sizes[*symbol] = given[axis];
    }
    invariant(evaluate(shape, sizes) == given, "an engine keeps to the shapes that it declares");
  }

  WrappedPlan& plan_;
  const Graph& graph_;
  std::unique_ptr<Execution> execution_;
  Renewal renewal_;
  std::optional<std::vector<Dims>> prepared_for_;
  Execution::Needs needs_;
};

}  // namespace

bool is_our_plan(const Bytes& plan) {
  return plan.view().find(kNetworkName) != std::string_view::npos;
}

WrappedPlan::WrappedPlan(Bytes plan, const Bytes& kernel_cache, Settings settings, Gpu& gpu)
    : plan_(std::move(plan)),
      settings_(std::move(settings)),
      gpu_(gpu),
      is_strict_(is_our_plan(plan_)) {
  const auto current = gpu.make_current();
  load(kernel_cache);
  spare_ = create_execution();
}

void WrappedPlan::load(const Bytes& kernel_cache) try {
  Driver& driver = *settings_.driver;
  std::optional<StrictFp32> strict;
  if (is_strict_) strict.emplace(driver.info());
  // An engine is given the names of its tensors when it loads, so it loads once to tell them.
  LoadRequest request = {.plan = plan_, .settings = settings_.runtime};
  graph_ = graph_of(Json::parse(driver.load(request)->describe_tensors()));
  request.kernel_cache = kernel_cache;
  for (const Value* input : graph_->inputs()) request.names.inputs.push_back(input->name);
  for (const Output& output : graph_->outputs()) request.names.outputs.push_back(output.name);
  engine_ = driver.load(request);
} catch (const Error& error) {
  throw_if_out_of_memory(error, &gpu_);
  throw;
}

std::unique_ptr<Execution> WrappedPlan::create_execution() try {
  std::optional<StrictFp32> strict;
  if (!is_strict_) {
    StrictFp32::note_other_user();
  } else {
    // A plan does not say what it multiplies, so its inputs and results have to.
    const Node& whole = graph_->nodes().front();
    if (std::ranges::count(whole.inputs, DType::Float32, &Value::dtype) > 0 ||
        std::ranges::count(whole.outputs, DType::Float32, &Value::dtype) > 0) {
      expect_no_tf32(settings_);
    }
    strict.emplace(settings_.driver->info());
  }
  return engine_->create_execution(Kernels::ForEachShape);
} catch (const Error& error) {
  throw_if_out_of_memory(error, &gpu_);
  throw;
}

bool WrappedPlan::is_capturable() const {
  return settings_.is_capturable && graph_->nodes().front().defined_symbols().empty();
}

std::unique_ptr<Runner> WrappedPlan::create_runner() {
  std::unique_ptr<Execution> execution;
  {
    const std::scoped_lock lock(mutex_);
    execution = std::move(spare_);
  }
  const auto current = gpu_.make_current();
  return std::make_unique<PlanRunner>(*this, execution ? std::move(execution) : create_execution());
}

std::vector<Bytes> WrappedPlan::save() const {
  // A kernel cache records which GPU is current.
  const auto current = gpu_.make_current();
  return {Bytes(dump(describe_origin(settings_))), plan_, engine_->kernel_cache()};
}

}  // namespace offramp::tensorrt
