#include "ops/quantization.h"

#include <cmath>

#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "import/torch/operators/quantized_products.h"

namespace offramp::torch {
namespace {

/// Which elements share a scale and a zero point.
enum class Sharing { Tensor, Channel, Token, Group };

/// The parameters of a quantized tensor, as `ops::Quantize` and `ops::Dequantize` take them.
class Scheme {
 public:
  Scheme(Builder& b, Call& call, Sharing sharing, const Value* x) : b_(b), call_(call) {
    Shape shape;
    if (sharing != Sharing::Tensor) shape = of_rank_at_least(x, 1, "the input")->shape();
    if (sharing == Sharing::Channel) {
      axis_ = call.axis("axis", x->rank());
      shape = {x->shape()[axis_]};
    } else if (sharing != Sharing::Tensor) {
      axis_ = x->rank() - 1;
      block_size_ =
          sharing == Sharing::Group ? call.integer("group_size") : shape.back().constant();
      shape.back() = ceil_div(shape.back(), block_size_);
    }
    scale_ = b.reshape(number(call.has("scale") ? "scale" : "scales", DType::Float32), shape);
    const std::string zero = call.has("zero_point") ? "zero_point" : "zero_points";
    zero_point_ = call.has(zero) ? b.reshape(number(zero, DType::Float32), shape)
                                 : b.full(shape, 0, DType::Float32);
    has_whole_zero_point_ =
        !call.has(zero) || !call.is_tensor(zero) || !is_float(call.tensor(zero)->dtype());
  }

  const Value* quantized(const Value* x, DType dtype) const {
    require(is_integer(dtype), "it can quantize to integers, but not to {}", dtype);
    require(has_whole_zero_point_, "the zero points must be integers");
    x = b_.cast(x, DType::Float32);
    // The input is clamped rather than the codes, so that a Quantize still feeds a Dequantize.
    const double span = std::ldexp(1, bit_width(dtype));
    const double lowest = is_signed_integer(dtype) ? -span / 2 : 0;
    if (!is_literally("quant_min", lowest)) x = b_.max(x, value_of("quant_min", x));
    if (!is_literally("quant_max", lowest + span - 1)) x = b_.min(x, value_of("quant_max", x));
    return b_.call(ops::Quantize{dtype, axis_, block_size_},
                   {x, scale_, b_.cast(zero_point_, dtype)});
  }

  const Value* dequantized(const Value* codes) const {
    const ops::Dequantize op = {axis_, block_size_};
    if (has_whole_zero_point_) {
      return b_.call(op, {codes, scale_, b_.cast(zero_point_, codes->dtype())});
    }
    const Value* offset = spread(b_.mul(zero_point_, scale_), codes);
    return b_.sub(b_.call(op, {codes, scale_}), offset);
  }

 private:
  const Value* number(const std::string& name, DType dtype) const {
    if (call_.is_tensor(name)) return b_.cast(call_.tensor(name), dtype);
    return call_.scalar(name).tensor(b_, dtype);
  }

  bool is_literally(const std::string& name, double value) const {
    return !call_.is_tensor(name) && call_.real(name) == value;
  }

  /// What the code in that argument stands for, at each element of `x`.
  const Value* value_of(const std::string& name, const Value* x) const {
    const Value* code = b_.reshape(number(name, DType::Float32), {});
    return spread(b_.mul(b_.sub(code, zero_point_), scale_), x);
  }

  const Value* spread(const Value* parameter, const Value* x) const {
    if (parameter->rank() == 0) return parameter;
    if (block_size_ == 0) return b_.along_axis(parameter, axis_, x->rank());
    const Shape blocks = joined(parameter->shape(), {block_size_});
    return b_.reshape(b_.broadcast(b_.unsqueeze(parameter, {x->rank()}), blocks), x->shape());
  }

  Builder& b_;
  Call& call_;
  std::int64_t axis_ = 0;
  std::int64_t block_size_ = 0;
  const Value* scale_ = nullptr;
  const Value* zero_point_ = nullptr;
  bool has_whole_zero_point_ = true;
};

auto quantize(Sharing sharing) {
  return [sharing](Builder& b, Call& call) {
    const Value* x = call.tensor("input");
    return Scheme(b, call, sharing, x).quantized(x, call.dtype("dtype"));
  };
}

auto dequantize(Sharing sharing) {
  return [sharing](Builder& b, Call& call) {
    // These describe the operand and the result.
    for (const char* name : {"dtype", "out_dtype", "output_dtype", "quant_max", "quant_min"}) {
      call.ignore(name);
    }
    const Value* codes = call.tensor("input");
    return b.cast(Scheme(b, call, sharing, codes).dequantized(codes), call.result_dtype());
  };
}

auto fake_quantize(Sharing sharing) {
  return [sharing](Builder& b, Call& call) {
    const Value* x = call.self();
    const std::int64_t lowest = call.integer("quant_min");
    const std::int64_t highest = call.integer("quant_max");
    DType dtype = DType::Int32;
    if (lowest >= 0 && highest <= UINT8_MAX) dtype = DType::UInt8;
    if (lowest >= INT8_MIN && highest <= INT8_MAX) dtype = DType::Int8;
    const Scheme scheme(b, call, sharing, x);
    const Value* y = scheme.dequantized(scheme.quantized(x, dtype));
    return without_gradient_results(call, {b.cast(y, x->dtype())});
  };
}

}  // namespace

void add_quantization(Importers& table) {
  add_quantized_products(table);
  for (const auto& [name, sharing] : {std::pair("tensor", Sharing::Tensor),
                                      {"channel", Sharing::Channel},
                                      {"token", Sharing::Token},
                                      {"channel_group", Sharing::Group}}) {
    table.add(fmt::format("quantized_decomposed::dequantize_per_{}", name), dequantize(sharing));
    table.add(fmt::format("quantized_decomposed::quantize_per_{}", name), quantize(sharing));
  }
  for (const std::string suffix : {"", "_cachemask"}) {
    table.add("fake_quantize_per_channel_affine" + suffix, fake_quantize(Sharing::Channel));
    table.add("fake_quantize_per_tensor_affine" + suffix, fake_quantize(Sharing::Tensor));
  }
}

}  // namespace offramp::torch
