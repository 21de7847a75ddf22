#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/tables.h"
#include "precision/packing/matrix.h"

// As in AWQ, the weights of a channel with large inputs grow before they are rounded, and its
// inputs shrink to match. That costs nothing where a constant before the layer can take the factor.

namespace offramp::precision {

/// What to multiply each channel of the input by.
std::vector<float> choose_balance(const Matrix& weights, std::span<const float> importance);

/// A constant along a node's last axis, or the weights of a product, which have a row for each.
struct Absorber {
  const Node* node = nullptr;
  std::size_t operand = 0;
  std::int64_t first_channel = 0;
};

class Absorbers {
 public:
  explicit Absorbers(const Graph& graph);

  /// What to multiply by some positive factors, for the layer's input and nothing else to be so
  /// multiplied. Empty if there is nothing.
  std::vector<Absorber> of(const Node& layer) const;

 private:
  bool find(const Node& reader, const Value* x, std::int64_t first,
            std::vector<Absorber>& found) const;
  bool is_read_only_by(const Node& reader, const Value* x) const;

  ValueTable<std::vector<const Node*>> readers_;  // Null for an output.
};

}  // namespace offramp::precision
