#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "ops/builder.h"

namespace offramp::torch {

/// A Python number: a literal, or a SymBool, SymInt or SymFloat.
class Scalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Scalar(bool value) : value_(value) {}
  Scalar(int value) : value_(Size(value)) {}
  Scalar(std::int64_t value) : value_(Size(value)) {}
  Scalar(Size value) : value_(std::move(value)) {}
  Scalar(double value) : value_(value) {}
  // NOLINTEND(google-explicit-constructor)

  /// One that is held in a tensor of rank 0. `size` stands for it where a size is needed.
  explicit Scalar(const Value* value, std::optional<Size> size = std::nullopt);

  /// Its Python type: Bool, Int64 or Float64.
  DType dtype() const;

  /// Its value, if it is a literal. A bool is 0 or 1, and a float is never an integer.
  std::optional<double> known_real() const;
  std::optional<std::int64_t> known_integer() const;

  /// Its value, if it is a literal bool or an integer that depends on sizes alone.
  std::optional<Size> known_size() const;

  /// As a tensor of rank 0. An integer never passes through a float on its way to an integer.
  const Value* tensor(Builder& b, DType dtype) const;

  /// As a size, which may be negative. Fails on a float.
  Size size(Builder& b) const;

 private:
  std::variant<bool, Size, double, const Value*> value_;
  std::optional<Size> size_;
};

/// Where a schema says Tensor, an export may hold a number: `x * 2` is `mul.Tensor(x, 2)`.
using TensorOrScalar = std::variant<const Value*, Scalar>;

}  // namespace offramp::torch
