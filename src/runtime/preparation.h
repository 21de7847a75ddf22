#pragma once

#include <optional>
#include <vector>

#include "runtime/plan_runner.h"

// What an executor does before its first call, so that neither that nor a larger one stalls.

namespace offramp {

/// Reserves for the largest sizes that the graph's ranges state. If that would take more than a
/// modest share of the GPU's free memory, it reserves for smaller ones.
void reserve_for_stated_sizes(PlanRunner& runner, const Graph& graph, Gpu& gpu);

/// The smallest sizes, for calls whose inputs are all zeros. Nothing if such a call could run the
/// user's code, never end, or cost more than it saves.
std::optional<Bindings> harmless_sizes(const Plan& plan, const Gpu& gpu);

/// In the order of the Signature's inputs.
std::vector<Tensor> zero_inputs(const Plan& plan, const Bindings& sizes, Device device,
                                WorkQueue& queue);

}  // namespace offramp
