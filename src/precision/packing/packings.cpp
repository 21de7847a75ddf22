#include "precision/packing/packings.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/sorting.h"
#include "partition/forced.h"
#include "passes/patterns.h"
#include "precision/packing/balance.h"
#include "precision/policy.h"
#include "precision/roles.h"
#include "support/progress.h"
#include "tensor/minifloat.h"

namespace offramp::precision {
namespace {

Matrix matrix_of(const Layer& layer) {
  return {layer.weights(), layer.node->op.as<ops::MatMul>() != nullptr};
}

/// The scales of float32 weights are float16.
bool fits_its_scales(const Tensor& weights) {
  if (weights.dtype() != DType::Float32) return true;
  const double largest = largest_magnitude(weights);
  return largest == 0 || (largest >= 0x1p-14 && largest <= largest_float(DType::Float16));
}

/// Those of `ends`, and what they are computed from with no product between.
ValueSet leading_to(const Graph& graph, ValueSet ends) {
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const auto leads_there = [&](const Value* x) { return ends.contains(x); };
    if (is_product(node) || std::ranges::none_of(node.outputs, leads_there)) continue;
    ends.insert(node.inputs.begin(), node.inputs.end());
  }
  return ends;
}

class Planner {
 public:
  Planner(const Graph& graph, const Options& options, const Calibration& seen,
          const Workbench& workbench)
      : mode_(find_mode(options.precision)), seen_(seen), workbench_(workbench), absorbers_(graph) {
    ValueSet multiplied;
    ValueSet ranked;
    for (const Node& node : graph.nodes()) {
      if (is_product(node)) multiplied.insert(node.inputs.begin(), node.inputs.end());
      if (node.op.as<ops::TopK>()) ranked.insert(node.input(0));
      if (table_of(node) && check_not_floating(node, options) && check_not_pinned(node, options)) {
        tables_.push_back(table_of(node));
      }
      for (const Value* input : node.inputs) {
        if (input->constant) ++uses_[input->constant->tensor.data()];
      }
    }
    before_products_ = leading_to(graph, std::move(multiplied));
    before_rankings_ = leading_to(graph, std::move(ranked));
  }

  /// Such as the router of a mixture of experts, which is small, and whose errors pick others.
  Support check_steady(const Layer& layer) const {
    const Value* result = layer.node->output();
    return before_rankings_.contains(result) && before_products_.contains(result)
               ? declined("its results are ranked, to choose what later layers compute")
               : accepted();
  }

  std::optional<Packed> pack(const Layer& layer) {
    const Matrix matrix = matrix_of(layer);
    const Format format = format_for(layer, matrix);
    const auto seen = seen_.moments.find(layer.key);
    if (seen == seen_.moments.end() || format.codes == DType::Int8 ||
        uses_.at(matrix.stored.data()) > 1) {
      return plainly(matrix, format);
    }
    const std::vector<float> importance = seen->second.importance();
    const bool balances =
        bit_width(format.codes) == 4 && !importance.empty() && !absorbers_.of(*layer.node).empty();
    return pack_blocks(matrix, format, seen->second,
                       balances ? choose_balance(matrix, importance) : std::vector<float>());
  }

  /// Those of embeddings, which have many rows as wide as some layer's input.
  std::map<const void*, Packed> pack_tables(std::span<const Layer> layers) {
    constexpr std::int64_t kLeastRowsForAChannel = 4;
    std::map<const void*, Packed> packed;
    for (const Value* table : tables_) {
      const Matrix matrix = {table->constant.value().tensor};
      const auto shows_embeddings = [&](const Layer& layer) {
        return is_tied(matrix_of(layer), table) ||
               (!workbench_.is_for_tensorrt && matrix_of(layer).depth() == matrix.depth() &&
                matrix.rows() >= kLeastRowsForAChannel * matrix.depth());
      };
      if (std::ranges::none_of(layers, shows_embeddings) || !fits_its_scales(matrix.stored))
        continue;
      if (const auto rows = plainly(matrix, by_row(matrix, DType::Int8))) {
        packed.emplace(matrix.stored.data(), *rows);
      }
    }
    return packed;
  }

 private:
  static bool is_tied(const Matrix& weights, const Value* table) {
    const Tensor& stored = table->constant.value().tensor;
    return weights.stored.data() == stored.data() && !weights.is_transposed &&
           weights.shape() == stored.shape();
  }

  Format by_row(const Matrix& matrix, DType codes) const {
    const DType own = matrix.stored.dtype();
    return {codes, matrix.depth(), own == DType::Float32 ? mode_.floats : own};
  }

  Format format_for(const Layer& layer, const Matrix& matrix) const {
    // No later layer averages out the errors in the scores of a vocabulary.
    const auto is_vocabulary = [&](const Value* table) {
      return is_tied(matrix, table) || (table->shape()[0] == matrix.rows() &&
                                        !before_products_.contains(layer.node->output()));
    };
    if (std::ranges::any_of(tables_, is_vocabulary)) return by_row(matrix, DType::Int8);
    Format format = by_row(matrix, mode_.codes.value());
    if (mode_.block_size == 0) return format;
    constexpr std::int64_t kSmallestBlock = 16;
    format.block_size = std::gcd(mode_.block_size, matrix.depth());
    if (format.block_size < kSmallestBlock) return by_row(matrix, DType::Int8);
    if (format.codes == DType::Int4 && !workbench_.is_for_tensorrt) format.codes = DType::UInt4;
    return format;
  }

  /// With no regard to any input, and once for all that read the same weights.
  std::optional<Packed> plainly(const Matrix& matrix, const Format& format) {
    const auto [entry, is_new] = plain_.try_emplace(
        {matrix.stored.data(), matrix.shape(), matrix.is_transposed, format.codes});
    if (is_new) entry->second = pack_blocks(matrix, format, {}, {});
    return entry->second;
  }

  const Mode& mode_;
  const Calibration& seen_;
  const Workbench& workbench_;
  const Absorbers absorbers_;
  Values tables_;
  ValueSet before_products_;
  ValueSet before_rankings_;
  std::map<const void*, int> uses_;
  std::map<std::tuple<const void*, Dims, bool, DType>, std::optional<Packed>> plain_;
};

}  // namespace

const Value* table_of(const Node& node) {
  const auto* gather = node.op.as<ops::Gather>();
  if (gather == nullptr || gather->axis != 0) return nullptr;
  const Value* table = passes::before_casts(node.input(0));
  const bool is_matrix = table->constant && table->rank() == 2 && product(table->shape()) != 0;
  return is_matrix && passes::is_computable_float(table) && table->dtype() != DType::Float64
             ? table
             : nullptr;
}

Packings make_packings(const Graph& graph, const Options& options, const Calibration& seen,
                       const Workbench& workbench, Refusals& refusals) {
  const Progress progress("quantizing the weights");
  Planner planner(graph, options, seen, workbench);
  std::vector<Layer> layers = quantizable_layers(graph, options, refusals);
  keep_if(layers, refusals, [&](const Layer& layer) { return planner.check_steady(layer); });
  keep_if(layers, refusals, [](const Layer& layer) {
    return fits_its_scales(layer.weights()) ? accepted()
                                            : declined("its weights are beyond float16");
  });
  Packings packings = {{}, planner.pack_tables(layers), workbench.is_for_tensorrt};
  for (const Layer& layer : layers) {
    if (std::optional<Packed> packed = planner.pack(layer)) {
      packings.by_layer.emplace(layer.key, std::move(*packed));
    } else {
      refusals[layer.key] = kNotFinite;
    }
  }
  return packings;
}

}  // namespace offramp::precision
