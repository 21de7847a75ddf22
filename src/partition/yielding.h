#pragma once

#include <memory>
#include <string>

#include "backends/backend.h"

namespace offramp {

/// `backend`, except that it declines with `reason` whatever `rival` takes, whole or in parts. In a
/// line-up this puts the rival first, while reasons and forced fallbacks keep to the user's order.
std::shared_ptr<const Backend> yielding(std::shared_ptr<const Backend> backend,
                                        std::shared_ptr<const Backend> rival, Symbols symbols,
                                        std::string reason);

}  // namespace offramp
