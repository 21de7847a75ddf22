#include "precision/packing/pack.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/verify.h"
#include "ops/linear.h"
#include "ops/quantization.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "precision/packing/balance.h"
#include "tensor/elements.h"

namespace offramp::precision {
namespace {

/// Factors for some neighbouring channels.
struct Scaling {
  std::int64_t first_channel = 0;
  std::span<const float> factors;
};

/// `tensor` is [any, channels, run].
Tensor scaled(const Tensor& tensor, std::int64_t channels, std::int64_t run,
              std::span<const Scaling> scalings, DType dtype) {
  if (scalings.empty()) return converted(tensor, dtype);
  std::vector<float> numbers = elements<float>(tensor);
  for (std::int64_t start = 0; start < std::ssize(numbers); start += channels * run) {
    for (const auto& [first_channel, factors] : scalings) {
      float* next = &numbers[start + first_channel * run];
      for (const float factor : factors) {
        next = std::transform(next, next + run, next, [&](float x) { return x * factor; });
      }
    }
  }
  return make_tensor(dtype, tensor.shape(), numbers);
}

const Value* dequantized(Builder& b, const Packed& packed, std::span<const Scaling> scalings,
                         DType dtype) {
  const Dims& shape = packed.codes.shape();
  const std::int64_t blocks = packed.scales.shape().back();
  Tensor scales = scaled(packed.scales, shape.end()[-2], blocks, scalings, dtype);
  ops::Dequantize op = {std::ssize(shape) - 1, shape.back() / blocks};
  if (shape.size() == 2 && bit_width(packed.codes.dtype()) == 8) {
    op = {};
    scales = scales.reshaped({shape[0]});
  }
  Values parts = {b.constant(packed.codes), b.constant(scales)};
  if (packed.zero_points) parts.push_back(b.constant(*packed.zero_points));
  return b.call(op, parts);
}

class Packer {
 public:
  Packer(const Graph& graph, const Packings& packings, const LayerKeys& chosen)
      : dequantizes_tables_(packings.dequantizes_tables) {
    if (!chosen.empty()) tables_ = packings.tables;
    const std::vector<Layer> layers = find_layers(graph);
    for (const Layer& layer : layers) {
      const Value* weights = passes::before_casts(layer.node->input(1));
      if (chosen.contains(layer.key)) {
        layers_[layer.node] = &packings.by_layer.at(layer.key);
      } else if (weights->constant) {
        tables_.erase(weights->constant->tensor.data());
      }
    }
    const Absorbers absorbers(graph);
    for (const Layer& layer : layers) {
      if (!layers_.contains(layer.node) || layers_.at(layer.node)->factors.empty()) continue;
      const std::vector<Absorber> found = absorbers.of(*layer.node);
      const auto can_change = [&](const Absorber& absorber) {
        return !is_product(*absorber.node) || layers_.contains(absorber.node);
      };
      if (found.empty() || !std::ranges::all_of(found, can_change)) continue;
      balanced_.insert(layer.node);
      for (const auto& [node, operand, first_channel] : found) {
        scalings_[{node, operand}].push_back({first_channel, layers_.at(layer.node)->factors});
      }
    }
  }

  std::optional<Values> operator()(Builder& b, const Node& node, const Node& original) {
    if (layers_.contains(&original)) return Values{multiply(b, node, original)};
    if (const Value* table = table_of(node);
        table && tables_.contains(table->constant->tensor.data())) {
      return Values{look_up(b, node, tables_.at(table->constant->tensor.data()))};
    }
    Values inputs = node.inputs;
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const auto found = scalings_.find({&original, index});
      if (found == scalings_.end()) continue;
      const Tensor& numbers = inputs[index]->constant.value().tensor;
      inputs[index] =
          b.constant(scaled(numbers, numbers.shape().back(), 1, found->second, numbers.dtype()));
    }
    return inputs == node.inputs ? std::nullopt : std::optional(b.apply(node.op, inputs));
  }

 private:
  const Value* multiply(Builder& b, const Node& node, const Node& original) {
    const Packed& packed = *layers_.at(&original);
    Values inputs = node.inputs;
    const DType dtype = inputs[0]->dtype();
    if (!packed.factors.empty() && !balanced_.contains(&original)) {
      const Tensor factors = make_tensor(dtype, {std::ssize(packed.factors)}, packed.factors);
      inputs[0] = b.mul(inputs[0], b.constant(factors));
    }
    inputs[1] = dequantized(b, packed, scalings_[{&original, 1}], dtype);
    return b.apply(node.op.as<ops::MatMul>() ? make_op(ops::Linear()) : node.op, inputs).at(0);
  }

  const Value* look_up(Builder& b, const Node& node, const Packed& table) const {
    const auto rows_of = [&](const Value* x) { return b.apply(node.op, {x, node.input(1)}).at(0); };
    const DType dtype = node.input(0)->dtype();
    if (dequantizes_tables_) return rows_of(dequantized(b, table, {}, dtype));
    const Value* codes = b.cast(rows_of(b.constant(table.codes)), dtype);
    return b.mul(codes, rows_of(b.constant(converted(table.scales, dtype))));
  }

  bool dequantizes_tables_;
  std::map<const void*, Packed> tables_;
  std::unordered_map<const Node*, const Packed*> layers_;
  std::unordered_set<const Node*> balanced_;
  std::map<std::pair<const Node*, std::size_t>, std::vector<Scaling>> scalings_;
};

}  // namespace

Graph pack(const Packings& packings, const Graph& graph, const LayerKeys& chosen) {
  Graph result =
      passes::remove_dead_code(rewrite_outermost(graph, Packer(graph, packings, chosen)));
  // What stays in floats is narrowed only now.
  result = passes::remove_dead_code(passes::fold(result));
  verify(result);
  return result;
}

}  // namespace offramp::precision
