#pragma once

#include "backends/cuda/fuse/fusion.h"

namespace offramp::cuda {

/// The most rows whose norm each block of a product computes for itself.
inline constexpr std::int64_t kMostKeptRows = 8;

/// Joins a product's group with those that only prepare its operands, where some of its kernels can
/// do without them: first the unpacking of its weights, and then a norm of its rows. Takes groups
/// whose operands are yet to be listed.
std::vector<Group> join_preludes(std::vector<Group> groups, const Graph& graph,
                                 const Target& target);

/// Whether the group's first part computes the rows of its anchor.
bool has_prologue(const Group& group);

}  // namespace offramp::cuda
