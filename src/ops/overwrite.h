#pragma once

#include "ir/graph.h"
#include "ir/operands.h"

namespace offramp::ops {

/// (state, rows, updates, earlier...) gives (state, replaced, places). It sees the state as rows as
/// long as those of the updates, and replaces the numbered ones where they lie: its first result is
/// in its first operand's memory. A row that the state does not have is left out, and has the place
/// -1. `replaced` holds the rows as they were, so the last two results can undo it. Unless it
/// `saves` them, it has the first result alone.
///
/// The `earlier` operands were made from the old state and are still needed. They must be in memory
/// of their own before it runs. No stored graph holds this operator.
struct Overwrite {
  static constexpr std::string_view name = "overwrite";
  static constexpr std::size_t kOwnOperands = 3;
  bool saves = true;
  OFFRAMP_FIELDS(saves);

  Flops flops(const Node& /*node*/) const { return Shape{0}; }

  Types infer(Operands& in) const {
    in.expect_rank(2, 2);
    in.expect_type(1, {DType::Int64, {in[2].shape[0]}});
    return saves ? Types{in[0], in[2], in[1]} : Types{in[0]};
  }
};

Op overwrite_op(bool saves);

}  // namespace offramp::ops
