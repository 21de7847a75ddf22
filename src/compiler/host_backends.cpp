#include "compiler/host_backends.h"

#include <algorithm>

#include "compiler/extensions.h"

namespace offramp {

Backends host_backends(const Graph& graph, std::vector<std::string> names,
                       const functions::Functions& given) {
  Options options;
  options.backends = std::move(names);
  Backends backends = choose_backends(options, Purpose::Build).backends;
  std::ranges::copy(functions::backends(find_functions(graph, given, Device::Host)),
                    std::back_inserter(backends));
  return backends;
}

}  // namespace offramp
