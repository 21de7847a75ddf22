#include "partition/yielding.h"

#include "partition/lower.h"

namespace offramp {

Support Yielding::offer(const Backend& asked, const Node& node, const Symbols& symbols) const {
  Support own = asked.supports(node);
  if (!own || &asked != backend.get()) return own;
  const bool is_taken =
      rival->supports(node) || (node.op.is_composite() && supports_parts(*rival, node, symbols));
  return is_taken ? Support{reason} : accepted();
}

}  // namespace offramp
