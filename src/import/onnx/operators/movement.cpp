#include "ops/movement.h"

#include "fold/sizes.h"
#include "import/onnx/importers.h"

// Formulas on sizes are written once, on tensors. Where the operands are known while compiling
// the builder evaluates them on the spot; where not, they run, and their results become symbols.

namespace offramp::onnx {
namespace {

/// Resolves 0 and -1 in a shape that is only known at run time.
Shape computed_target(Builder& b, Site& node, const Value* target, bool zero_copies) {
  const Shape& from = node.input(0)->shape();
  if (zero_copies) {
    Shape copied = from;
    copied.resize(product(target->shape()).constant(), 0);
    target = b.select(b.equal(target, 0), b.sizes(copied), target);
  }
  const Value* open = b.equal(target, -1);
  const Value* given = b.reduce(ops::ReduceKind::Product, b.select(open, 1, target), {0});
  return node.sizes(b.select(open, b.div(b.size(product(from)), b.max(given, 1)), target));
}

const Value* reshape(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const bool zero_copies = !node.flag("allowzero");
  std::optional<Shape> known = known_sizes(node.input(1));
  if (!known) return b.reshape(x, computed_target(b, node, node.input(1), zero_copies));

  Shape& shape = *known;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 0 || !zero_copies) continue;
    require(axis < x->shape().size(), "{} has no axis {} to copy", x->type, axis);
    shape[axis] = x->shape()[axis];
  }
  if (const auto open = std::ranges::find(shape, Size(-1)); open != shape.end()) {
    require(std::count(open, shape.end(), Size(-1)) == 1, "the shape {} has more than one -1",
            shape);
    *open = 1;
    *open = floor_div(product(x->shape()), product(shape));
  }
  return b.reshape(x, shape);
}

const Value* flatten(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const std::int64_t given = node.integer("axis", 1);
  const std::int64_t axis = given == x->rank() ? given : to_axis(given, x->rank());
  const std::span<const Size> shape = x->shape();
  return b.reshape(x, {product(shape.first(axis)), product(shape.subspan(axis))});
}

const Value* squeeze(Builder& b, Site& node) {
  const Value* x = node.input(0);
  if (const Value* axes = node.input_or_attribute(1, "axes")) {
    return b.squeeze(x, to_axes(constant_integers(axes, "the axes"), x->rank()));
  }
  Shape shape = x->shape();
  std::erase(shape, 1);
  for (const Size& extent : shape) {
    // The result's rank would change if an extent that varies came to be 1.
    const Size distance = max(extent - 1, 1 - extent);
    b.symbols().require({1, Requirement::Relation::AtMost, distance, "a Squeeze without axes"});
  }
  return b.reshape(x, shape);
}

const Value* unsqueeze(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const Axes axes = constant_integers(node.input_or_attribute(1, "axes"), "the axes");
  return b.unsqueeze(x, to_axes(axes, x->rank() + std::ssize(axes)));
}

const Value* transpose(Builder& b, Site& node) {
  const Axes forwards = axes_between(0, node.input(0)->rank());
  return b.transpose(node.input(0), node.integers("perm", {forwards.rbegin(), forwards.rend()}));
}

const Value* expand(Builder& b, Site& node) {
  const bool is_computed = !known_sizes(node.input(1));
  Shape shape = node.sizes(node.input(1));
  const Value* x = b.with_rank(node.input(0), std::max(node.input(0)->rank(), std::ssize(shape)));
  shape.insert(shape.begin(), x->rank() - shape.size(), 1);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Size& from = x->shape()[axis];
    Size& to = shape[axis];
    if (to == 1) {
      to = from;
    } else if (from.is_constant() && from != 1 && !to.is_constant()) {
      b.symbols().unify((to - 1) * (to - from), 0, "the extents of an expanded axis");
      to = from;
    } else if (from != 1 && is_computed) {
      to = node.size(b.select(b.equal(b.size(to), 1), b.size(from), b.size(to)));
    }
  }
  return b.broadcast(x, shape);
}

const Value* slice_axis(Builder& b, Site& node, const Value* x, std::int64_t axis,
                        const Value* start, const Value* end, const Value* step) {
  const Size& extent = x->shape()[axis];
  const Value* size = b.size(extent);
  const Value* backwards = b.cast(b.less(step, 0), DType::Int64);
  const auto position = [&](const Value* index) {
    // Exporters write a huge number for "to the end".
    if (const auto known = known_sizes(index); known && !extent.is_constant()) {
      if (b.symbols().known_at_most(kMaxExtent, known->at(0))) return size;
      if (b.symbols().known_at_most(known->at(0), -kMaxExtent)) return b.size(-1);
    }
    return b.select(b.less(index, 0), b.add(index, size), index);
  };
  const Value* last = b.sub(size, backwards);
  start = b.min(b.max(position(start), 0), last);
  end = b.min(b.max(position(end), b.sub(0, backwards)), last);
  step = b.max(b.min(step, kMaxExtent), -kMaxExtent);
  const Value* rounded_up = b.sub(0, b.binary(ops::BinaryKind::FloorDiv, b.sub(start, end), step));
  const Size first = node.size(b.max(start, 0));
  const Size length = node.size(b.max(rounded_up, 0));
  return b.slice(x, axis, first, length, node.signed_size(step));
}

const Value* slice(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const Value* starts = node.input_or_attribute(1, "starts");
  const Value* ends = node.input_or_attribute(2, "ends");
  const Value* given_axes = node.input_or_attribute(3, "axes");
  const Value* steps = node.optional_input(4);
  require(starts != nullptr && ends != nullptr, "its starts or its ends are missing");
  const Axes axes = given_axes != nullptr ? constant_integers(given_axes, "the axes")
                                          : axes_between(0, product(starts->shape()).constant());
  for (std::int64_t index = 0; index < std::ssize(axes); ++index) {
    const auto entry = [&](const Value* list) {
      return b.cast(b.reshape(b.slice(list, 0, index, 1), {}), DType::Int64);
    };
    const Value* start = entry(starts);
    const Value* end = entry(ends);
    const Value* step = steps != nullptr ? entry(steps) : b.size(1);
    x = slice_axis(b, node, x, to_axis(axes[index], x->rank()), start, end, step);
  }
  return x;
}

const Value* concat(Builder& b, Site& node) {
  return b.concat(node.inputs(), to_axis(node.get<std::int64_t>("axis"), node.input(0)->rank()));
}

}  // namespace

void add_movement(Importers& table) {
  table.add("Concat", concat);
  table.add("Expand", expand);
  table.add("Flatten", flatten);
  table.add("Reshape", reshape);
  table.add("Slice", slice);
  table.add("Squeeze", squeeze);
  table.add("Transpose", transpose);
  table.add("Unsqueeze", unsqueeze);
}

}  // namespace offramp::onnx
