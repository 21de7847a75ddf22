#include "ops/control.h"

#include "backends/reference/kernels.h"

namespace offramp::reference {
namespace {

/// Takes the node's own sizes from the shapes of its first results.
void define_sizes(Call& call, std::span<const Tensor> results, const std::vector<NewSize>& sizes) {
  if (sizes.empty()) return;
  for (std::size_t index = 0; index < results.size(); ++index) {
    const Shape& shape = call.node().output(index)->shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto own = std::ranges::find(sizes, shape[axis].as_symbol(), &NewSize::name);
      if (own != sizes.end()) call.define(*own, results[index].shape()[axis]);
    }
  }
}

void return_results(Call& call, std::span<const Tensor> results,
                    const std::vector<NewSize>& sizes) {
  define_sizes(call, results, sizes);
  for (std::size_t index = 0; index < results.size(); ++index) {
    require(call.output_shape(index) == results[index].shape(),
            "result {} has shape {}, where {} was expected", index, results[index].shape(),
            call.output_shape(index));
    convert_elements(results[index], call.output(index));
  }
}

auto prepare_if(const ops::If& op, const Node& node) {
  const std::shared_ptr<const KernelSequence> if_true = compile_graph(node.bodies[0]);
  const std::shared_ptr<const KernelSequence> if_false = compile_graph(node.bodies[1]);
  return [&op, if_true, if_false](Call& call) {
    const KernelSequence& branch = *call.read<std::int64_t>(0) != 0 ? *if_true : *if_false;
    return_results(call, branch.run(call.inputs().subspan(1), call.sizes()), op.sizes);
  };
}

/// `type` says what the result is when there are no rows to tell.
Tensor stack(const std::vector<Tensor>& rows, const Type& type, Bindings sizes) {
  if (rows.empty()) {
    for (const Size& extent : type.shape) {
      if (const auto name = extent.as_symbol()) sizes.try_emplace(*name, 0);
    }
    return {type.dtype, offramp::evaluate(type.shape, sizes)};
  }
  Dims shape = rows[0].shape();
  shape.insert(shape.begin(), std::ssize(rows));
  const bool is_packed = bit_width(type.dtype) < 8;
  Tensor bytes(is_packed ? DType::UInt8 : type.dtype, shape);
  std::byte* next = bytes.data();
  for (const Tensor& row : rows) {
    require(row.shape() == rows[0].shape(), "it cannot stack results of the shapes {} and {}",
            rows[0].shape(), row.shape());
    const Tensor source = is_packed ? unpacked(row) : row;
    next = std::copy_n(source.data(), source.byte_count(), next);
  }
  if (!is_packed) return bytes;
  Tensor packed(type.dtype, shape);
  pack(bytes, packed);
  return packed;
}

bool goes_on(const ops::Loop& op, std::int64_t index, const Call& call, std::span<const Tensor>) {
  return index < op.count.evaluate(call.sizes());
}

bool goes_on(const ops::While&, std::int64_t, const Call&, std::span<const Tensor> states) {
  return elements<std::int64_t>(states[0]).at(0) != 0;
}

template <class Op>
void run_loop(const Op& op, const KernelSequence& body, Call& call) {
  std::vector<Tensor> arguments = {Tensor()};
  std::ranges::copy(call.inputs(), std::back_inserter(arguments));
  const std::span<Tensor> states = std::span(arguments).subspan(1, op.states);
  std::vector<std::vector<Tensor>> rows(op.results.size() - states.size());

  for (std::int64_t index = 0; goes_on(op, index, call, states); ++index) {
    arguments[0] = make_tensor<std::int64_t>(DType::Int64, {}, {index});
    define_sizes(call, states, op.sizes);
    const std::vector<Tensor> given = body.run(arguments, call.sizes());
    std::copy_n(given.begin(), states.size(), states.begin());
    for (std::size_t row = 0; row < rows.size(); ++row) {
      rows[row].push_back(given[states.size() + row]);
    }
  }

  std::vector<Tensor> results(states.begin(), states.end());
  for (const std::vector<Tensor>& one : rows) {
    results.push_back(stack(one, op.results[results.size()], call.sizes()));
  }
  return_results(call, results, op.sizes);
}

template <class Op>
auto prepare_loop(const Op& op, const Node& node) {
  const std::shared_ptr<const KernelSequence> body = compile_graph(node.bodies[0]);
  return [&op, body](Call& call) { run_loop(op, *body, call); };
}

}  // namespace

void add_control(Kernels& kernels) {
  kernels.add_factory<ops::If>(prepare_if);
  kernels.add_factory<ops::Loop>(prepare_loop<ops::Loop>);
  kernels.add_factory<ops::While>(prepare_loop<ops::While>);
}

}  // namespace offramp::reference
