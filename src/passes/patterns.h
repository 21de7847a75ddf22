#pragma once

#include <functional>
#include <optional>

#include "ir/tables.h"
#include "offramp/options.h"
#include "passes/rewrite.h"

// What the passes that look for patterns share.

namespace offramp::passes {

/// How often values of the graph being built are read, as far as the old graph tells.
class Readers {
 public:
  explicit Readers(const Graph& old);

  /// To be called for every node of a rewrite.
  void note(const Node& node, const Node& original);

  std::size_t count(const Value* x) const;
  bool is_shared(const Value* x) const { return count(x) > 1; }

 private:
  ValueTable<std::size_t> old_;
  ValueTable<std::size_t> copies_;
};

/// Returns what stands for the one result of a node, or null to keep it.
using Matcher = std::function<const Value*(Builder&, const Node&, const Readers&)>;

/// Rewrites with a builder that folds constants, so that new weights keep their origins. A match
/// is passed over if it would lose a node that `options` select.
Graph replace_matches(const Graph& graph, const Matcher& matcher, const Options& options = {});

bool is_computable_float(const Value* x);

/// Whether every value of `narrow` is one of `wide`.
bool holds_all_of(DType wide, DType narrow);

/// Looks through casts between floats of 16 bits or more, or only through those that lose nothing.
const Value* before_casts(const Value* x);
const Value* before_widening(const Value* x);

/// The node that made `x`, casts aside, if it is that kind of T.
template <class T, class Kind>
const Node* made_by(const Value* x, Kind kind) {
  x = before_casts(x);
  const T* op = produced_by<T>(x);
  return op != nullptr && op->kind == kind ? x->producer : nullptr;
}

/// Whether the node is that kind of T.
template <class T, class Kind>
bool is(const Node& node, Kind kind) {
  const T* op = node.op.as<T>();
  return op != nullptr && op->kind == kind;
}

template <class... Ops>
bool is_one_of(const Op& op) {
  return (op.as<Ops>() || ...);
}

template <class... Ops>
bool is_one_of(const Node& node) {
  return is_one_of<Ops...>(node.op);
}

/// The operands whose role is `Data`.
Values data_operands(const Node& node);

/// Whether it is a view that leaves out no element.
bool shows_all(const Op& op);

/// The value of a constant with one element.
std::optional<double> number(const Value* x);

struct Scaled {
  const Value* operand = nullptr;
  double factor = 1;
};

/// For a float that is multiplied or divided by a number.
std::optional<Scaled> as_scaled(const Value* x);

/// Whether attention can take it: kernels want a positive scale, and one that float16 holds well.
inline bool is_usable_scale(double scale) { return scale >= 0x1p-14 && scale <= 0x1p14; }

/// Whether all but the last `count` extents are 1.
bool varies_only_in_last(const Value* x, std::int64_t count);

/// Whether two shapes have the same last `count` extents.
bool end_alike(const Shape& one, const Shape& other, std::int64_t count);

/// Whether `x` comes from a reshape that leaves the last two axes alone.
bool keeps_matrices(const Value* x);

/// Whether the node multiplies by one constant matrix.
bool is_product_by_weight(const Node& node);

/// Undoes the broadcasts of an operand that stretches by itself.
const Value* before_broadcasts(const Value* x);

}  // namespace offramp::passes
