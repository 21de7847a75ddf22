#pragma once

#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// Whether the node is an `ops::Attention` or an `ops::PagedAttention` that stays whole on the
/// target.
bool has_attention_kernel(const Node& node, const Target& target);

/// `FusedAttention`'s field for an `ops::Attention`. Nothing if the kernel could never skip a key.
std::optional<float> skipping_limit(const Node& node);

/// For a group whose anchor is a `FusedAttention`.
Offers attention_offers(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda
