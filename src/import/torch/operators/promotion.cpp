#include "import/torch/operators/promotion.h"

#include <algorithm>
#include <array>

#include "tensor/elements.h"

namespace offramp::torch {
namespace {

/// Bool, integer or float, in the order in which one outranks another.
int kind_of(DType dtype) {
  if (is_float(dtype)) return 2;
  return dtype == DType::Bool ? 0 : 1;
}

bool can_be_promoted(DType dtype) {
  if (is_float(dtype)) return bit_width(dtype) >= 16;
  return dtype == DType::Bool || dtype == DType::UInt8 ||
         (is_signed_integer(dtype) && bit_width(dtype) >= 8);
}

bool keeps_its_value(const TensorOrScalar& operand, DType dtype) {
  if (const auto* tensor = std::get_if<const Value*>(&operand)) {
    return !is_float((*tensor)->dtype()) || (*tensor)->dtype() == dtype;
  }
  const std::optional<double> number = std::get<Scalar>(operand).known_real();
  return number && elements<double>(make_tensor<double>(dtype, {}, {*number}))[0] == *number;
}

}  // namespace

DType promote_types(DType one, DType other) {
  if (one == other) return one;
  if (kind_of(one) < kind_of(other)) std::swap(one, other);
  require(can_be_promoted(one) && (can_be_promoted(other) || kind_of(one) > kind_of(other)),
          "PyTorch has no common type for {} and {}", one, other);
  if (kind_of(one) > kind_of(other)) return one;
  if (bit_width(one) == bit_width(other)) return is_float(one) ? DType::Float32 : DType::Int16;
  return bit_width(one) > bit_width(other) ? one : other;
}

DType result_type(const std::vector<TensorOrScalar>& operands, DType default_float) {
  // Tensors with axes, tensors of rank 0, and numbers.
  std::array<std::optional<DType>, 3> classes;
  for (const TensorOrScalar& operand : operands) {
    const auto join = [&](std::size_t index, DType dtype) {
      classes[index] = promote_types(classes[index].value_or(dtype), dtype);
    };
    if (const auto* tensor = std::get_if<const Value*>(&operand)) {
      join((*tensor)->rank() > 0 ? 0 : 1, (*tensor)->dtype());
    } else {
      const DType dtype = std::get<Scalar>(operand).dtype();
      join(2, is_float(dtype) ? default_float : dtype);
    }
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : classes) {
    if (dtype && (!result || kind_of(*dtype) > kind_of(*result))) result = dtype;
  }
  require(result.has_value(), "it needs at least one operand");
  return *result;
}

DType compute_type(DType dtype) {
  return is_float(dtype) && bit_width(dtype) < 32 ? DType::Float32 : dtype;
}

const Value* as_tensor(Builder& b, const TensorOrScalar& operand, DType dtype) {
  if (const auto* tensor = std::get_if<const Value*>(&operand)) return b.cast(*tensor, dtype);
  return std::get<Scalar>(operand).tensor(b, dtype);
}

Values promoted(Builder& b, const Values& tensors) {
  const DType dtype = result_type({tensors.begin(), tensors.end()});
  Values results;
  for (const Value* tensor : tensors) results.push_back(b.cast(tensor, dtype));
  return results;
}

Promotion::Promotion(Builder& b, Call& call, const std::vector<std::string>& names) : b_(b) {
  for (const std::string& name : names) operands_.push_back(call.operand(name));
  // The archive does not say what `torch.set_default_dtype` was given, but the result shows it.
  if (is_float(call.result_dtype())) default_float_ = call.result_dtype();
  dtype_ = result_type(operands_, default_float_);
}

Promotion& Promotion::to_float() {
  if (!is_float(dtype_)) dtype_ = default_float_;
  return *this;
}

const Value* Promotion::wide(std::size_t index) const {
  // A tensor of another type is first rounded to the common one, unless it stands for a number.
  const auto* tensor = std::get_if<const Value*>(&given(index));
  if (tensor != nullptr && (*tensor)->rank() > 0) return b_.widen(narrow(index));
  return as_tensor(b_, given(index), compute_type(dtype_));
}

const Value* Promotion::exact(std::size_t index) const {
  const auto fits = [&](const TensorOrScalar& x) { return keeps_its_value(x, dtype_); };
  return compute_type(dtype_) == dtype_ || std::ranges::all_of(operands_, fits) ? narrow(index)
                                                                                : wide(index);
}

}  // namespace offramp::torch
