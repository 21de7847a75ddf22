#pragma once

#include "backends/cuda/fuse/fusion.h"

namespace offramp::cuda {

/// Where weights are inputs, each call must prepare them: a norm's factors, or filters in another
/// order. A launch takes longer than most of that, so those of one type share a kernel, which runs
/// when the first of them would. Takes groups whose operands are yet to be listed.
std::vector<Group> merge_siblings(std::vector<Group> groups);

}  // namespace offramp::cuda
