#pragma once

#include <vector>

#include "import/torch/call.h"

// How PyTorch chooses the type in which operands meet.

namespace offramp::torch {

/// As `torch.promote_types`.
DType promote_types(DType one, DType other);

/// As `torch.result_type`. A tensor of rank 0 counts only if it is of a higher kind (bool, integer,
/// float) than every tensor with axes, and a number only if it is of a higher kind than all
/// tensors.
DType result_type(const std::vector<TensorOrScalar>& operands,
                  DType default_float = DType::Float32);

/// The type in which PyTorch computes on `dtype`: float32 for the narrower floats.
DType compute_type(DType dtype);

const Value* as_tensor(Builder& b, const TensorOrScalar& operand, DType dtype);

/// The tensors, each cast to their `result_type`.
Values promoted(Builder& b, const Values& tensors);

/// The operands of a call that are promoted together, by their names in its schema.
class Promotion {
 public:
  Promotion(Builder& b, Call& call, const std::vector<std::string>& names);

  /// For an operator that gives floats even on integers.
  Promotion& to_float();

  DType dtype() const { return dtype_; }
  const TensorOrScalar& given(std::size_t index) const { return operands_.at(index); }

  /// An operand in the common type.
  const Value* narrow(std::size_t index) const { return as_tensor(b_, given(index), dtype_); }

  /// An operand in the `compute_type`. A number gets there without being rounded on the way.
  const Value* wide(std::size_t index) const;

  /// For a single operation, which rounds once in either type: `narrow`, unless that would change
  /// some operand's value.
  const Value* exact(std::size_t index) const;

  /// A result in the common type.
  const Value* finish(const Value* result) const { return b_.cast(result, dtype_); }

 private:
  Builder& b_;
  std::vector<TensorOrScalar> operands_;
  DType default_float_ = DType::Float32;
  DType dtype_ = DType::Float32;
};

}  // namespace offramp::torch
