#include "import/onnx/packed.h"

#include <algorithm>

#include "import/onnx/site.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/movement.h"

namespace offramp::onnx {
namespace {

const Size& length_of(const Packed& packed) { return packed.shapes->shape()[0]; }

const Value* flat(Builder& b, const Value* x) { return b.reshape(x, {product(x->shape())}); }

Size sum_of(Builder& b, const Value* vector) {
  return b.read_sizes(b.reduce(ops::ReduceKind::Sum, vector, {0}), "total")[0];
}

std::optional<Shape> common_shape(const Outline& outline) {
  if (!outline.extents) return std::nullopt;
  Shape shape;
  for (const std::optional<Size>& extent : *outline.extents) {
    if (!extent) return std::nullopt;
    shape.push_back(*extent);
  }
  return shape;
}

const Outline::Extents& extents_of(const Packed& packed) {
  require(!packed.outline.is_of_none, "the sequence is empty");
  if (packed.outline.extents) return *packed.outline.extents;
  fail(
      "the tensors of the sequence must have one rank that is known while compiling\n"
      "  hint: if the sequence is an input, give its tensors' shape with --shape");
}

/// The extents of the tensors, with `axis` left open.
Outline open_along(const Shape& shape, std::int64_t axis) {
  Outline outline = outline_of(shape);
  outline.extents.value()[axis].reset();
  return outline;
}

const Value* column(Builder& b, const Value* shapes, std::int64_t axis) {
  return flat(b, b.slice(shapes, 1, axis, 1));
}

/// The shape of the tensor at `position`, but for the extents that are `known`.
Shape shape_at(Builder& b, const Packed& packed, const Size& position,
               const Outline::Extents& known) {
  const Value* row = b.slice(packed.shapes, 0, position, 1);
  Shape shape;
  for (const std::optional<Size>& extent : known) {
    shape.push_back(extent ? *extent : b.read_sizes(column(b, row, std::ssize(shape)), "item")[0]);
  }
  return shape;
}

/// Where the tensor at `position` starts among the elements.
Size offset_of(Builder& b, const Packed& packed, const Size& position) {
  if (position == 0) return 0;
  if (position == length_of(packed)) return packed.elements->shape()[0];
  if (const std::optional<Shape> shape = common_shape(packed.outline)) {
    return position * product(*shape);
  }
  return sum_of(b, element_counts(b, b.slice(packed.shapes, 0, 0, position)));
}

/// A shape as three extents: all before an axis, that axis, and all after it.
struct Around {
  Size outer;
  Size extent;
  Size inner;

  Around(std::span<const Size> shape, std::int64_t axis)
      : outer(product(shape.first(axis))),
        extent(shape[axis]),
        inner(product(shape.subspan(axis + 1))) {}
};

/// A tensor is cut into pieces of these `lengths`, which are packed. For each of its runs of
/// `inner` elements, this is the place of that run among the packed ones.
const Value* packed_places(Builder& b, const Around& whole, const Value* lengths) {
  const auto running_sum = [&](const Value* x) { return b.call(ops::Cumulative{}, {x}); };
  const Value* ends = running_sum(lengths);
  const Value* ends_at = b.call(
      ops::ScatterElements{0, ops::ScatterKind::Add},
      {b.full({whole.extent + 1}, 0, DType::Int64), ends, b.full(ends->shape(), 1, DType::Int64)});
  const Value* piece = b.slice(running_sum(ends_at), 0, 0, whole.extent);
  const Value* start = b.call(ops::Gather{0}, {b.sub(ends, lengths), piece});
  const Value* first = b.add(b.mul(start, b.size(whole.outer - 1)), b.iota(whole.extent));
  const Value* stride = b.call(ops::Gather{0}, {lengths, piece});
  return flat(b, b.add(first, b.mul(b.unsqueeze(b.iota(whole.outer), {1}), stride)));
}

/// The shapes of the slices of `x` that have these `lengths`.
const Value* shapes_of_slices(Builder& b, const Value* x, std::int64_t axis, const Value* lengths) {
  return b.select(b.equal(b.iota(x->rank()), static_cast<double>(axis)), b.unsqueeze(lengths, {1}),
                  b.sizes(x->shape()));
}

/// `packed`, with all the extents of its first tensor but that on `free_axis`, if it has one. A
/// call fails if another tensor's differ.
Packed made_alike(Builder& b, Packed packed, std::optional<std::int64_t> free_axis) {
  Outline::Extents known = extents_of(packed);
  if (free_axis && !known[*free_axis]) known[*free_axis] = 0;
  const Shape first = shape_at(b, packed, 0, known);
  for (std::int64_t axis = 0; axis < std::ssize(known); ++axis) {
    if (known[axis]) continue;
    const Value* fits = b.equal(column(b, packed.shapes, axis), b.size(first[axis]));
    packed.elements =
        b.call(ops::Expect{"the tensors of the sequence differ in shape"}, {packed.elements, fits});
    packed.outline.extents.value()[axis] = first[axis];
  }
  return packed;
}

}  // namespace

Outline outline_of(const Shape& shape) {
  return {false, Outline::Extents(shape.begin(), shape.end())};
}

Outline outline_of(const Sequence& sequence) {
  Outline outline = sequence.head ? sequence.head->outline : Outline();
  for (const Value* x : sequence.tail) outline = common_outline(outline, outline_of(x->shape()));
  return outline;
}

Outline common_outline(const Outline& one, const Outline& other) {
  if (one.is_of_none || other.is_of_none) return one.is_of_none ? other : one;
  if (!one.extents || !other.extents || one.extents->size() != other.extents->size())
    return {false};
  Outline::Extents extents = *one.extents;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] != (*other.extents)[axis]) extents[axis].reset();
  }
  return {false, extents};
}

Size length_of(const Sequence& sequence) {
  return (sequence.head ? length_of(*sequence.head) : 0) + std::ssize(sequence.tail);
}

Packed pack(Builder& b, const Sequence& sequence) {
  if (sequence.head && sequence.tail.empty()) return *sequence.head;
  std::int64_t width = 0;
  for (const Value* x : sequence.tail) width = std::max(width, x->rank());
  Values parts;
  Shape extents;
  for (const Value* x : sequence.tail) {
    parts.push_back(flat(b, x));
    extents.insert(extents.end(), x->shape().begin(), x->shape().end());
    extents.resize(parts.size() * width, -1);
  }
  const Packed tail = {parts.empty() ? b.constant(Tensor(sequence.dtype, {0})) : b.concat(parts, 0),
                       b.sizes(extents, {std::ssize(parts), width}),
                       outline_of({sequence.dtype, std::nullopt, sequence.tail})};
  return sequence.head ? append(b, *sequence.head, tail) : tail;
}

Packed pack_rows(Builder& b, const Value* rows) {
  const Shape shape(rows->shape().begin() + 1, rows->shape().end());
  const Value* row = b.sizes(shape, {1, std::ssize(shape)});
  return {flat(b, rows), b.broadcast(row, {rows->shape()[0], std::ssize(shape)}),
          outline_of(shape)};
}

const Value* as_rows(Builder& b, const Packed& packed) {
  std::optional<Shape> shape = common_shape(packed.outline);
  if (!shape) return nullptr;
  shape->insert(shape->begin(), length_of(packed));
  return b.reshape(packed.elements, *shape);
}

const Value* with_width(Builder& b, const Value* shapes, const Size& width) {
  const Shape& shape = shapes->shape();
  if (shape[1] == width) return shapes;
  if (shape[0] == 0 || shape[1] == 0) return b.full({shape[0], width}, -1, DType::Int64);
  return ops::pad(b, shapes, {0, 0}, {0, width - shape[1]}, ops::PadMode::Constant, b.size(-1));
}

const Value* element_counts(Builder& b, const Value* shapes) {
  return flat(b, b.reduce(ops::ReduceKind::Product, b.unary(ops::UnaryKind::Abs, shapes), {1}));
}

Packed append(Builder& b, const Packed& first, const Packed& second) {
  if (first.outline.is_of_none || second.outline.is_of_none) {
    return first.outline.is_of_none ? second : first;
  }
  const Size width = b.symbols().simplify(max(first.shapes->shape()[1], second.shapes->shape()[1]));
  return {b.concat({first.elements, second.elements}, 0),
          b.concat({with_width(b, first.shapes, width), with_width(b, second.shapes, width)}, 0),
          common_outline(first.outline, second.outline)};
}

Packed subsequence(Builder& b, const Packed& packed, const Size& start, const Size& end) {
  if (start == end) return pack(b, {packed.elements->dtype()});
  const Size first = offset_of(b, packed, start);
  return {b.slice(packed.elements, 0, first, offset_of(b, packed, end) - first),
          b.slice(packed.shapes, 0, start, end - start), packed.outline};
}

const Value* tensor_at(Builder& b, const Packed& packed, const Size& position) {
  if (packed.cut) {
    const auto& [whole, axis, length] = *packed.cut;
    const Size rest = whole->shape()[axis] - position * length;
    const Size own = extents_of(packed)[axis].value_or(b.symbols().simplify(min(length, rest)));
    return b.slice(whole, axis, position * length, own);
  }
  const Shape shape = shape_at(b, packed, position, extents_of(packed));
  const Size offset = offset_of(b, packed, position);
  return b.reshape(b.slice(packed.elements, 0, offset, product(shape)), shape);
}

const Value* concatenate(Builder& b, const Packed& packed, std::int64_t axis, bool is_new) {
  axis = to_axis(axis, std::ssize(extents_of(packed)) + (is_new ? 1 : 0));
  b.symbols().require({1, Requirement::Relation::AtMost, length_of(packed),
                       "a sequence that is concatenated, which must not be empty"});
  if (packed.cut && packed.cut->axis == axis && !is_new) return packed.cut->whole;
  const Packed alike = made_alike(b, packed, is_new ? std::nullopt : std::optional(axis));
  if (const Value* rows = as_rows(b, alike)) {
    rows = move_axis(b, rows, 0, axis);
    if (is_new) return rows;
    Shape shape = rows->shape();
    shape[axis + 1] = shape[axis] * shape[axis + 1];
    shape.erase(shape.begin() + axis);
    return b.reshape(rows, shape);
  }

  Shape shape;
  for (const std::optional<Size>& extent : extents_of(alike)) shape.push_back(extent.value_or(1));
  const Value* lengths = column(b, alike.shapes, axis);
  const Size others = product(shape);
  shape[axis] = b.symbols().known_at_most(1, others) ? floor_div(alike.elements->shape()[0], others)
                                                     : sum_of(b, lengths);
  const Around whole(shape, axis);
  if (whole.outer == 1) return b.reshape(alike.elements, shape);
  const Value* runs = b.reshape(alike.elements, {whole.outer * whole.extent, whole.inner});
  return b.reshape(b.call(ops::Gather{0}, {runs, packed_places(b, whole, lengths)}), shape);
}

const Value* joined_rows(Builder& b, const Packed& packed) {
  Outline outline = packed.outline;
  if (!outline.extents || outline.extents->empty()) return nullptr;
  outline.extents->front() = 1;
  std::optional<Shape> shape = common_shape(outline);
  if (!shape || !b.symbols().known_at_most(1, product(*shape))) return nullptr;
  shape->front() = floor_div(packed.elements->shape()[0], product(*shape));
  return b.reshape(packed.elements, *shape);
}

Packed cut_like(Builder& b, const Value* x, const Packed& like) {
  Outline outline = outline_of(x->shape());
  outline.extents.value().front() = extents_of(like).front();
  return {flat(b, x), shapes_of_slices(b, x, 0, column(b, like.shapes, 0)), outline};
}

Packed cut_evenly(Builder& b, const Value* x, std::int64_t axis, const Size& length) {
  const Around whole(x->shape(), axis);
  const Size count = b.symbols().simplify(floor_div(whole.extent, length));
  const Size covered = count * length;
  Shape shape = x->shape();
  shape[axis] = length;
  shape.insert(shape.begin() + axis, count);
  Packed packed =
      pack_rows(b, move_axis(b, b.reshape(b.slice(x, axis, 0, covered), shape), axis, 0));
  if (covered != whole.extent) {
    const Value* rest = b.slice(x, axis, covered, whole.extent - covered);
    const Value* starts = b.mul(b.iota(ceil_div(whole.extent, length)), b.size(length));
    const Value* lengths = b.min(b.sub(b.size(whole.extent), starts), b.size(length));
    const Value* elements = b.concat({packed.elements, flat(b, rest)}, 0);
    packed = {b.reshape(elements, {product(x->shape())}), shapes_of_slices(b, x, axis, lengths),
              open_along(x->shape(), axis)};
  }
  packed.cut = {x, axis, length};
  return packed;
}

Packed cut_into(Builder& b, const Value* x, std::int64_t axis, const Value* lengths) {
  const Around whole(x->shape(), axis);
  const Value* total = b.reduce(ops::ReduceKind::Sum, lengths, {0});
  for (const Value* fits : {b.equal(total, b.size(whole.extent)), b.less_equal(0, lengths)}) {
    const ops::Expect check = {"the lengths must add up to the axis, and not be negative"};
    x = b.call(check, {x, fits});
    lengths = b.call(check, {lengths, fits});
  }
  const Value* runs = b.reshape(x, {whole.outer * whole.extent, whole.inner});
  if (whole.outer != 1) {
    const Value* places = b.unsqueeze(packed_places(b, whole, lengths), {1});
    runs = b.call(ops::ScatterNd{}, {runs, places, runs});
  }
  return {flat(b, runs), shapes_of_slices(b, x, axis, lengths), open_along(x->shape(), axis)};
}

}  // namespace offramp::onnx
