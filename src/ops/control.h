#pragma once

#include <functional>
#include <optional>

#include "ir/operands.h"
#include "ops/operators.h"

// A body sees nothing of the graph around it but its symbols. What else it reads are its captures:
// the last operands of the node, and the last inputs of each body.

namespace offramp::ops {

/// (condition, captures...) with two bodies, each of which takes the captures.
struct If {
  static constexpr std::string_view name = "if";
  Types results;
  std::vector<NewSize> sizes;  ///< The extents of `results` that depend on the branch taken.
  OFFRAMP_FIELDS(results, sizes);

  Types infer(Operands& in) const;
};

/// (states..., captures...) with a body that runs `count` times. It takes (the iteration's number
/// from 0, states..., captures...) and gives (next states..., rows...). The results are the last
/// states, and then each row of all iterations, stacked on a new first axis.
struct Loop {
  static constexpr std::string_view name = "loop";
  Size count;
  std::int64_t states = 0;
  Types results;

  /// The extents of `results` that only running can tell. Within the body, one that is a state's
  /// stands for that state's present extent.
  std::vector<NewSize> sizes;
  OFFRAMP_FIELDS(count, states, results, sizes);

  Types infer(Operands& in) const;
};

/// As `Loop`, but it runs for as long as its first state, a bool of rank 0, is true.
struct While {
  static constexpr std::string_view name = "while";
  std::int64_t states = 0;
  Types results;
  std::vector<NewSize> sizes;
  OFFRAMP_FIELDS(states, results, sizes);

  Types infer(Operands& in) const;
};

/// Work that Offramp cannot see into. Only a back end that knows `function` can take it.
struct Opaque {
  static constexpr std::string_view name = "opaque";
  std::string function;
  Types results;
  std::string arguments = {};       ///< Those that are not tensors, as the back end encodes them.
  Shape operand_sizes = {};         ///< The sizes that `arguments` refers to.
  std::vector<NewSize> sizes = {};  ///< The extents of `results` that only running can tell.
  OFFRAMP_FIELDS(function, results, arguments, operand_sizes, sizes);

  std::string label() const { return function; }
  Flops flops(const Node& /*node*/) const { return std::nullopt; }

  Types infer(Operands& /*in*/) const { return results; }
};

/// (x, condition): x, but an error unless the condition, of any shape, is true throughout.
struct Expect {
  static constexpr std::string_view name = "expect";
  std::string complaint;
  OFFRAMP_FIELDS(complaint);

  Flops flops(const Node& /*node*/) const { return Shape{0}; }

  Types infer(Operands& in) const;
};

using ControlOps = OpList<If, Loop, While, Opaque, Expect>;

/// How many of a node's operands are captures.
std::size_t capture_count(const Node& node);

// The functions below make bodies from callbacks. A callback adds its nodes with the builder that
// it is given, and may use any value from around it. It may be called more than once.

using Branch = std::function<Values(Builder&)>;

/// Returns the next states, and then any rows.
using Step = std::function<Values(Builder&, const Value* index, const Values& states)>;
using ScanStep = std::function<Values(Builder&, const Values& states, const Values& slices)>;

/// With a constant condition, only the branch that is taken is called, and no `If` is added.
Values branch(Builder& b, const Value* condition, const Branch& if_true, const Branch& if_false);

/// These return the last states, and then the stacked rows.
Values loop(Builder& b, const Size& count, const Values& initial, const Step& step);
Values loop_while(Builder& b, const Values& initial, const Step& step);

/// A loop along the first axis of `sequences`, whose slices lack that axis.
Values scan(Builder& b, const Values& initial, const Values& sequences, const ScanStep& step);

/// What lies at `index`, of rank 0, along the first axis of `x`.
const Value* row_at(Builder& b, const Value* x, const Value* index);

/// `x` in the opposite order along its first axis.
const Value* reverse_rows(Builder& b, const Value* x);

/// The value of a bool of one element, if it is a constant.
std::optional<bool> known_truth(const Value* condition);

}  // namespace offramp::ops
