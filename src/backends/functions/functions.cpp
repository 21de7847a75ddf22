#include "backends/functions/functions.h"

#include <unordered_map>

#include "backends/functions/attributes.h"
#include "backends/kernel_sequence.h"
#include "ops/control.h"

namespace offramp::functions {
namespace {

const ops::Opaque& opaque(const Node& node) { return *node.op.as<ops::Opaque>(); }

/// Binds the sizes that the result defines, and checks the rest of its shape.
void accept_shape(const Node& node, std::size_t index, const Dims& given, Bindings& sizes) {
  const Shape& shape = node.output(index)->shape();
  const std::vector<NewSize>& own = opaque(node).sizes;
  for (std::size_t axis = 0; axis < std::min(shape.size(), given.size()); ++axis) {
    const auto found = std::ranges::find(own, shape[axis].as_symbol(), &NewSize::name);
    if (found != own.end()) sizes[found->name] = given[axis];
  }
  require(given.size() == shape.size() && given == evaluate(shape, sizes),
          "its result {} has shape {}, but it declares {}", index, given, node.output(index)->type);
}

class FunctionRegion final : public Executable {
 public:
  FunctionRegion(const std::shared_ptr<const Graph>& region, const Functions& functions,
                 Device device, int gpu)
      : region_(region),
        device_(device),
        gpu_(gpu),
        sequence_(region, [&](const Node& node) -> Kernel {
          return [this, &node, function = functions.at(opaque(node).function)](Frame& frame) {
            invoke(*function, node, frame);
          };
        }) {}

  void activate() override {
    if (device_ == Device::Host) return;
    Gpu* gpu = find_gpu(gpu_);
    require(gpu != nullptr, "{} runs on the GPU, but {}", region_->nodes().front().op.label(),
            why_no_gpu());
    for (const Node& node : region_->nodes()) {
      for (const Value* input : node.inputs) {
        if (!input->constant || uploads_.contains(input)) continue;
        const Tensor& tensor = input->constant->tensor;
        uploads_[input] = allocate_tensor(tensor.dtype(), tensor.shape(), gpu);
        gpu->copy(uploads_[input].data(), tensor.data(), tensor.byte_count(), nullptr);
      }
    }
    gpu->synchronize(nullptr);
  }

  std::unique_ptr<Runner> create_runner() override { return sequence_.create_runner(); }

 private:
  void invoke(const Function& function, const Node& node, Frame& frame) const {
    const auto output = [&](std::size_t index, const std::optional<Dims>& shape) {
      require(index < node.outputs.size(), "it gives more than its {}",
              counted(node.outputs.size(), "result"));
      if (shape) accept_shape(node, index, *shape, frame.sizes);
      return frame.output(index);
    };
    Invocation call = {{frame.inputs.begin(), frame.inputs.end()},
                       attributes_of(opaque(node), frame.sizes),
                       frame.stream,
                       node.outputs.size(),
                       output};
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      if (uploads_.contains(node.input(index))) call.inputs[index] = uploads_.at(node.input(index));
    }
    function.body(call);
  }

  std::shared_ptr<const Graph> region_;
  Device device_;
  int gpu_;
  std::unordered_map<const Value*, Tensor> uploads_;  // The constants, if it runs on the GPU.
  KernelSequence sequence_;
};

class FunctionBackend final : public Backend {
 public:
  FunctionBackend(Functions functions, int gpu) : functions_(std::move(functions)), gpu_(gpu) {}

  std::string_view name() const override { return functions_.begin()->second->backend; }
  Device device() const override { return functions_.begin()->second->device; }

  Support supports(const Node& node) const override {
    const auto* op = node.op.as<ops::Opaque>();
    if (op != nullptr && functions_.contains(op->function)) return accepted();
    return declined("it has no function for {}", node.op.label());
  }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region,
                                      const CompileContext& /*context*/) const override {
    return std::make_unique<FunctionRegion>(region, functions_, device(), gpu_);
  }

 private:
  Functions functions_;  // Never empty, and alike in back end and device.
  int gpu_;
};

}  // namespace

Backends backends(const Functions& functions, int gpu) {
  std::map<std::pair<std::string_view, Device>, Functions> groups;
  for (const auto& [name, function] : functions) {
    groups[{function->backend, function->device}].emplace(name, function);
  }
  Backends result;
  for (const auto& [kind, group] : groups)
    result.push_back(std::make_shared<FunctionBackend>(group, gpu));
  return result;
}

}  // namespace offramp::functions
