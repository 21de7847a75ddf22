#include "partition/lower.h"

#include "backends/reference/reference.h"
#include "ops/parts.h"
#include "ops/quantization.h"
#include "partition/forced.h"
#include "passes/passes.h"

namespace offramp {

Support supports_parts(const Backend& backend, const Node& composite, const Symbols& symbols,
                       const Yielding& yielding) {
  // Weights fold away, so they are dequantized for whoever takes floats of their type.
  if (composite.op.as<ops::Dequantize>() &&
      std::ranges::all_of(composite.inputs,
                          [](const Value* x) { return x->constant.has_value(); })) {
    return yielding.offer(backend, parts_of(composite, symbols).nodes().back(), symbols);
  }
  const Graph parts = passes::remove_dead_code(passes::fold(parts_of(composite, symbols)));
  for (const Node& part : parts.nodes()) {
    Support support = yielding.offer(backend, part, parts.symbols());
    if (!support && part.op.is_composite())
      support = supports_parts(backend, part, parts.symbols(), yielding);
    if (!support) return support;
  }
  return accepted();
}

passes::Choice wanted_in_parts(const Backends& backends, const Options& options,
                               const Yielding& yielding) {
  return [&](const Node& node, const Symbols& symbols) {
    const std::size_t first = check_not_forced(node, options) ? 0 : 1;
    for (std::size_t index = first; index + 1 < backends.size(); ++index) {
      if (yielding.offer(*backends[index], node, symbols)) return false;
      // In parts, it would be lost to a later back end that excels at it.
      if (!options.require_full && backends[index + 1]->excels_at(node)) continue;
      if (supports_parts(*backends[index], node, symbols, yielding)) return true;
    }
    return !reference::has_kernel(node.op);
  };
}

Graph lower_for(const Graph& graph, const Backends& backends, const Options& options) {
  return passes::decompose(graph, wanted_in_parts(backends, options, {}), options);
}

}  // namespace offramp
