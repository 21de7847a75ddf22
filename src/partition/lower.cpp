#include "partition/lower.h"

#include <algorithm>

#include "ops/builder.h"
#include "partition/forced.h"
#include "passes/passes.h"

namespace offramp {
namespace {

Graph parts_of(const Node& composite, const Symbols& symbols) {
  Graph parts(symbols);
  Values inputs;
  for (const Value* input : composite.inputs) {
    inputs.push_back(input->constant ? parts.add_constant(*input->constant)
                                     : parts.add_input("", input->type));
  }
  Builder builder(parts);
  for (const Value* result : composite.op.decompose(builder, inputs)) parts.add_output("", result);
  return passes::remove_dead_code(passes::fold(parts));
}

bool takes_in_parts(const Backend& backend, const Node& composite, const Symbols& symbols) {
  const Graph parts = parts_of(composite, symbols);
  return std::ranges::all_of(parts.nodes(), [&](const Node& part) {
    return backend.supports(part) ||
           (part.op.is_composite() && takes_in_parts(backend, part, parts.symbols()));
  });
}

}  // namespace

Graph lower_for(const Graph& graph, const Backends& backends, const Options& options) {
  return passes::decompose(graph, [&](const Node& node, const Symbols& symbols, bool is_nested) {
    // Only the last back end runs nested graphs.
    std::size_t first = check_not_forced(node, options) ? 0 : 1;
    if (is_nested || backends.size() == 1) first = backends.size() - 1;
    for (const auto& backend : std::span(backends).subspan(first)) {
      if (backend->supports(node)) return false;
      if (backend != backends.back() && takes_in_parts(*backend, node, symbols)) return true;
    }
    return true;
  });
}

}  // namespace offramp
