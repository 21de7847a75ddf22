#include "ops/control.h"

#include <algorithm>

#include "backends/control_flow.h"
#include "backends/reference/kernels.h"

namespace offramp::reference {
namespace {

using Sequences = std::vector<std::shared_ptr<const KernelSequence>>;

class HostFlow final : public ControlFlow {
 public:
  HostFlow(const Sequences& bodies, Call& call)
      : ControlFlow(call.node(), call.sizes()), bodies_(bodies), call_(call) {}

 private:
  void define(const NewSize& size, std::int64_t value) override { call_.define(size, value); }

  bool is_true(const Tensor& condition) override {
    return elements<std::int64_t>(condition).at(0) != 0;
  }

  Tensor iteration_number(std::int64_t number) override {
    return make_tensor<std::int64_t>(DType::Int64, {}, {number});
  }

  std::vector<Tensor> run_body(std::size_t body, std::span<const Tensor> arguments,
                               Bindings sizes) override {
    return bodies_[body]->run(arguments, std::move(sizes));
  }

  void add_row(std::size_t result, const Tensor& row) override {
    rows_[result].push_back(bit_width(row.dtype()) < 8 ? unpacked(row) : row);
  }

  void write(std::size_t result, const Tensor& value) override {
    convert_elements(value, call_.output(result));
  }

  void write_rows(std::size_t result) override {
    std::byte* next = call_.write_bytes(result).data();
    for (const Tensor& row : rows_[result]) next = std::copy_n(row.data(), row.byte_count(), next);
  }

  const Sequences& bodies_;
  Call& call_;
  std::map<std::size_t, std::vector<Tensor>> rows_;
};

template <class Op>
auto prepare(const Op& /*op*/, const Node& node) {
  Sequences bodies;
  for (const auto& body : node.bodies) bodies.push_back(compile_graph(body));
  return [bodies](Call& call) { HostFlow(bodies, call).run(call.inputs()); };
}

void run(const ops::Expect& op, Call& call) {
  require(std::ranges::count(elements<std::int64_t>(call.input(1)), 0) == 0, "{}", op.complaint);
  convert_elements(call.input(0), call.output());
}

}  // namespace

void add_control(Kernels& kernels) {
  kernels.add<ops::Expect>(run);
  kernels.add_factory<ops::If>(prepare<ops::If>);
  kernels.add_factory<ops::Loop>(prepare<ops::Loop>);
  kernels.add_factory<ops::While>(prepare<ops::While>);
}

}  // namespace offramp::reference
