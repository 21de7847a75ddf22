#pragma once

#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// For a group whose anchor is a `RoutedProduct`. Its time depends on the choices of experts, so
/// the variants are picked by their costs alone.
Offers grouped_offers(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda
