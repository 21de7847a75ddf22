#include <algorithm>

#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "ops/indexing.h"
#include "ops/movement.h"

namespace offramp::torch {
namespace {

const Value* concatenated(Builder& b, Values parts, std::int64_t dim) {
  // An empty vector joins tensors of any rank.
  const Value* first = parts.at(0);
  std::erase_if(parts, [](const Value* part) { return part->shape() == Shape{0}; });
  return parts.empty() ? first : b.concat(parts, to_axis(dim, parts[0]->rank()));
}

const Value* stacked(Builder& b, Values parts, std::int64_t dim) {
  const std::int64_t axis = to_axis(dim, parts.at(0)->rank() + 1);
  for (const Value*& part : parts) part = b.unsqueeze(part, {axis});
  return b.concat(parts, axis);
}

const Value* cat(Builder& b, Call& call) {
  return concatenated(b, all_typed(b, call, "tensors"), call.integer("dim", 0));
}

const Value* stack(Builder& b, Call& call) {
  return stacked(b, all_typed(b, call, "tensors"), call.integer("dim", 0));
}

const Value* at_least_2d(Builder& b, const Value* x) {
  return x->rank() < 2 ? b.with_rank(x, 2) : x;
}

const Value* at_least_3d(Builder& b, const Value* x) {
  return x->rank() < 3 ? b.unsqueeze(at_least_2d(b, x), {2}) : x;
}

const Value* as_columns(Builder& b, const Value* x) {
  return x->rank() < 2 ? b.along_axis(x, 0, 2) : x;
}

/// Joins along `axis` once each part has been `shaped`. Vectors are joined end to end.
auto stack_along(std::int64_t axis, decltype(at_least_1d)* shaped) {
  return [axis, shaped](Builder& b, Call& call) {
    Values parts = all_typed(b, call, "tensors");
    for (const Value*& part : parts) part = shaped(b, part);
    return concatenated(b, parts, parts[0]->rank() == 1 ? 0 : axis);
  };
}

const Value* block_diag(Builder& b, Call& call) {
  Values blocks = all_typed(b, call, "tensors");
  Size width = 0;
  for (const Value*& block : blocks) {
    block = b.with_rank(block, 2);
    width = width + block->shape()[1];
  }
  Size start = 0;
  for (const Value*& block : blocks) {
    const Size end = start + block->shape()[1];
    block = ops::pad(b, block, {0, start}, {0, width - end});
    start = end;
  }
  return b.concat(blocks, 0);
}

Values grid_of(Builder& b, Values lines, bool swaps_first_two) {
  Axes axes = axes_between(0, std::ssize(lines));
  if (swaps_first_two && axes.size() > 1) std::swap(axes[0], axes[1]);
  Shape shape;
  for (const std::int64_t line : axes) shape.push_back(product(lines[line]->shape()));
  for (std::size_t line = 0; line < lines.size(); ++line) {
    lines[line] = b.broadcast(b.along_axis(lines[line], axes[line], std::ssize(shape)), shape);
  }
  return lines;
}

Values meshgrid(Builder& b, Call& call) {
  const std::string indexing = call.text("indexing", "ij");
  require(indexing == "ij" || indexing == "xy", "there is no indexing {}", in_quotes(indexing));
  return grid_of(b, call.tensors("tensors"), indexing == "xy");
}

const Value* cartesian_prod(Builder& b, Call& call) {
  Values columns = grid_of(b, all_typed(b, call, "tensors"), false);
  for (const Value*& column : columns) column = flattened(b, column);
  return columns.size() == 1 ? columns[0] : stacked(b, columns, 1);
}

auto repeat(const std::string& name) {
  return [name](Builder& b, Call& call) {
    Shape repeats = call.sizes(name);
    const std::int64_t rank = std::max(call.self()->rank(), std::ssize(repeats));
    repeats.insert(repeats.begin(), rank - std::ssize(repeats), 1);
    return ops::tile(b, b.with_rank(call.self(), rank), repeats);
  };
}

/// Each position of the vector `repeats`, as many times as it says.
const Value* repeated_positions(Builder& b, Call& call, const Value* repeats) {
  repeats = b.cast(repeats, DType::Int64);
  const Size total = call.has("output_size")
                         ? call.size("output_size")
                         : as_count(b, b.reduce(ops::ReduceKind::Sum, repeats, {0}), "repeats");
  return runs_of(b, repeats, total).first;
}

const Value* repeat_interleave(Builder& b, Call& call) {
  if (!call.has("self")) {
    const Value* repeats = of_rank(call.tensor("repeats"), 1, "the repeats");
    return b.cast(repeated_positions(b, call, repeats), repeats->dtype());
  }
  const Value* x = call.has("dim") ? at_least_1d(b, call.self()) : flattened(b, call.self());
  const std::int64_t axis = call.axis("dim", x->rank(), 0);
  Shape shape = x->shape();
  if (call.is_tensor("repeats")) {
    const Value* repeats = b.broadcast(call.tensor("repeats"), {shape[axis]});
    return b.call(ops::Gather{axis}, {x, repeated_positions(b, call, repeats)});
  }
  call.ignore("output_size");
  Shape repeats(x->rank() + 1, 1);
  repeats[axis + 1] = call.size("repeats");
  shape[axis] = shape[axis] * repeats[axis + 1];
  return b.reshape(ops::tile(b, b.unsqueeze(x, {axis + 1}), repeats), shape);
}

const Value* flipped(Builder& b, const Value* x, const Axes& axes) {
  if (axes.empty()) return x;
  ops::Slice op = {Shape(x->rank(), 0), x->shape(), Shape(x->rank(), 1)};
  for (const std::int64_t axis : axes) {
    op.starts[axis] = b.symbols().simplify(max(x->shape()[axis] - 1, 0));
    op.steps[axis] = -1;
  }
  return b.call(op, {x});
}

const Value* flip(Builder& b, Call& call) {
  return flipped(b, call.self(), call.axes("dims", call.self()->rank()));
}

auto flip_along(std::int64_t axis) {
  return [axis](Builder& b, Call& call) {
    return flipped(b, of_rank_at_least(call.self(), axis + 1, "the input"), {axis});
  };
}

const Value* rot90(Builder& b, Call& call) {
  const Value* x = of_rank_at_least(call.self(), 2, "the input");
  const Dims dims = call.integers("dims", {0, 1});
  require(dims.size() == 2, "it turns in a plane of 2 dims, but has {}", dims);
  const std::int64_t from = to_axis(dims[0], x->rank());
  const std::int64_t to = to_axis(dims[1], x->rank());
  for (std::int64_t turns = call.integer("k", 1) & 3; turns > 0; --turns) {
    x = b.swap_axes(flipped(b, x, {to}), from, to);
  }
  return x;
}

// A window on the input's endless repetition.
const Value* roll(Builder& b, Call& call) {
  const Shape shifts = call.sizes("shifts");
  Dims dims = call.integers("dims", {});
  const Value* x = dims.empty() ? flattened(b, call.self()) : at_least_1d(b, call.self());
  if (dims.empty()) dims = {0};
  require(shifts.size() == dims.size(), "the shifts {} do not fit the dims {}", shifts, dims);
  if (product(x->shape()) == 0) return call.self();
  Shape before(x->rank(), 0);
  Shape after = before;
  for (std::size_t index = 0; index < dims.size(); ++index) {
    const std::int64_t axis = to_axis(dims[index], x->rank());
    const Size period = b.symbols().simplify(max(x->shape()[axis], 1));
    const Size shift = before[axis] + shifts[index];
    before[axis] = b.symbols().simplify(shift - floor_div(shift, period) * period);
    after[axis] = -before[axis];
  }
  return b.reshape(ops::pad(b, x, before, after, ops::PadMode::Wrap), call.self()->shape());
}

auto move_blocks(decltype(ops::depth_to_space)* move, const std::string& factor) {
  return [move, factor](Builder& b, Call& call) {
    const Value* x = call.self();
    const Shape batch = extents_between(x, 0, x->rank() - 3);
    x = b.reshape(x, joined({product(batch)}, extents_between(x, x->rank() - 3, x->rank())));
    const Value* y = move(b, x, call.integer(factor), ops::BlockOrder::ChannelFirst);
    return b.reshape(y, joined(batch, extents_between(y, 1, 4)));
  };
}

const Value* channel_shuffle(Builder& b, Call& call) {
  const Value* x = call.self();
  const Size plane = product(extents_between(x, 2, x->rank()));
  const Size groups = call.size("groups");
  const Shape grouped = {x->shape()[0], groups, floor_div(x->shape()[1], groups), plane};
  return b.reshape(b.swap_axes(b.reshape(x, grouped), 1, 2), x->shape());
}

const Value* diff(Builder& b, Call& call) {
  constexpr std::int64_t kMaxOrder = 1 << 10;
  const std::int64_t order = call.integer("n", 1);
  require(order >= 0 && order <= kMaxOrder, "n must be from 0 to {}, but is {}", kMaxOrder, order);
  Values parts = {optional_typed(b, call, "prepend"), typed(b, call, "self"),
                  optional_typed(b, call, "append")};
  const std::int64_t axis =
      call.axis("dim", of_rank_at_least(parts[1], 1, "the input")->rank(), -1);
  if (order == 0) return parts[1];
  std::erase(parts, nullptr);
  const Value* x = b.concat(parts, axis);
  const auto kind = x->dtype() == DType::Bool ? ops::BinaryKind::Xor : ops::BinaryKind::Sub;
  for (std::int64_t round = 0; round < order; ++round) {
    const Size length = b.symbols().simplify(max(x->shape()[axis] - 1, 0));
    const Value* later = b.slice(x, axis, x->shape()[axis] - length, length);
    x = b.binary(kind, later, b.slice(x, axis, 0, length));
  }
  return x;
}

}  // namespace

void add_joining(Importers& table) {
  for (const char* name : {"cat", "concat", "concatenate"}) table.add(name, cat);
  for (const char* name : {"row_stack", "vstack"}) table.add(name, stack_along(0, at_least_2d));
  table.add("block_diag", block_diag);
  table.add("cartesian_prod", cartesian_prod);
  table.add("channel_shuffle", channel_shuffle);
  table.add("column_stack", stack_along(1, as_columns));
  table.add("diff", diff);
  table.add("dstack", stack_along(2, at_least_3d));
  table.add("flip", flip);
  table.add("fliplr", flip_along(1));
  table.add("flipud", flip_along(0));
  table.add("hstack", stack_along(1, at_least_1d));
  table.add("meshgrid", meshgrid);
  table.add("pixel_shuffle", move_blocks(ops::depth_to_space, "upscale_factor"));
  table.add("pixel_unshuffle", move_blocks(ops::space_to_depth, "downscale_factor"));
  table.add("repeat", repeat("repeats"));
  table.add("repeat_interleave", repeat_interleave);
  table.add("roll", roll);
  table.add("rot90", rot90);
  table.add("stack", stack);
  table.add("tile", repeat("dims"));
  add_padding(table);
}

}  // namespace offramp::torch
