// The operators that only move elements. Whether a result shares its operand's storage, and how a
// write to it gets back there, is worked out from the nodes that these functions add.

#include <algorithm>

#include "import/torch/aliases.h"
#include "import/torch/complex/complex.h"
#include "import/torch/importers.h"
#include "import/torch/operators/promotion.h"
#include "ops/indexing.h"
#include "ops/movement.h"

namespace offramp::torch {
namespace {

using View = const Value* (*)(Builder&, Call&);

void expect_at_most(Builder& b, const Size& left, const Size& right, const std::string& why) {
  b.symbols().require({left, Requirement::Relation::AtMost, right, why});
}

/// The axis that `dim` names, which must exist.
std::int64_t real_axis(const Value* x, std::int64_t dim) {
  require(x->rank() > 0, "its operand must have at least one dim");
  return to_axis(dim, x->rank());
}

/// An index that may count from the end, counted from the start.
Size wrapped(Builder& b, const Size& index, const Size& extent) {
  return index + extent * b.symbols().simplify(min(max(-index, 0), 1));
}

/// Replaces the -1 in `shape`.
Shape inferred(Builder& b, Shape shape, const Size& count) {
  const auto open = std::ranges::find(shape, Size(-1));
  if (open == shape.end()) return shape;
  *open = 1;
  *open = b.symbols().simplify(floor_div(count, product(shape)));
  return shape;
}

const Value* reshape_to(Builder& b, Call& call, const std::string& argument) {
  const Value* x = call.self();
  return b.reshape(x, inferred(b, call.sizes(argument), product(x->shape())));
}

const Value* view(Builder& b, Call& call) {
  if (!call.has("dtype")) return reshape_to(b, call, "size");
  const DType dtype = call.dtype("dtype");
  return call.self()->dtype() == dtype ? call.self() : b.call(ops::BitCast{dtype}, {call.self()});
}

const Value* flatten(Builder& b, Call& call) {
  const Value* x = b.with_rank(call.self(), std::max<std::int64_t>(call.self()->rank(), 1));
  const std::int64_t first = call.axis("start_dim", x->rank(), 0);
  const std::int64_t last = call.axis("end_dim", x->rank(), -1);
  require(first <= last, "start_dim comes after end_dim");
  Shape shape = x->shape();
  shape[first] = product(std::span(x->shape()).subspan(first, last - first + 1));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return b.reshape(x, shape);
}

const Value* unflatten(Builder& b, Call& call) {
  const Value* x = call.self();
  const std::int64_t axis = real_axis(x, call.integer("dim"));
  Shape shape = x->shape();
  const Shape parts = inferred(b, call.sizes("sizes"), shape[axis]);
  shape.insert(shape.erase(shape.begin() + axis), parts.begin(), parts.end());
  return b.reshape(x, shape);
}

const Value* squeeze(Builder& b, Call& call) {
  const Value* x = call.self();
  Axes ones;
  for (const auto axis :
       call.has("dim") ? call.axes("dim", x->rank()) : axes_between(0, x->rank())) {
    const Size& extent = x->shape()[axis];
    if (extent == 1) {
      ones.push_back(axis);
    } else {
      const Size distance = b.symbols().simplify(max(extent - 1, 1 - extent));
      expect_at_most(b, 1, distance, "an axis that squeeze kept when the model was exported");
    }
  }
  return b.squeeze(x, ones);
}

const Value* unsqueeze(Builder& b, Call& call) {
  return b.unsqueeze(call.self(), {call.axis("dim", call.self()->rank() + 1)});
}

const Value* expand(Builder& b, Call& call) {
  Shape shape = call.sizes("size");
  call.ignore("implicit");
  const Value* x = b.with_rank(call.self(), std::ssize(shape));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == -1) shape[axis] = x->shape()[axis];
  }
  return b.broadcast(x, shape);
}

const Value* permute(Builder& b, Call& call) {
  Axes order = call.integers("dims");
  for (std::int64_t& dim : order) dim = to_axis(dim, call.self()->rank());
  return b.transpose(call.self(), order);
}

const Value* swap_dims(Builder& b, const Value* x, std::int64_t one, std::int64_t other) {
  one = to_axis(one, x->rank());
  other = to_axis(other, x->rank());
  return one == other ? x : b.swap_axes(x, one, other);
}

const Value* transpose(Builder& b, Call& call) {
  return swap_dims(b, call.self(), call.integer("dim0"), call.integer("dim1"));
}

const Value* transpose_matrices(Builder& b, Call& call) {
  return call.self()->rank() == 0 ? call.self() : swap_dims(b, call.self(), -2, -1);
}

const Value* reverse_dims(Builder& b, Call& call) {
  Axes order = axes_between(0, call.self()->rank());
  std::ranges::reverse(order);
  return b.transpose(call.self(), order);
}

const Value* move_dims(Builder& b, const Value* x, const Dims& from, const Dims& to) {
  const std::int64_t rank = x->rank();
  const Axes moved = to_axes(from, rank);
  require(from.size() == to.size() && to_axes(to, rank).size() == moved.size(),
          "{} cannot be moved to {}", from, to);
  if (rank == 0) return x;
  Axes order(rank, -1);
  for (std::size_t index = 0; index < from.size(); ++index) {
    order[to_axis(to[index], rank)] = to_axis(from[index], rank);
  }
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (!std::ranges::binary_search(moved, axis)) *std::ranges::find(order, -1) = axis;
  }
  return b.transpose(x, order);
}

const Value* movedim(Builder& b, Call& call) {
  return move_dims(b, call.self(), call.integers("source"), call.integers("destination"));
}

/// A gather takes a start that depends on data without a visit to the host, as a slice cannot.
const Value* take_run(Builder& b, const Value* x, std::int64_t axis, const Scalar& start,
                      const Size& length) {
  if (const std::optional<Size> known = start.known_size()) {
    return b.slice(x, axis, wrapped(b, *known, x->shape()[axis]), length);
  }
  return b.call(ops::Gather{axis}, {x, b.add(b.iota(length), start.tensor(b, DType::Int64))});
}

const Value* select(Builder& b, Call& call) {
  const std::int64_t axis = real_axis(call.self(), call.integer("dim"));
  return b.squeeze(take_run(b, call.self(), axis, call.scalar("index"), 1), {axis});
}

const Value* narrow(Builder& b, Call& call) {
  const std::int64_t axis = real_axis(call.self(), call.integer("dim"));
  const Scalar start = call.is_tensor("start")
                           ? Scalar(b.cast(b.reshape(call.tensor("start"), {}), DType::Int64))
                           : call.scalar("start");
  return take_run(b, call.self(), axis, start, call.size("length"));
}

/// As Python's `x[start:end:step]`.
const Value* slice_between(Builder& b, const Value* x, std::int64_t axis, const Size& start,
                           const Size& end, const Size& step = 1) {
  const Size& extent = x->shape()[axis];
  // "To the end" is written as the largest integer, on which arithmetic overflows.
  constexpr std::int64_t kBeyond = std::int64_t{1} << 48;
  const auto clamped = [&](const Size& index) -> Size {
    if (index.is_constant() && index.constant() >= kBeyond) return extent;
    if (index.is_constant() && index.constant() <= -kBeyond) return 0;
    return b.symbols().simplify(min(max(wrapped(b, index, extent), 0), extent));
  };
  expect_at_most(b, 1, step, "the step of a slice");
  const Size stride = step.is_constant() ? min(step, kBeyond) : step;
  const Size first = clamped(start);
  const Size span = b.symbols().simplify(max(clamped(end) - first, 0));
  return b.slice(x, axis, first, ceil_div(span, stride), stride);
}

const Value* slice(Builder& b, Call& call) {
  const Value* x = call.self();
  const std::int64_t axis = real_axis(x, call.integer("dim", 0));
  return slice_between(b, x, axis, call.size("start", 0), call.size("end", INT64_MAX),
                       call.size("step", 1));
}

const Value* diagonal_of(Builder& b, const Value* x, const Size& offset, const Dims& dims) {
  require(x->rank() >= 2, "its operand must have at least two dims");
  x = move_dims(b, x, dims, {-2, -1});
  const std::int64_t last = x->rank() - 2;
  const Size rows = x->shape()[last];
  const Size columns = x->shape()[last + 1];
  const Size row = max(-offset, 0);
  const Size column = max(offset, 0);
  const Size length = b.symbols().simplify(max(min(rows - row, columns - column), 0));
  Shape flat(x->shape().begin(), x->shape().end() - 1);
  flat.back() = rows * columns;
  return b.slice(b.reshape(x, flat), last, row * columns + column, length, columns + 1);
}

const Value* diagonal(Builder& b, Call& call) {
  return diagonal_of(b, call.self(), call.size("offset", 0),
                     {call.integer("dim1", 0), call.integer("dim2", 1)});
}

const Value* unfold(Builder& b, Call& call) {
  const Value* x = call.self();
  const std::int64_t axis = call.axis("dimension", x->rank());
  const Size size = call.size("size");
  const Size step = call.size("step");
  if (x->rank() == 0) return b.slice(b.reshape(x, {1}), 0, 0, size);
  expect_at_most(b, size, x->shape()[axis], "the size of a window");
  expect_at_most(b, 1, step, "the step between windows");
  const Size count = floor_div(x->shape()[axis] - size, step) + 1;
  const Value* starts = b.unsqueeze(b.mul(b.iota(count), b.size(step)), {1});
  x = b.call(ops::Gather{axis}, {x, b.add(starts, b.iota(size))});
  return move_dims(b, x, {axis + 1}, {-1});
}

/// Here `self` is the storage, as a vector.
const Value* as_strided(Builder& b, Call& call) {
  return strided_view(b, call.self(), call.sizes("size"), call.sizes("stride"),
                      call.size("storage_offset"));
}

/// The count of the parts is fixed when the model is exported. Only the last may be shorter.
Values split_evenly(Builder& b, Call& call, std::int64_t axis, const Size& length) {
  const Value* x = call.self();
  require(call.result_count() > 0, "it has no results");
  Shape lengths(call.result_count(), length);
  lengths.back() = x->shape()[axis] - length * (std::ssize(lengths) - 1);
  expect_at_most(b, lengths.back(), length, "the count of parts that the model was exported with");
  return ops::split(b, x, axis, lengths);
}

Values split(Builder& b, Call& call) {
  const std::int64_t axis = real_axis(call.self(), call.integer("dim", 0));
  const std::string name = call.has("split_sizes") ? "split_sizes" : "split_size";
  if (call.is_list(name)) return ops::split(b, call.self(), axis, call.sizes(name));
  return split_evenly(b, call, axis, call.size(name));
}

Values chunk(Builder& b, Call& call) {
  const std::int64_t axis = real_axis(call.self(), call.integer("dim", 0));
  return split_evenly(b, call, axis, ceil_div(call.self()->shape()[axis], call.size("chunks")));
}

Values unbind(Builder& b, Call& call) {
  const std::int64_t axis = real_axis(call.self(), call.integer("dim", 0));
  Values parts = ops::split(b, call.self(), axis, Shape(call.result_count(), 1));
  for (const Value*& part : parts) part = b.squeeze(part, {axis});
  return parts;
}

Values tensor_split(Builder& b, Call& call, std::int64_t dim) {
  const Value* x = call.self();
  const std::int64_t axis = real_axis(x, dim);
  const Size& extent = x->shape()[axis];
  Shape ends;
  if (call.has("sections")) {
    const std::int64_t count = call.integer("sections");
    require(count > 0 && std::cmp_equal(count, call.result_count()), "it needs {} results", count);
    const Size shorter = floor_div(extent, count);
    for (std::int64_t part = 1; part < count; ++part) {
      ends.push_back(shorter * part + min(extent - shorter * count, part));
    }
  } else {
    ends = call.sizes("indices");
  }
  ends.emplace_back(INT64_MAX);
  Values parts;
  for (std::size_t part = 0; part < ends.size(); ++part) {
    parts.push_back(slice_between(b, x, axis, part == 0 ? 0 : ends[part - 1], ends[part]));
  }
  return parts;
}

const Value* identity(Builder& /*b*/, Call& call) { return call.self(); }

const Value* convert(Builder& b, Call& call) {
  for (const char* name : {"dtype", "other", "copy"}) call.ignore(name);
  return b.cast(call.self(), call.result_dtype());
}

const Value* copy(Builder& b, Call& call) {
  const Value* x = call.self();
  return b.broadcast(as_tensor(b, call.operand("src"), x->dtype()), x->shape());
}

/// `self`, with `src` where `viewer` looks.
Importers::Importer scatter(View viewer) {
  return [viewer](Builder& b, Call& call) {
    Trail trail(b);
    const Value* place = viewer(trail.builder(), call);
    Alias whole(call.self());
    whole.view(trail.between(call.self(), place).value(), place)
        .write(b, b.broadcast(call.tensor("src"), place->shape()));
    return Values{whole.read(b)};
  };
}

}  // namespace

void add_views(Importers& table) {
  const auto add = [&](std::initializer_list<const char*> names, const auto& importer) {
    for (const char* name : names) table.add(name, importer);
  };
  add({"view", "view_copy", "_unsafe_view"}, view);
  add({"reshape"}, [](Builder& b, Call& call) { return reshape_to(b, call, "shape"); });
  add({"_reshape_alias", "_reshape_alias_copy"}, [](Builder& b, Call& call) {
    call.ignore("stride");
    return reshape_to(b, call, "size");
  });
  add({"view_as", "reshape_as"},
      [](Builder& b, Call& call) { return b.reshape(call.self(), call.tensor("other")->shape()); });
  add({"flatten", "ravel"}, flatten);
  add({"unflatten"}, unflatten);
  add({"squeeze", "squeeze_copy"}, squeeze);
  add({"unsqueeze", "unsqueeze_copy"}, unsqueeze);
  add({"expand", "expand_copy", "broadcast_to"}, expand);
  add({"expand_as"}, [](Builder& b, Call& call) {
    return b.broadcast(call.self(), call.tensor("other")->shape());
  });

  add({"permute", "permute_copy"}, permute);
  add({"transpose", "transpose_copy", "swapdims"}, transpose);
  add({"swapaxes"}, [](Builder& b, Call& call) {
    return swap_dims(b, call.self(), call.integer("axis0"), call.integer("axis1"));
  });
  add({"t", "t_copy", "numpy_T"}, reverse_dims);
  add({"mT"}, transpose_matrices);
  add({"matrix_H", "mH", "adjoint"},
      [](Builder& b, Call& call) { return conjugate(b, transpose_matrices(b, call)); });
  add({"movedim", "moveaxis"}, movedim);

  add({"select", "select_copy"}, select);
  add({"narrow", "narrow_copy"}, narrow);
  add({"slice", "slice_copy"}, slice);
  add({"diagonal", "diagonal_copy"}, diagonal);
  add({"linalg_diagonal"}, [](Builder& b, Call& call) {
    return diagonal_of(b, call.tensor("A"), call.size("offset", 0),
                       {call.integer("dim1", -2), call.integer("dim2", -1)});
  });
  add({"unfold", "unfold_copy"}, unfold);
  add({"as_strided", "as_strided_copy", "resize", "resize_as"}, as_strided);
  add({"select_scatter"}, scatter(select));
  add({"slice_scatter"}, scatter(slice));
  add({"diagonal_scatter"}, scatter(diagonal));
  add({"as_strided_scatter"}, scatter(as_strided));

  add({"split", "split_copy", "unsafe_split", "split_with_sizes", "split_with_sizes_copy",
       "unsafe_split_with_sizes"},
      split);
  add({"chunk", "unsafe_chunk"}, chunk);
  add({"unbind", "unbind_copy"}, unbind);
  add({"tensor_split.sections", "tensor_split.indices"},
      [](Builder& b, Call& call) { return tensor_split(b, call, call.integer("dim", 0)); });
  add({"vsplit"}, [](Builder& b, Call& call) { return tensor_split(b, call, 0); });
  add({"hsplit"}, [](Builder& b, Call& call) {
    return tensor_split(b, call, call.self()->rank() > 1 ? 1 : 0);
  });
  add({"dsplit"}, [](Builder& b, Call& call) { return tensor_split(b, call, 2); });

  add({"alias", "alias_copy", "detach", "detach_copy", "lift_fresh", "lift_fresh_copy",
       "contiguous", "clone"},
      identity);
  add({"to", "_to_copy", "type_as"}, convert);
  add({"copy"}, copy);
}

}  // namespace offramp::torch
