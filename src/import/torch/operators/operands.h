#pragma once

#include "import/torch/call.h"

// What the importers of indexing, joining and layers do with their operands.

namespace offramp::torch {

/// These return `x`. `what` names it in the error.
const Value* of_rank(const Value* x, std::int64_t rank, std::string_view what);
const Value* of_rank_at_least(const Value* x, std::int64_t rank, std::string_view what);

/// A tensor argument in the type of the result. That is its own, but for promotion and autocast.
const Value* typed(Builder& b, Call& call, const std::string& name);
const Value* optional_typed(Builder& b, Call& call, const std::string& name);
Values all_typed(Builder& b, Call& call, const std::string& name);

const Value* flattened(Builder& b, const Value* x);
const Value* at_least_1d(Builder& b, const Value* x);

/// The shape to which all of `shapes` stretch.
Shape common_shape(Builder& b, std::vector<Shape> shapes);

/// The extents from axis `first` up to, but without, `last`.
Shape extents_between(const Value* x, std::int64_t first, std::int64_t last);

Shape joined(Shape front, const Shape& back);

/// A list with a number for each of `count` spatial axes, of which one may stand for all.
Dims per_axis(Call& call, const std::string& name, std::int64_t count, const Dims& fallback = {});

/// The input of a layer with `count` spatial axes, which may come without a batch.
class Batched {
 public:
  Batched(Builder& b, const Value* x, std::int64_t count);

  /// [batch, channels, spatial...]
  const Value* input() const { return input_; }

  /// Takes the batch off a result, if the input had none.
  const Value* restored(const Value* y) const { return had_batch_ ? y : b_.squeeze(y, {0}); }

 private:
  Builder& b_;
  bool had_batch_;
  const Value* input_;
};

/// `results`, and null for the further ones that serve only the backward pass.
Values without_gradient_results(const Call& call, Values results);

/// The integer of rank 0 `x` as a size, which is a new symbol if it depends on data.
Size as_count(Builder& b, const Value* x, std::string_view hint);

/// For each of `count` positions, which of the segments that begin at `starts` it lies in.
const Value* segment_numbers(Builder& b, const Value* starts, const Size& count);

/// For each of the `total` positions in consecutive runs of these `lengths`: the number of its run,
/// and its place in that.
std::pair<const Value*, const Value*> runs_of(Builder& b, const Value* lengths, const Size& total);

}  // namespace offramp::torch
