#include <algorithm>
#include <map>

#include "backends/reference/reference.h"
#include "ir/lent.h"
#include "ir/tables.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/quantized_layers.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace offramp::passes {
namespace {

bool swaps_last_two(const ops::Transpose& op) {
  const auto rank = std::ssize(op.order);
  return op.order.end()[-2] == rank - 1 && op.order.back() == rank - 2;
}

bool is_transpose_of(const Tensor& one, const Tensor& other) {
  const std::int64_t rows = one.shape()[0];
  const std::int64_t columns = one.shape()[1];
  if (other.dtype() != one.dtype() || other.shape() != Dims{columns, rows}) return false;
  const std::int64_t width = bit_width(one.dtype()) / 8;
  const auto element = [&](const Tensor& tensor, std::int64_t index) {
    return std::string_view(tensor.data<char>() + index * width, width);
  };
  // In bands, so that both are read along their rows.
  constexpr std::int64_t kBand = 32;
  for (std::int64_t first = 0; first < rows; first += kBand) {
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = first; row < std::min(first + kBand, rows); ++row) {
        if (element(one, row * columns + column) != element(other, column * rows + row))
          return false;
      }
    }
  }
  return true;
}

/// Where the input is quantized too, back ends look for a `MatMul`.
bool packs_only_weights(const Node& product) {
  const std::optional<ops::PackedWeights> weights = ops::find_packed_weights(product);
  return weights && !weights->is_transposed && !ops::find_dequantized(product.input(0));
}

class Finder {
 public:
  explicit Finder(const Options& options) : compares_weights_(!options.refittable) {}

  std::optional<Values> operator()(Builder& b, const Node& node, const Node& /*original*/) {
    const Value* weights = node.op.as<ops::MatMul>() ? transposed_weights(b, node) : nullptr;
    if (weights != nullptr) return b.apply(ops::Linear(), {node.input(0), weights});
    if (node.op.as<ops::Gather>() && node.input(0)->constant && node.input(0)->rank() == 2) {
      tables_.try_emplace(node.input(0)->constant->tensor.shape(), node.input(0));
    }
    const auto is_known = [&](const Value* x) { return will_fold(x); };
    if (node.inputs.empty() || !node.bodies.empty() || !reference::has_kernel(node.op) ||
        !std::ranges::all_of(node.inputs, is_known)) {
      return std::nullopt;
    }
    Values results = b.graph().add_node(node).outputs;
    for (const Value* result : results) is_foldable_[result] = true;
    return results;
  }

 private:
  bool will_fold(const Value* x) const { return x->constant || is_foldable_[x]; }

  const Value* transposed_weights(Builder& b, const Node& product) const {
    const Value* matrix = product.input(1);
    if (!varies_only_in_last(matrix, 2) || !is_computable_float(matrix)) return nullptr;
    const bool is_fixed = will_fold(matrix) || packs_only_weights(product);
    while (keeps_matrices(matrix)) matrix = matrix->producer->input(0);
    const auto* transpose = produced_by<ops::Transpose>(matrix);
    if (transpose != nullptr && swaps_last_two(*transpose)) {
      const Value* stored = matrix->producer->input(0);
      if (!is_fixed && !is_lent(stored)) return nullptr;
      return b.reshape(stored, {matrix->shape().back(), matrix->shape().end()[-2]});
    }

    // An exporter that folds constants stores a tied table again, transposed.
    if (!matrix->constant || matrix->rank() != 2 || !compares_weights_) return nullptr;
    const Tensor& stored = matrix->constant->tensor;
    const auto table = tables_.find({stored.shape()[1], stored.shape()[0]});
    const bool is_tied =
        table != tables_.end() && is_transpose_of(stored, table->second->constant->tensor);
    return is_tied ? table->second : nullptr;
  }

  bool compares_weights_;
  ValueTable<bool> is_foldable_;
  std::map<Dims, const Value*> tables_;  // The first of each shape.
};

}  // namespace

Graph find_linear_layers(const Graph& graph, const Options& options) {
  return rewrite(graph, Rewrite{[&](const Graph&) { return Finder(options); }});
}

}  // namespace offramp::passes
