#include "import/onnx/operators/microsoft.h"
#include "import/onnx/operators/quantization.h"
#include "import/onnx/operators/recurrent.h"
#include "ops/quantization.h"

namespace offramp::onnx {
namespace {

/// [directions, inputs, gates], with a scale for each direction or also for each gate, to ONNX's.
const Value* lstm_weights(Builder& b, Site& node, std::size_t operand, std::size_t scale_operand) {
  const Value* codes = node.input(operand);
  require(codes->rank() == 3 && codes->shape()[1].is_constant() && codes->shape()[1] != 0,
          "input {} must be [directions, inputs, gates], but is {}", operand, codes->type);
  const Shape& shape = codes->shape();
  const auto for_rows = [&](const Value* x) {
    require(x->rank() == 1 || x->rank() == 2, "{} does not fit the weights", x->type);
    return b.broadcast(b.unsqueeze(x, axes_between(x->rank(), 3)), {shape[0], shape[2], 1});
  };
  return b.call(ops::Dequantize{2, shape[1].constant()},
                {b.swap_axes(codes, 1, 2), for_rows(node.input(scale_operand)),
                 for_rows(node.input(scale_operand + 1))});
}

/// All of the input has one scale, and so has each hidden state.
Values dynamic_quantize_lstm(Builder& b, Site& node) {
  const auto rounding = [](Builder& inner, const Value* x) {
    const Values parts = dynamically_quantized(inner, x);
    return dequantized(inner, parts[0], parts[1], parts[2]);
  };
  return lstm_with(b, node, {lstm_weights(b, node, 1, 8), lstm_weights(b, node, 2, 10), rounding});
}

}  // namespace

void add_microsoft_recurrent(Importers& table) {
  table.add("com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm);
}

}  // namespace offramp::onnx
