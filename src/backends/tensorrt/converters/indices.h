#pragma once

#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {

/// The second operand of a gather or a scatter, with the axes of the first that it points into.
class Indices {
 public:
  /// Each element is an index on `axis`.
  static Indices along(const Node& node, std::int64_t axis);

  /// The last axis holds coordinates, on the axes from `first_axis` on.
  static Indices coordinates(const Node& node, std::int64_t first_axis);

  /// Declines a constant that is out of range, which TensorRT would not report.
  Support check() const;

  /// Counted from the start.
  NetTensor for_reading(Net& net) const;

  /// Also clamped, since TensorRT does not say what a write out of range does.
  NetTensor for_writing(Net& net) const;

  /// The coordinates that each update of a scatter goes to, if they are known while compiling.
  std::optional<std::vector<Dims>> places() const;

 private:
  Indices(const Node& node, Shape extents, std::optional<std::int64_t> axis);

  /// Counted from the start, if that is known while compiling.
  std::optional<Dims> known() const;
  NetTensor extents(Net& net) const;

  const Value* value_;
  Shape extents_;  // Consecutive elements go with these in turn.
  std::optional<std::int64_t> axis_;
};

}  // namespace offramp::tensorrt
