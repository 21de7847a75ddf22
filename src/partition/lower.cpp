#include "partition/lower.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "ops/parts.h"
#include "partition/forced.h"
#include "passes/passes.h"

namespace offramp {
namespace {

bool takes_in_parts(const Backend& backend, const Node& composite, const Symbols& symbols) {
  const Graph parts = passes::remove_dead_code(passes::fold(parts_of(composite, symbols)));
  return std::ranges::all_of(parts.nodes(), [&](const Node& part) {
    return backend.supports(part) ||
           (part.op.is_composite() && takes_in_parts(backend, part, parts.symbols()));
  });
}

}  // namespace

Graph lower_for(const Graph& graph, const Backends& backends, const Options& options) {
  return passes::decompose(graph, [&](const Node& node, const Symbols& symbols, bool is_nested) {
    // Only the last back end, which is the reference one, runs nested graphs.
    const std::size_t first = check_not_forced(node, options) ? 0 : 1;
    for (std::size_t index = first; !is_nested && index + 1 < backends.size(); ++index) {
      if (backends[index]->supports(node)) return false;
      if (takes_in_parts(*backends[index], node, symbols)) return true;
    }
    return !reference::has_kernel(node.op);
  });
}

}  // namespace offramp
