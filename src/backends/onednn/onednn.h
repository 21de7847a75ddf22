#pragma once

#include <memory>

#include "backends/backend.h"

namespace offramp::onednn {

inline constexpr std::string_view kName = "onednn";

/// The float nodes of ordinary networks, on the CPU. It lives in a library of its own, so that
/// Offramp loads without oneDNN. Throws Unavailable.
std::shared_ptr<const Backend> backend();

}  // namespace offramp::onednn

/// That library's entry point. The caller owns the result.
extern "C" offramp::Backend* offramp_create_onednn_backend();
