#pragma once

#include "backends/cuda/routines/call.h"

// The method of each operator that has a routine. It refers to the node, which must outlive it.

namespace offramp::cuda::routines {

Method cumulative(const Node& node, const Target& target);
Method top_k(const Node& node, const Target& target);
Method scatter(const Node& node, const Target& target);
Method nonzero(const Node& node, const Target& target);
Method unique(const Node& node, const Target& target);
Method non_max_suppression(const Node& node, const Target& target);
Method read_sizes(const Node& node, const Target& target);
Method factorize(const Node& node, const Target& target);
Method fourier_transform(const Node& node, const Target& target);
Method draw_token(const Node& node, const Target& target);
Method roi_align(const Node& node, const Target& target);
Method roi_pool(const Node& node, const Target& target);
Method host_control_flow(const Node& node, const Target& target);
Method queued_control_flow(const Node& node, const Target& target);

}  // namespace offramp::cuda::routines
