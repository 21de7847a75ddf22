#pragma once

#include <memory>
#include <vector>

#include "backends/backend.h"

namespace offramp::reference {

inline constexpr std::string_view kName = "reference";

/// Plain loops on the CPU for every primitive: the oracle for the other back ends, and the last
/// resort.
std::shared_ptr<const Backend> backend();

bool has_kernel(const Op& op);

/// Applies an operator that uses no symbols to host tensors.
std::vector<Tensor> evaluate(const Op& op, const std::vector<Tensor>& inputs);

}  // namespace offramp::reference
