#include "passes/packed_weights/reader.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "fold/constants.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/window.h"
#include "passes/patterns.h"

namespace offramp::passes {
namespace {

using ops::BinaryKind;

// These bound the work, and the depth of the recursion.
constexpr double kMostCodesInAnElement = 32;
constexpr int kMostSteps = 48;

bool holds_weights(const Value* x) {
  return is_computable_float(x) && x->dtype() != DType::Float64;
}

double count_of(const Value* x) {
  double count = 1;
  for (const Size& extent : x->shape()) count *= static_cast<double>(extent.constant());
  return count;
}

std::optional<Values> evaluate_any(Builder& b, const Node& node) {
  return reference::has_kernel(node.op) ? evaluate_constants(b, node)
                                        : node.op.decompose(b, node.inputs);
}

}  // namespace

bool holds_codes(const Value* x) {
  const DType dtype = x->dtype();
  return x->rank() > 0 && ((is_integer(dtype) && bit_width(dtype) <= 8) ||
                           dtype == DType::Float8E4M3 || dtype == DType::Float4E2M1);
}

Decodings::Decodings(const Graph& graph) : notes_(graph) {
  double largest = 0;
  for (const Value& value : graph.values()) {
    if (!value.constant) continue;
    notes_[&value].is_known = count_of(&value) > 0;
    largest = std::max(largest, count_of(&value));
  }
  for (const Node& node : graph.nodes()) {
    if (node.outputs.size() != 1 || !is_static(node.output()->shape()) ||
        !std::ranges::all_of(node.inputs, [&](const Value* x) { return is_known(x); }) ||
        !(can_evaluate(node) || node.op.as<ops::Dequantize>()) || node.op.as<ops::Pool>() ||
        node.op.facts().is_layer) {
      continue;
    }
    int steps = 0;
    for (const Value* x : node.inputs) steps = std::max(steps, notes_[x].steps + 1);
    const double count = count_of(node.output());
    if (steps > kMostSteps || count == 0 || count > largest * kMostCodesInAnElement) continue;
    notes_[node.output()] = {true, find_carrier(node), steps};
  }
}

const Value* Decodings::find_carrier(const Node& node) const {
  if (node.inputs.empty() || node.output()->rank() == 0) return nullptr;
  const Value* x = node.input(0);
  const Value* result = node.output();
  const bool is_wide = is_signed_integer(result->dtype()) && bit_width(result->dtype()) > 8;
  if (!holds_weights(result) && !is_wide) return nullptr;
  if (is_one_of<ops::Reshape, ops::Transpose>(node)) return is_decoded(x) ? x : nullptr;
  if (is_one_of<ops::Dequantize>(node)) return holds_codes(x) ? x : nullptr;
  if (is_one_of<ops::Cast>(node)) {
    const bool rounds = is_wide && is_float(x->dtype());
    return !rounds && (holds_codes(x) || is_decoded(x)) ? x : nullptr;
  }
  const bool commutes = is<ops::Binary>(node, BinaryKind::Add) ||
                        (is<ops::Binary>(node, BinaryKind::Mul) && !is_wide);
  if (!commutes && !is<ops::Binary>(node, BinaryKind::Sub)) return nullptr;
  for (const Value* operand : std::span(node.inputs).first(commutes ? 2 : 1)) {
    if (is_decoded(operand) && operand->shape() == result->shape()) return operand;
  }
  return nullptr;
}

EncodingReader::EncodingReader(const Decodings& decodings)
    : decodings_(decodings), b_(scratch_, evaluate_any) {}

const Value* EncodingReader::evaluated(const Value* known) {
  if (const auto found = evaluated_.find(known); found != evaluated_.end()) return found->second;
  if (known->constant) return evaluated_[known] = scratch_.add_constant(*known->constant);
  Values operands;
  for (const Value* x : known->producer->inputs) operands.push_back(evaluated(x));
  return evaluated_[known] = b_.apply(known->producer->op, operands).at(0);
}

Encoding EncodingReader::encoding_of(const Value* decoded) {
  if (holds_codes(decoded)) return of_codes(decoded, {});
  const Node& node = *decoded->producer;
  if (node.op.as<ops::Dequantize>()) return of_dequantize(node);
  const Value* carrier = decodings_.carrier_of(decoded);
  Encoding encoding = encoding_of(carrier);
  if (const auto* op = node.op.as<ops::Transpose>()) encoding.transpose(b_, op->order);
  if (node.op.as<ops::Reshape>()) encoding.reshape(b_, evaluate(decoded->shape()));
  if (const auto* op = node.op.as<ops::Binary>()) {
    const Value* other = evaluated(node.input(node.input(0) == carrier ? 1 : 0));
    const BlockTable table = BlockTable::stretching(b_, other, encoding.shape());
    if (op->kind == BinaryKind::Add) encoding.add(b_, table);
    if (op->kind == BinaryKind::Sub) encoding.subtract(b_, table);
    if (op->kind == BinaryKind::Mul) encoding.multiply(b_, table);
  }
  return encoding;
}

Encoding EncodingReader::of_codes(const Value* codes, const std::vector<double>& levels) {
  const auto* op = produced_by<ops::Transpose>(codes);
  if (op == nullptr) return {evaluated(codes), levels};
  Encoding encoding = of_codes(codes->producer->input(0), levels);
  encoding.transpose(b_, op->order);
  return encoding;
}

Encoding EncodingReader::of_dequantize(const Node& node) {
  const auto& op = *node.op.as<ops::Dequantize>();
  Encoding encoding = of_codes(node.input(0), op.levels);
  const Dims shape = encoding.shape();
  const auto table_of = [&](std::size_t operand) {
    const Value* x = evaluated(node.input(operand));
    if (node.input(1)->rank() == 0) return BlockTable::stretching(b_, x, shape);
    if (op.block_size == 0) {
      return BlockTable::stretching(b_, b_.along_axis(x, op.axis, std::ssize(shape)), shape);
    }
    BlockTable table = {b_.cast(x, DType::Float32), Dims(shape.size(), 1)};
    table.box[op.axis] = op.block_size;
    return table;
  };
  if (node.inputs.size() == 3) encoding.subtract(b_, table_of(2));
  // After a scale of 1, a zero point may still follow.
  if (number_in(node.input(1)) != 1) encoding.multiply(b_, table_of(1));
  return encoding;
}

}  // namespace offramp::passes
