#include "ops/linear.h"

#include "import/onnx/importers.h"
#include "ops/casts.h"
#include "ops/einsum.h"

namespace offramp::onnx {
namespace {

const Value* gemm(Builder& b, Site& node) {
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const bool has_bias = node.optional_input(2) != nullptr && beta != 0;
  const bool is_scaled = alpha != 1 || (has_bias && beta != 1);
  const auto operand = [&](const Value* x) {
    return is_scaled ? ops::with_room_to_scale(b, x) : x;
  };
  const auto matrix = [&](std::size_t index, const std::string& transposed) {
    const Value* x = node.input(index);
    require(x->rank() == 2, "input {} must be a matrix, but is {}", index, x->type);
    return operand(node.flag(transposed) ? b.swap_axes(x, 0, 1) : x);
  };
  const auto scaled = [&](const Value* x, double factor) {
    if (factor == 1) return x;
    const Value* real = is_float(x->dtype()) ? x : b.cast(x, DType::Float64);
    return b.cast(b.mul(real, factor), x->dtype());
  };
  const Value* left = matrix(0, "transA");
  const Value* y = scaled(b.matmul(left, matrix(1, "transB")), alpha);
  if (has_bias) y = b.reshape(b.add(y, scaled(operand(node.input(2)), beta)), y->shape());
  return b.cast(y, node.input(0)->dtype());
}

}  // namespace

void add_linear(Importers& table) {
  table.add("Det",
            [](Builder& b, Site& node) { return b.call(ops::Determinant(), node.inputs()); });
  table.add("Einsum", [](Builder& b, Site& node) {
    return ops::einsum(b, node.get<std::string>("equation"), node.inputs());
  });
  table.add("Gemm", gemm);
  table.add("MatMul",
            [](Builder& b, Site& node) { return b.matmul(node.input(0), node.input(1)); });
}

}  // namespace offramp::onnx
