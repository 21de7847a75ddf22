#pragma once

#include "import/onnx/site.h"

namespace offramp::onnx {

/// An operand that holds a fixed number of integers, as an int64 vector. `what` names it.
const Value* integer_list(Builder& b, const Value* list, std::string_view what);

/// Distinct axes, which ONNX lets a model compute. Only their number must be fixed, so that every
/// rank is. What is derived from axes that are known while compiling is evaluated on the spot.
class AxisList {
 public:
  /// Axes out of range, or repeated, fail the import or else the call.
  AxisList(Builder& b, Site& node, const Value* given, std::int64_t rank);

  /// In ascending order, if they are known while compiling.
  const std::optional<Axes>& known() const { return known_; }

  /// In the given order, counted from the start.
  const Value* tensor() const { return tensor_; }
  std::int64_t count() const { return tensor_->shape()[0].constant(); }

  /// The axes that are not among these, in ascending order.
  AxisList others() const;

  /// From a list with an entry for every axis, the entries for these.
  const Value* pick(const Value* list) const;

  /// A list for every axis: `entries` for these, and `defaults` for the others.
  const Value* spread(const Value* entries, const Shape& defaults) const;

 private:
  AxisList(Builder& b, const Value* tensor, std::int64_t rank)
      : b_(b), tensor_(tensor), rank_(rank) {}

  Builder& b_;
  const Value* tensor_;
  std::int64_t rank_;
  std::optional<Axes> known_;
};

}  // namespace offramp::onnx
