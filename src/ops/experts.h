#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

// The products of a mixture of experts.

namespace offramp::ops {

/// (input [tokens, chosen or 1, depth], weights [experts, columns, depth], choice [tokens, chosen])
/// to [tokens, chosen, columns]: a `Linear` for each *pair* of a token and an expert that it has
/// chosen. Experts that no token has chosen are not read.
struct RoutedLinear {
  static constexpr std::string_view name = "routed_linear";

  Facts facts() const { return kLayer; }
  Role role(std::size_t operand) const {
    return operand == 0 ? Role::Data : operand == 1 ? Role::Weight : Role::Selector;
  }
  bool is_batch_axis(std::int64_t place, std::int64_t /*rank*/) const { return place < 2; }
  Flops flops(const Node& node) const {
    return flops_over(node.output()->shape(), {2, node.input(0)->shape().back()});
  }

  Types infer(Operands& in) const;
  Values decompose(Builder& b, const Values& in) const;
};

using ExpertOps = OpList<RoutedLinear>;

}  // namespace offramp::ops
