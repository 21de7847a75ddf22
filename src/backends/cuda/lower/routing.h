#pragma once

#include <algorithm>

#include "backends/cuda/lower/operators.h"
#include "backends/cuda/lower/quantized.h"

// What a mixture of experts is lowered to. A *pair* is a token and an expert that it has chosen.

namespace offramp::cuda {

/// The `k` largest of each short row of floats, or of its softmax: their values, their places, and
/// their shares of their sum.
struct TopOfRow {
  static constexpr std::string_view name = "top_of_row";
  std::int64_t k = 1;
  bool takes_softmax = false;
  DType to = DType::Float32;
  OFFRAMP_FIELDS(k, takes_softmax, to);

  Types infer(Operands& in) const {
    Shape shape = in[0].shape;
    shape.back() = k;
    return {{to, shape}, {DType::Int64, shape}, {to, shape}};
  }
};

/// So few seldom share an expert, and are not sorted.
inline std::int64_t most_unsorted_pairs(std::int64_t experts) {
  return std::min<std::int64_t>(experts / 4, 16);
}

/// (choice) to the numbers of the pairs in the order of their experts, and the tables of
/// "routes_layout.h". Both are empty at sizes with too few pairs to be worth sorting.
struct SortedPairs {
  static constexpr std::string_view name = "sorted_pairs";
  std::int64_t experts = 1;
  Size pairs;
  Size table_length;
  OFFRAMP_FIELDS(experts, pairs, table_length);

  Types infer(Operands& in) const;
};

/// (input [tokens, chosen or 1, depth], weights [experts * columns, depth], choice, and the results
/// of its `SortedPairs`) to [tokens, chosen, columns].
///
/// For the copy engine of sm90, which cannot gather, a last operand may have the input's rows in
/// the order of the sorted pairs.
struct RoutedProduct : Shaped {
  static constexpr std::string_view name = "routed_product";
  std::int64_t experts = 1;
  bool lies_by_depth = false;  ///< If so, the weights are [experts, depth, columns].
  OFFRAMP_FIELDS(shape, experts, lies_by_depth);

  /// Up to so many, the last operand is empty. The kernel that gathers rows itself is as fast then,
  /// if it can read the weights.
  std::int64_t most_uncopied_pairs() const {
    return lies_by_depth ? most_unsorted_pairs(experts) : 16 * experts;
  }

  static constexpr std::size_t kInput = 0, kWeights = 1, kChoice = 2, kOrder = 3, kTables = 4,
                               kSortedInput = 5;
};

/// How many tiles of that height the sorted pairs can come to.
Size most_tiles(const Size& pairs, std::int64_t experts, std::int64_t rows);

/// Whether the node is a `RoutedLinear` that becomes a `RoutedProduct`.
bool has_routed_kernel(const Node& node);

/// The results of a node that a `TopOfRow` can compute.
std::optional<Values> expand_top_of_row(Builder& b, const Node& original, const Copies& copy_of);

}  // namespace offramp::cuda
