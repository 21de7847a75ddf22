#pragma once

#include "import/onnx/items.h"
#include "ops/builder.h"

// What can be done with a sequence whose length is not known while compiling. Where its tensors are
// all alike, that needs no sizes from the data.

namespace offramp::onnx {

Outline outline_of(const Shape& shape);
Outline outline_of(const Sequence& sequence);
Outline common_outline(const Outline& one, const Outline& other);

Size length_of(const Sequence& sequence);

Packed pack(Builder& b, const Sequence& sequence);

/// The slices of `rows` along its first axis, without that axis.
Packed pack_rows(Builder& b, const Value* rows);

/// The inverse of that. Null unless all the tensors are known to have one shape.
const Value* as_rows(Builder& b, const Packed& packed);

/// `shapes` with that many columns, which must be enough for all its rows.
const Value* with_width(Builder& b, const Value* shapes, const Size& width);

/// How many elements each row of `shapes` stands for.
const Value* element_counts(Builder& b, const Value* shapes);

Packed append(Builder& b, const Packed& first, const Packed& second);

/// The tensors from `start` up to, but without, `end`.
Packed subsequence(Builder& b, const Packed& packed, const Size& start, const Size& end);

const Value* tensor_at(Builder& b, const Packed& packed, const Size& position);

/// Joins the tensors along an axis, which may count from the end, or stacks them along a new one.
const Value* concatenate(Builder& b, const Packed& packed, std::int64_t axis, bool is_new);

/// The tensors joined along their first axis. Null unless their other extents are known to agree.
const Value* joined_rows(Builder& b, const Packed& packed);

/// The inverse: slices of `x` that have as many rows as the tensors of `like`.
Packed cut_like(Builder& b, const Value* x, const Packed& like);

/// Slices of one length, but for the last, which may be shorter.
Packed cut_evenly(Builder& b, const Value* x, std::int64_t axis, const Size& length);

/// `lengths` is a vector of int64.
Packed cut_into(Builder& b, const Value* x, std::int64_t axis, const Value* lengths);

}  // namespace offramp::onnx
