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

/// (input [rows, depth], weights [groups, columns, depth], ends [groups]) to [rows, columns]: the
/// same for rows that are sorted by expert. Those after the last group's end give zeros.
struct GroupedLinear {
  static constexpr std::string_view name = "grouped_linear";

  Facts facts() const { return kLayer; }
  Role role(std::size_t operand) const { return RoutedLinear().role(operand); }
  Flops flops(const Node& node) const { return RoutedLinear().flops(node); }

  Types infer(Operands& in) const;
  Values decompose(Builder& b, const Values& in) const;
};

using ExpertOps = OpList<RoutedLinear, GroupedLinear>;

/// [rows, depth] to [rows, columns], where `choice` has one expert for each row. If it
/// `has_strays`, a number beyond the last expert's gives zeros.
const Value* linear_by_row(Builder& b, const Value* x, const Value* weights, const Value* choice,
                           bool has_strays);

/// For each of `count` positions, how many of the groups have ended before it.
const Value* group_numbers(Builder& b, const Value* ends, const Size& count);

}  // namespace offramp::ops
