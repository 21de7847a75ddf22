#pragma once

#include <unordered_map>

#include "ops/builder.h"

namespace offramp::generation {

/// A value of the graph for one token, in a graph for many.
struct Batched {
  const Value* value = nullptr;

  /// If not, all tokens share it. If so, it has a first axis more, with a row for each token.
  bool has_rows = false;
};

/// Computes the values of a graph for one token for many at once, each at its own position. So no
/// token can affect another. It adds only the nodes that what it is asked for needs.
///
/// An extent that grows with the position is padded to what it is at `most_keys`. What lies in the
/// padding is undefined, and a node that would let it out is refused.
class Batcher {
 public:
  /// Is asked for each value before it is computed.
  using Supply = std::function<std::optional<Batched>(const Value*)>;

  struct Tokens {
    Size count = 1;
    const Value* positions = nullptr;  ///< Int64 [count]. Null if nothing depends on them.
    Size most_keys = 0;
  };

  /// `one` may gain nodes.
  Batcher(Graph& one, Graph& many, Tokens tokens, Supply supply);

  Batched of(const Value* x);

  /// Nothing unless it has been asked for, or was needed by something that was.
  std::optional<Batched> known(const Value* x) const;

  /// With a first axis of rows, or of 1 if it is shared.
  const Value* stretching(const Value* x);

  /// With a first axis of rows.
  const Value* whole(const Value* x);

 private:
  void add(const Node& node);
  Op padded(const Op& op) const;
  const Value* for_each_row(const Size& size);

  Builder one_;
  Builder many_;
  Tokens tokens_;
  Supply supply_;
  std::unordered_map<const Value*, Batched> known_;
};

}  // namespace offramp::generation
