#include "ops/linear.h"

#include "import/onnx/importers.h"
#include "ops/einsum.h"

namespace offramp::onnx {
namespace {

const Value* gemm(Builder& b, Site& node) {
  const auto matrix = [&](std::size_t index, const std::string& transposed) {
    const Value* x = node.input(index);
    require(x->rank() == 2, "input {} must be a matrix, but is {}", index, x->type);
    return node.flag(transposed) ? b.swap_axes(x, 0, 1) : x;
  };
  const auto scaled = [&](const Value* x, double factor) {
    if (factor == 1) return x;
    const Value* real = is_float(x->dtype()) ? x : b.cast(x, DType::Float64);
    return b.cast(b.mul(real, factor), x->dtype());
  };
  const Value* left = matrix(0, "transA");
  const Value* result = scaled(b.matmul(left, matrix(1, "transB")), node.real("alpha", 1));
  const double beta = node.real("beta", 1);
  const Value* bias = node.optional_input(2);
  if (bias == nullptr || beta == 0) return result;
  return b.reshape(b.add(result, scaled(bias, beta)), result->shape());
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
