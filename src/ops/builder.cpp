#include "ops/builder.h"

#include <algorithm>

#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/sizes.h"
#include "tensor/elements.h"

namespace offramp {

Values Builder::apply(Op op, Values inputs, Bodies bodies) {
  Node node = {std::move(op), std::move(inputs), std::move(bodies), source_};
  if (shortcut_) {
    if (std::optional<Values> results = shortcut_(*this, node)) return *std::move(results);
  }
  return graph_.add_node(std::move(node)).outputs;
}

const Value* Builder::scalar(double value, DType dtype) {
  return constant(make_tensor<double>(dtype, {}, {value}));
}

const Value* Builder::full(const Shape& shape, double value, DType dtype) {
  return broadcast(scalar(value, dtype), shape);
}

const Value* Builder::sizes(const Shape& values, const Dims& shape, DType dtype) {
  if (is_static(values)) return constant(make_tensor(dtype, shape, evaluate(values)));
  return graph_.add_node({make_op(ops::Sizes{values, shape, dtype}), {}, {}, source_}).output();
}

Shape Builder::read_sizes(const Value* x, std::string_view hint) {
  constexpr std::int64_t kMaxCount = 1 << 16;
  const std::int64_t count = product(x->shape()).constant();
  require(count <= kMaxCount, "{} holds too many sizes", x->type);
  Shape values;
  ops::ReadSizes op;
  while (std::ssize(values) < count) {
    values.push_back(symbols().fresh(hint));
    op.sizes.push_back({to_text(values.back())});
  }
  if (count > 0) apply(std::move(op), {x});
  return values;
}

const Value* Builder::iota(const Size& count) { return call(ops::Iota{count}, {}); }

Values Builder::typed(Operand left, Operand right) {
  invariant(left.value != nullptr || right.value != nullptr, "one operand has a type");
  const DType dtype = (left.value != nullptr ? left : right).value->dtype();
  Values values;
  for (const auto& [value, number] : {left, right}) {
    values.push_back(value != nullptr ? value : scalar(number, dtype));
  }
  return values;
}

Values Builder::aligned(Values operands) {
  const std::int64_t rank = std::ranges::max(operands, {}, &Value::rank)->rank();
  for (const Value*& operand : operands) operand = with_rank(operand, rank);
  // An extent such as that of x[-1:], which is 1 unless x is empty, is meant to stretch.
  for (const Value*& operand : operands) {
    Shape shape = operand->shape();
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      if (shape[axis].is_constant() || !symbols().known_at_most(shape[axis], 1)) continue;
      const auto differs = [&](const Value* other) {
        return other->shape()[axis] != 1 && other->shape()[axis] != shape[axis];
      };
      if (std::ranges::any_of(operands, differs)) shape[axis] = 1;
    }
    operand = reshape(operand, shape);
  }
  // One such as that of x[:2], beside an extent of 2, stretches whenever it turns out to be 1.
  for (const Value*& operand : operands) {
    Shape shape = operand->shape();
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      for (const Value* other : operands) {
        const Size& extent = other->shape()[axis];
        if (!shape[axis].is_constant() && extent.is_constant() && extent != 1 &&
            symbols().bounds(shape[axis]).min <= 1 &&
            symbols().known_at_most(shape[axis], extent)) {
          shape[axis] = extent;
        }
      }
    }
    operand = broadcast(operand, shape);
  }
  return operands;
}

const Value* Builder::unary(ops::UnaryKind kind, const Value* x) {
  return call(ops::Unary{kind}, {x});
}

const Value* Builder::binary(ops::BinaryKind kind, Operand left, Operand right) {
  return call(ops::Binary{kind}, aligned(typed(left, right)));
}

const Value* Builder::compare(ops::CompareKind kind, Operand left, Operand right) {
  return call(ops::Compare{kind}, aligned(typed(left, right)));
}

const Value* Builder::select(const Value* condition, Operand if_true, Operand if_false) {
  const Values choices = typed(if_true, if_false);
  return call(ops::Select{}, aligned({condition, choices[0], choices[1]}));
}

const Value* Builder::cast(const Value* x, DType dtype) {
  return x->dtype() == dtype ? x : call(ops::Cast{dtype}, {x});
}

const Value* Builder::widen(const Value* x) {
  return is_float(x->dtype()) && bit_width(x->dtype()) < 32 ? cast(x, DType::Float32) : x;
}

const Value* Builder::reduce(ops::ReduceKind kind, const Value* x, const Axes& axes) {
  return axes.empty() ? x : call(ops::Reduce{kind, axes}, {x});
}

const Value* Builder::matmul(const Value* left, const Value* right) {
  require(left->rank() > 0 && right->rank() > 0, "a matrix product cannot take a scalar");
  const std::int64_t rank = std::max<std::int64_t>({left->rank(), right->rank(), 2});
  Axes added;
  if (left->rank() == 1) added.push_back(rank - 2);
  if (right->rank() == 1) {
    added.push_back(rank - 1);
    right = unsqueeze(right, {1});
  }
  return squeeze(call(ops::MatMul{}, {with_rank(left, rank), with_rank(right, rank)}), added);
}

const Value* Builder::reshape(const Value* x, Shape shape) {
  return x->shape() == shape ? x : call(ops::Reshape{std::move(shape)}, {x});
}

const Value* Builder::transpose(const Value* x, Axes order) {
  return order == axes_between(0, x->rank()) ? x : call(ops::Transpose{std::move(order)}, {x});
}

const Value* Builder::swap_axes(const Value* x, std::int64_t one, std::int64_t other) {
  require(std::min(one, other) >= 0 && std::max(one, other) < x->rank(), "{} has no axes {} and {}",
          x->type, one, other);
  Axes order = axes_between(0, x->rank());
  std::swap(order[one], order[other]);
  return transpose(x, order);
}

const Value* Builder::broadcast(const Value* x, Shape shape) {
  x = with_rank(x, std::ssize(shape));
  return x->shape() == shape ? x : call(ops::Broadcast{std::move(shape)}, {x});
}

const Value* Builder::concat(const Values& parts, std::int64_t axis) {
  return parts.size() == 1 ? parts[0] : call(ops::Concat{axis}, parts);
}

const Value* Builder::slice(const Value* x, std::int64_t axis, const Size& start,
                            const Size& length, const Size& step) {
  require(axis >= 0 && axis < x->rank(), "{} has no axis {}", x->type, axis);
  if (start == 0 && length == x->shape()[axis] && step == 1) return x;
  ops::Slice op = {Shape(x->rank(), 0), x->shape(), Shape(x->rank(), 1)};
  op.starts[axis] = start;
  op.shape[axis] = length;
  op.steps[axis] = step;
  return call(std::move(op), {x});
}

const Value* Builder::unsqueeze(const Value* x, const Axes& axes) {
  Shape shape = x->shape();
  for (const std::int64_t axis : axes) {
    require(axis >= 0 && axis <= std::ssize(shape), "{} cannot gain an axis {}", x->type, axis);
    shape.insert(shape.begin() + axis, 1);
  }
  return reshape(x, shape);
}

const Value* Builder::squeeze(const Value* x, const Axes& axes) {
  Shape shape;
  for (std::int64_t axis = 0; axis < x->rank(); ++axis) {
    if (std::ranges::binary_search(axes, axis)) {
      symbols().unify(x->shape()[axis], 1, "the extent of a squeezed axis and one");
    } else {
      shape.push_back(x->shape()[axis]);
    }
  }
  return reshape(x, shape);
}

const Value* Builder::with_rank(const Value* x, std::int64_t rank) {
  require(x->rank() <= rank, "{} has more than {} axes", x->type, rank);
  return unsqueeze(x, axes_between(0, rank - x->rank()));
}

const Value* Builder::along_axis(const Value* vector, std::int64_t axis, std::int64_t rank) {
  require(axis >= 0 && axis < rank, "there is no axis {} among {}", axis, rank);
  Shape shape(rank, 1);
  shape[axis] = product(vector->shape());
  return reshape(vector, shape);
}

}  // namespace offramp
