#include "ir/define_op.h"

namespace offramp {

Flops plain_flops(const Node& node) {
  const Facts facts = node.op.facts();
  const bool only_moves = facts.moves_data && !facts.is_elementwise;
  return only_moves || node.inputs.empty() || node.outputs.empty() ? Shape{0}
                                                                   : node.output()->shape();
}

}  // namespace offramp
