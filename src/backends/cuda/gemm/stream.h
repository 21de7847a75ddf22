#pragma once

#include "backends/cuda/codegen/emitter.h"
#include "backends/cuda/kernels/stream_layout.h"

// Kernels around the main loop of "product_stream.cuh".

namespace offramp::cuda {

/// For a group whose anchor is a product: of few rows, or of any number by packed weights. They
/// also do the work of the group's parts. None if the target or the operands do not allow it.
Offers stream_offers(const Group& group, const Workshop& workshop);

/// Makes an offer too costly to be tried for up to so many rows, if streaming those keeps the whole
/// GPU busy. A kernel is timed alone, which does not show how it overlaps with those around it.
void yield_few_rows(Offer& offer, std::int64_t rows, const Group& group, const Workshop& workshop);

/// The second operand of a group's anchor, whose last axis is the depth.
class StreamedWeights {
 public:
  explicit StreamedWeights(const Group& group);

  /// A layout that has only what the weights decide.
  StreamLayout format() const;

  /// The kernel's `Weights`.
  Expr addresses(Emitter& out) const;

  /// All that must stand before the kernel's entry point.
  std::string definitions(const StreamLayout& layout, bool fetches_early) const;

  const Value* codes() const { return operands_[0]; }

 private:
  const Value* weights_;
  Values operands_;  // Those of its `Unpack` if the group has that, and else itself.
};

}  // namespace offramp::cuda
