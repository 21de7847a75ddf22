#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "ir/graph.h"
#include "offramp/options.h"

// A pass that finds nothing to do builds nothing, and returns `graph.share()`.

namespace offramp::passes {

/// Gives input sizes that must be equal one symbol, and those that can have one value that value.
Graph unify_sizes(const Graph& graph);

/// Evaluates shape arithmetic and whatever depends on constants alone.
Graph fold(const Graph& graph);

/// Drops operations with a neutral number, and casts that come back to where they began.
Graph simplify_arithmetic(const Graph& graph);

/// Merges chains of reshapes and of transposes, cancels pairs of them around arithmetic, and drops
/// moves that change nothing.
Graph simplify_movement(const Graph& graph);

/// Brings nodes of more than 8 axes down to that many, where merging axes can.
Graph fold_high_ranks(const Graph& graph);
bool has_high_rank(const Node& node);

/// Computes in `narrow` what was computed in `wide`. Inputs and outputs keep their types.
Graph truncate(const Graph& graph, DType wide, DType narrow);

// The passes that take `options` merge no node that those select into one that they do not.

/// Makes a `Linear` of each product by transposed weights, before folding would copy them.
Graph find_linear_layers(const Graph& graph, const Options& options);

/// Gives constants with the same contents the same memory: in nested graphs too, and in all
/// other graphs of this process that have been through here.
Graph share_constants(Graph graph, const Options& options);

/// Finds the layer and RMS norms that a model spells out, as exports to older opsets do. As one
/// operator they take their statistics in float32, where the squares of float16 cannot overflow.
/// It expects common subexpressions to have been merged.
Graph recognize_norms(const Graph& graph, const Options& options);

/// Gives a norm the constant scale and bias that follow it, and the casts around it.
Graph absorb_into_norms(const Graph& graph, const Options& options);

/// Finds both forms of GELU, however their products and sums are arranged.
Graph recognize_gelu(const Graph& graph, const Options& options);

/// Finds softmax(query * key) * value, with its scales, cap and masks.
Graph recognize_attention(const Graph& graph, const Options& options);

/// Moves into the operator what it can do by itself: scales, repeated heads, and causal masks.
Graph simplify_attention(const Graph& graph, const Options& options);

/// Gives attention the range of keys that its masks leave to each query, in their place if they do
/// nothing else. It expects the layers' equal masks to have been merged.
Graph find_key_ranges(const Graph& graph, const Options& options);

/// Makes one product of those that multiply one value by different weights, with their biases.
Graph merge_products(const Graph& graph, const Options& options);

/// Splits a tensor that holds queries, keys and values into heads once, and slices it afterwards.
/// TensorRT then moves all three in one kernel, and adds their bias in the product's.
Graph split_heads_together(const Graph& graph);

Graph fold_batch_norm(const Graph& graph, const Options& options);
Graph remove_common_subexpressions(const Graph& graph);
Graph remove_dead_code(const Graph& graph);

using Choice = std::function<bool(const Node& composite, const Symbols& symbols)>;

/// Replaces the composites that `wanted` picks by their parts, again and again.
Graph decompose(const Graph& graph, const Choice& wanted, const Options& options = {});

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&, const Options&);

  /// If it is given, the pass is skipped unless it holds for some node.
  bool (*concerns)(const Node&) = nullptr;
};

/// What `optimize` runs, in order.
std::span<const Pass> pass_list();

/// Is shown the graph after each pass, even one that had nothing to do.
using Observer = std::function<void(std::string_view pass, const Graph&)>;

/// Runs the list, and then the truncations that the options ask for. Dead code is removed and the
/// graph verified after each pass that has built a new one.
Graph optimize(Graph graph, const Options& options = {}, const Observer& observe = nullptr);

}  // namespace offramp::passes
