// If, Loop and While whose sizes only running can tell. The host queues the bodies, and waits for
// the GPU to read each condition.

#include <map>

#include "backends/compile_context.h"
#include "backends/control_flow.h"
#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/methods.h"
#include "backends/cuda/run/runner.h"

namespace offramp::cuda::routines {
namespace {

/// What all callers share.
struct Code {
  const Node& node;
  Copier copier;
  KernelSet numbers;
};

/// What one caller keeps. Freeing memory waits for the GPU, so the runners are destroyed last.
struct Kept {
  std::vector<std::unique_ptr<Runner>> runners;
  Slots scratch;
  std::array<Slots, 2> results;  ///< A run writes one, while it reads its states from the other.
  Tensor number;
  std::map<std::size_t, Tensor> stacks = {};

  explicit Kept(Call& call)
      : scratch(&call.gpu()),
        results{Slots(&call.gpu()), Slots(&call.gpu())},
        number(allocate_tensor(DType::Int64, {}, &call.gpu())) {
    for (const auto& body : call.command().bodies)
      runners.push_back(create_runner(*call.site().loaded.find(*body)));
  }
};

class GpuFlow final : public ControlFlow {
 public:
  GpuFlow(const Code& code, Kept& memory, Call& call)
      : ControlFlow(code.node, call.sizes()), code_(code), memory_(memory), call_(call) {}

 private:
  void define(const NewSize& size, std::int64_t value) override {
    call_.sizes()[size.name] = value;
  }

  bool is_true(const Tensor& condition) override {
    return *download(call_, condition).data<std::uint8_t>() != 0;
  }

  Tensor iteration_number(std::int64_t number) override {
    code_.numbers.launch(call_, "store_number", Grid(), memory_.number.data(), number);
    return memory_.number;
  }

  std::vector<Tensor> run_body(std::size_t body, std::span<const Tensor> arguments,
                               Bindings sizes) override {
    const Schedule& schedule = *call_.command().bodies.at(body);
    schedule.symbols.value().check(sizes);
    Slots& slots = memory_.results[runs_++ % 2];
    std::vector<Tensor> results(schedule.outputs.size());
    const auto output = [&](std::size_t index) {
      const Type& type = schedule.outputs[index];
      return results[index] = slots.tensor(index, type.dtype, evaluate(type.shape, sizes));
    };
    Frame frame = {arguments, output, sizes, memory_.scratch, call_.stream()};
    memory_.runners[body]->run(frame);
    return results;
  }

  void add_row(std::size_t result, const Tensor& row) override {
    Tensor& stack = memory_.stacks[result];
    const auto needed = stacked_bytes_[result] + static_cast<std::int64_t>(row.byte_count());
    if (stack.element_count() < needed) {
      const Tensor larger = allocate_tensor(DType::UInt8, {2 * needed}, &call_.gpu());
      code_.copier.run(call_, rows_of(result), larger.data());
      stack = larger;
    }
    code_.copier.run(call_, row, stack.data() + std::exchange(stacked_bytes_[result], needed));
  }

  void write(std::size_t result, const Tensor& value) override {
    code_.copier.run(call_, value, call_.address(code_.node.output(result)));
  }

  void write_rows(std::size_t result) override { write(result, rows_of(result)); }

  Tensor rows_of(std::size_t result) {
    return {DType::UInt8, {stacked_bytes_[result]}, memory_.stacks[result].data(), Device::Gpu};
  }

  const Code& code_;
  Kept& memory_;
  Call& call_;
  std::size_t runs_ = 0;
  std::map<std::size_t, std::int64_t> stacked_bytes_;
};

}  // namespace

Method host_control_flow(const Node& node, const Target& target) {
  const auto code = std::make_shared<Code>(
      node, Copier(target), KernelSet(KernelText().file("copy.cuh"), {"store_number"}, target));
  const auto run = [code](Call& call) {
    std::any& kept = call.site().kept();
    if (!kept.has_value()) kept = std::make_shared<Kept>(call);
    std::vector<Tensor> inputs;
    for (const Value* input : code->node.inputs) inputs.push_back(call.tensor(input));
    GpuFlow(*code, *std::any_cast<std::shared_ptr<Kept>>(kept), call).run(inputs);
  };
  return {joined({code->copier.kernels(), code->numbers.all()}), run};
}

}  // namespace offramp::cuda::routines
