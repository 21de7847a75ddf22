#include "ops/movement.h"

#include "fold/sizes.h"
#include "import/onnx/importers.h"
#include "import/onnx/operators/axes.h"
#include "ops/indexing.h"
#include "passes/unit_extents.h"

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

/// An extent that comes to 0 only in a call should copy the input's too, but saying so would hide
/// from every pass which sizes are equal. So the calls in which it would matter are refused.
void require_no_late_copies(Symbols& symbols, const Shape& from, const Shape& target) {
  const std::size_t count = std::min(from.size(), target.size());
  const bool has_open_extent = std::ranges::count(target, Size(-1)) > 0;
  for (std::size_t axis = 0; axis < count; ++axis) {
    if (target[axis].is_constant() || target[axis] == from[axis]) continue;
    // The input is then empty, so a copy fits it only beside another extent that is 0.
    Size least_other = has_open_extent ? 0 : 1;
    for (std::size_t other = 0; other < count && !has_open_extent; ++other) {
      if (other != axis) least_other = min(least_other, target[other] + from[other]);
    }
    symbols.require({symbols.simplify(min(from[axis], 1)), Requirement::Relation::AtMost,
                     target[axis] + symbols.simplify(least_other),
                     "an extent of a Reshape without allowzero, which must not come to 0"});
  }
}

const Value* reshape(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const bool zero_copies = !node.flag("allowzero");
  const Value* target = integer_list(b, node.input(1), "the shape");
  std::optional<Shape> known = known_sizes(target);
  if (!known) return b.reshape(x, computed_target(b, node, target, zero_copies));

  Shape& shape = *known;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 0 || !zero_copies) continue;
    require(axis < x->shape().size(), "{} has no axis {} to copy", x->type, axis);
    shape[axis] = x->shape()[axis];
  }
  if (zero_copies) require_no_late_copies(b.symbols(), x->shape(), shape);
  if (const auto open = std::ranges::find(shape, Size(-1)); open != shape.end()) {
    require(std::count(open, shape.end(), Size(-1)) == 1, "the shape {} has more than one -1",
            shape);
    *open = 1;
    require(product(shape) != 0, "-1 could stand for any extent beside one that is 0");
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
  const Value* given = node.input_or_attribute(1, "axes");
  if (given != nullptr && product(given->shape()) != 0) {
    const AxisList axes(b, node, given, x->rank());
    if (axes.known()) return b.squeeze(x, *axes.known());
    return b.reshape(x, node.sizes(axes.others().pick(b.sizes(x->shape()))));
  }
  Shape shape = x->shape();
  std::erase_if(shape, [&](const Size& extent) { return b.symbols().known_equal(extent, 1); });
  for (const Size& extent : shape) {
    // The result's rank would change if an extent that varies came to be 1.
    const Size distance = max(extent - 1, 1 - extent);
    b.symbols().require(
        {1, Requirement::Relation::AtMost, distance, std::string(passes::kKeptBySqueeze)});
  }
  return b.reshape(x, shape);
}

const Value* unsqueeze(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const Value* given = integer_list(b, node.input_or_attribute(1, "axes"), "the axes");
  const std::int64_t rank = x->rank() + given->shape()[0].constant();
  const AxisList axes(b, node, given, rank);
  if (axes.known()) return b.unsqueeze(x, *axes.known());
  return b.reshape(x, node.sizes(axes.others().spread(b.sizes(x->shape()), Shape(rank, 1))));
}

const Value* transpose(Builder& b, Site& node) {
  const Axes forwards = axes_between(0, node.input(0)->rank());
  return b.transpose(node.input(0), node.integers("perm", {forwards.rbegin(), forwards.rend()}));
}

const Value* expand(Builder& b, Site& node) {
  const Value* given = integer_list(b, node.input(1), "the shape");
  const std::int64_t rank = std::max(node.input(0)->rank(), given->shape()[0].constant());
  const Value* x = b.with_rank(node.input(0), rank);
  given = ops::pad(b, given, {rank - given->shape()[0]}, {0}, ops::PadMode::Constant, b.size(1));
  const bool is_computed = !known_sizes(given);
  Shape shape =
      node.sizes(is_computed ? b.select(b.equal(given, 1), b.sizes(x->shape()), given) : given);
  Shape simplest = shape;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const Size& from = x->shape()[axis];
    const Size& to = shape[axis];
    if (to == 1 || (from.is_constant() && from != 1 && !to.is_constant())) {
      b.symbols().unify((to - 1) * (to - from), 0, "the extents of an expanded axis");
      simplest[axis] = from;
    }
  }
  // Sizes that are read at run time are only checked if some node uses them.
  return b.reshape(b.broadcast(x, is_computed ? shape : simplest), simplest);
}

/// Narrows one axis of `op`, which so far takes all of it.
void slice_axis(Builder& b, Site& node, ops::Slice& op, std::int64_t axis, const Value* start,
                const Value* end, const Value* step) {
  require(known_sizes(step) != Shape{0}, "its step on axis {} is 0", axis);
  const Size extent = op.shape[axis];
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
  op.starts[axis] = node.size(b.max(start, 0));
  op.shape[axis] = node.size(b.max(rounded_up, 0));
  op.steps[axis] = node.signed_size(step);
}

/// A list that was itself sliced out of data has no fixed length. It must be that of the others,
/// or 1.
void fix_lengths(Builder& b, Values& lists) {
  Size length = 1;
  for (const Value* list : lists) {
    if (list != nullptr && is_static(list->shape())) length = product(list->shape());
  }
  for (const Value*& list : lists) {
    if (list != nullptr && list->rank() == 1 && !is_static(list->shape())) {
      list = b.reshape(list, {length});
    }
  }
}

const Value* slice(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const Shape zeros(x->rank(), 0);
  const Shape ones(x->rank(), 1);
  Values lists = {node.input_or_attribute(1, "starts"), node.input_or_attribute(2, "ends"),
                  node.input_or_attribute(3, "axes"), node.optional_input(4)};
  fix_lengths(b, lists);
  const Value* starts = integer_list(b, lists[0], "the starts");
  const Value* ends = integer_list(b, lists[1], "the ends");
  const Value* given = lists[2];
  const Value* steps = lists[3];
  const AxisList axes(b, node, given != nullptr ? given : b.iota(starts->shape()[0]), x->rank());
  starts = axes.spread(starts, zeros);
  ends = axes.spread(ends, Shape(x->rank(), kMaxExtent));
  steps = steps != nullptr ? axes.spread(integer_list(b, steps, "the steps"), ones) : b.sizes(ones);

  ops::Slice op = {zeros, x->shape(), ones};
  for (const std::int64_t axis : axes.known().value_or(axes_between(0, x->rank()))) {
    const auto entry = [&](const Value* list) { return b.reshape(b.slice(list, 0, axis, 1), {}); };
    const Value* start = entry(starts);
    const Value* end = entry(ends);
    slice_axis(b, node, op, axis, start, end, entry(steps));
  }
  return op.shape == x->shape() && op.steps == ones ? x : b.call(std::move(op), {x});
}

Values split(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const std::int64_t axis = to_axis(node.integer("axis", 0), x->rank());
  const auto count = static_cast<std::int64_t>(node.output_count());
  const std::optional<std::int64_t> declared = node.find<std::int64_t>("num_outputs");
  require(count > 0 && declared.value_or(count) == count, "it has {} outputs, but declares {}",
          count, declared.value_or(1));
  const Value* given = node.input_or_attribute(1, "split");
  if (given != nullptr && product(given->shape()) != 0) {
    const Shape lengths = node.sizes(given);
    require(std::ssize(lengths) == count, "it has {} outputs, but {} lengths", count,
            lengths.size());
    return ops::split(b, x, axis, lengths);
  }
  const Size& extent = x->shape()[axis];
  Shape lengths(count, ceil_div(extent, count));
  if (declared) lengths.back() = extent - lengths[0] * (count - 1);
  return ops::split(b, x, axis, lengths);
}

auto move_blocks(decltype(ops::depth_to_space)* move) {
  return [move](Builder& b, Site& node) {
    const std::string mode = node.text("mode", "DCR");
    require(mode == "DCR" || mode == "CRD", "the mode {} is not DCR or CRD", in_quotes(mode));
    return move(b, node.input(0), node.get<std::int64_t>("blocksize"),
                mode == "DCR" ? ops::BlockOrder::BlockFirst : ops::BlockOrder::ChannelFirst);
  };
}

const Value* tile(Builder& b, Site& node) {
  return ops::tile(b, node.input(0), node.sizes(node.input(1)));
}

const Value* reverse_sequence(Builder& b, Site& node) {
  const Value* x = node.input(0);
  return ops::reverse_prefixes(b, x, node.input(1),
                               to_axis(node.integer("batch_axis", 1), x->rank()),
                               to_axis(node.integer("time_axis", 0), x->rank()));
}

const Value* concat(Builder& b, Site& node) {
  return b.concat(node.inputs(), to_axis(node.get<std::int64_t>("axis"), node.input(0)->rank()));
}

}  // namespace

void add_movement(Importers& table) {
  table.add("Concat", concat);
  table.add("DepthToSpace", move_blocks(ops::depth_to_space));
  table.add("Expand", expand);
  table.add("Flatten", flatten);
  table.add("Reshape", reshape);
  table.add("ReverseSequence", reverse_sequence);
  table.add("Slice", slice);
  table.add("SpaceToDepth", move_blocks(ops::space_to_depth));
  table.add("Split", split);
  table.add("Squeeze", squeeze);
  table.add("Tile", tile);
  table.add("Transpose", transpose);
  table.add("Unsqueeze", unsqueeze);
}

}  // namespace offramp::onnx
