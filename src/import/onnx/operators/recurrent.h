#pragma once

#include "import/onnx/site.h"
#include "ops/recurrent.h"

namespace offramp::onnx {

/// What a recurrent node multiplies by, where its own operands are not that.
struct RecurrentProducts {
  const Value* input_weights = nullptr;
  const Value* hidden_weights = nullptr;
  ops::Activation rounding = nullptr;  ///< As `ops::RecurrentLayer` has it.
};

Values lstm_with(Builder& b, Site& node, const RecurrentProducts& products);

}  // namespace offramp::onnx
