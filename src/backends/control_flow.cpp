#include "backends/control_flow.h"

#include <algorithm>

#include "ops/control.h"

namespace offramp {
namespace {

std::vector<Dims> shapes_of(std::span<const Tensor> tensors) {
  std::vector<Dims> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape());
  return shapes;
}

/// What a stack of no rows looks like. An extent that only a row could tell is 0.
Dims empty_stack(const Shape& shape, Bindings sizes) {
  for (const Size& extent : shape) {
    if (const auto name = extent.as_symbol()) sizes.try_emplace(*name, 0);
  }
  return evaluate(shape, sizes);
}

}  // namespace

/// Takes the node's own sizes from the shapes of its first results.
void ControlFlow::define_sizes(const std::vector<Dims>& shapes, const std::vector<NewSize>& own) {
  for (std::size_t index = 0; index < shapes.size(); ++index) {
    const Shape& shape = node_.output(index)->shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto size = std::ranges::find(own, shape[axis].as_symbol(), &NewSize::name);
      if (size != own.end()) define(*size, shapes[index][axis]);
    }
  }
}

void ControlFlow::finish(std::span<const Tensor> values, const std::vector<Dims>& stacks,
                         const std::vector<NewSize>& own) {
  std::vector<Dims> shapes = shapes_of(values);
  shapes.insert(shapes.end(), stacks.begin(), stacks.end());
  define_sizes(shapes, own);
  for (std::size_t index = 0; index < shapes.size(); ++index) {
    const Dims expected = evaluate(node_.output(index)->shape(), sizes_);
    require(shapes[index] == expected, "result {} has shape {}, where {} was expected", index,
            shapes[index], expected);
    if (index < values.size()) {
      write(index, values[index]);
    } else {
      write_rows(index);
    }
  }
}

template <class Op>
void ControlFlow::run_loop(const Op& op, std::span<const Tensor> inputs) {
  std::vector<Tensor> arguments = {Tensor()};
  arguments.insert(arguments.end(), inputs.begin(), inputs.end());
  const std::span<Tensor> states = std::span(arguments).subspan(1, op.states);
  std::vector<Dims> stacks(op.results.size() - states.size());
  std::int64_t done = 0;
  const auto goes_on = [&] {
    if constexpr (std::same_as<Op, ops::Loop>) {
      return done < op.count.evaluate(sizes_);
    } else {
      return is_true(states[0]);
    }
  };

  for (; goes_on(); ++done) {
    arguments[0] = iteration_number(done);
    if (!op.sizes.empty()) define_sizes(shapes_of(states), op.sizes);
    const std::vector<Tensor> given = run_body(0, arguments, sizes_);
    std::copy_n(given.begin(), states.size(), states.begin());
    for (std::size_t result = states.size(); result < given.size(); ++result) {
      Dims& row = stacks[result - states.size()];
      if (done == 0) row = given[result].shape();
      require(given[result].shape() == row, "it cannot stack results of the shapes {} and {}", row,
              given[result].shape());
      add_row(result, given[result]);
    }
  }

  for (std::size_t index = 0; index < stacks.size(); ++index) {
    stacks[index].insert(stacks[index].begin(), done);
    if (done == 0) stacks[index] = empty_stack(op.results[states.size() + index].shape, sizes_);
  }
  finish(states, stacks, op.sizes);
}

void ControlFlow::run(std::span<const Tensor> inputs) {
  if (const auto* op = node_.op.as<ops::Loop>()) return run_loop(*op, inputs);
  if (const auto* op = node_.op.as<ops::While>()) return run_loop(*op, inputs);
  const std::vector<Tensor> given = run_body(is_true(inputs[0]) ? 0 : 1, inputs.subspan(1), sizes_);
  finish(given, {}, node_.op.as<ops::If>()->sizes);
}

}  // namespace offramp
