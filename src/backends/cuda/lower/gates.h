#pragma once

#include "backends/cuda/lower/quantized.h"
#include "ir/tables.h"

namespace offramp::cuda {

/// The products by constant weights whose halves meet again, element by element, as a gate and what
/// it gates do. Their columns are made to alternate, so that any kernel has both sums in one
/// thread.
class Gates {
 public:
  Gates(const Graph& region, const Target& target);

  /// Half the columns of a layer whose weights must be interleaved, and else 0.
  std::int64_t half_of(const Node& layer) const { return halves_[&layer]; }

  /// Restates the slice of such a half. Null for any other node.
  const Value* expand(Builder& b, const Node& slice, const Copies& copy_of) const;

 private:
  struct Half {
    const Value* product = nullptr;
    const Value* bias = nullptr;
    std::int64_t which = 0;
  };

  NodeTable<std::int64_t> halves_;
  NodeTable<Half> slices_;
};

/// Along `axis`, makes each run of `half` entries alternate with the next. With 0 it gives `x`.
const Value* interleaved(Builder& b, const Value* x, std::int64_t axis, std::int64_t half);

}  // namespace offramp::cuda
