// The proof runs backwards: a claim about a value becomes claims about what it is made from, until
// only inputs and constants are left. A claim that a loop leads back to holds by induction.

#include "passes/rows/independence.h"

#include <algorithm>
#include <unordered_map>

#include "ir/lent.h"
#include "ops/control.h"
#include "ops/parts.h"
#include "passes/rewrite.h"
#include "passes/rows/rules.h"

namespace offramp::passes {
namespace {

class Prover {
 public:
  Prover(const Graph& graph, const Size& rows, Axiom is_given = nullptr)
      : graph_(graph), batch_(graph, rows), is_given_(std::move(is_given)) {
    link_bodies(graph);
  }

  /// Why the claim could not be proved, or nothing.
  std::optional<std::string> refute(const Claim& goal) {
    std::vector<Step> pending = {{goal, goal.value->producer}};
    while (!pending.empty()) {
      auto [claim, blamed] = pending.back();
      pending.pop_back();
      auto& known = assumed_[claim.value];
      if (std::ranges::count(known, claim.rows) > 0) continue;
      known.push_back(claim.rows);

      const bool fits = batch_.fits(claim);
      const Node* node = claim.value->producer;
      if (fits && claim.rows && node != nullptr) blamed = node;
      const std::optional<Claims> needed = fits ? premises_of(claim) : std::nullopt;
      if (!needed) {
        assumed_.clear();
        return complaint(fits && node != nullptr ? node : blamed);
      }
      for (const Claim& premise : *needed) {
        pending.push_back({premise, node != nullptr && !batch_.fits(premise) ? node : blamed});
      }
    }
    return std::nullopt;
  }

 private:
  struct Step {
    Claim claim;
    const Node* blamed;  ///< If the claim fails. It is the last node that had rows.
  };

  static std::string complaint(const Node* node) {
    if (node == nullptr) return "it does not have the rows of the inputs";
    return fmt::format("{} may depend on other rows, on a row's position or on the batch size",
                       node->source);
  }

  void link_bodies(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      for (const auto& body : node.bodies) {
        // The first operand of an `If` is its condition, and the first input of a loop its counter.
        const bool is_loop = node.op.as<ops::If>() == nullptr;
        const std::size_t states = is_loop ? node.inputs.size() - ops::capture_count(node) : 0;
        if (is_loop) sources_.try_emplace(body->inputs()[0]);
        for (std::size_t index = is_loop ? 0 : 1; index < node.inputs.size(); ++index) {
          Values& sources = sources_[body->inputs()[is_loop ? index + 1 : index - 1]];
          sources.push_back(node.input(index));
          if (index < states) sources.push_back(body->outputs()[index].value);
        }
        link_bodies(*body);
      }
    }
  }

  const Graph& parts(const Node& composite) {
    if (const auto found = parts_.find(&composite); found != parts_.end()) return found->second;
    const Graph& made = parts_[&composite] = parts_of(composite, graph_.symbols());
    auto parameter = made.inputs().begin();
    for (const Value* operand : composite.inputs) {
      if (!operand->constant) sources_[*parameter++] = {operand};
    }
    link_bodies(made);
    return made;
  }

  std::optional<Claims> premises_of(const Claim& claim) {
    if (is_given_ && is_given_(claim)) return Claims();
    const Node* node = claim.value->producer;
    if (node == nullptr) return of_leaf(claim);
    const std::size_t result =
        std::ranges::find(node->outputs, claim.value) - node->outputs.begin();
    if (!node->bodies.empty()) return of_control(*node, result, claim.rows);
    std::optional<Claims> direct = premises(claim, batch_);
    if (direct || !node->op.is_composite()) return direct;
    return Claims{{parts(*node).outputs()[result].value, claim.rows}};
  }

  std::optional<Claims> of_leaf(const Claim& claim) const {
    const auto& [value, rows] = claim;
    if (const auto found = sources_.find(value); found != sources_.end()) {
      Claims claims;
      for (const Value* source : found->second) claims.push_back({source, rows});
      return claims;
    }
    if (is_lent(value) && !rows) return Claims();
    const bool holds = value->constant
                           ? !rows || batch_.has_equal_rows(value->constant->tensor, *rows)
                           : rows == RowAxis() && value->shape()[0] == batch_.rows();
    return holds ? std::optional(Claims()) : std::nullopt;
  }

  /// All rows must take the same branch, and the same number of turns.
  std::optional<Claims> of_control(const Node& node, std::size_t result,
                                   std::optional<RowAxis> rows) const {
    const Graph& body = *node.bodies[0];
    if (node.op.as<ops::If>()) {
      return Claims{{node.input(0)},
                    {body.outputs()[result].value, rows},
                    {node.bodies[1]->outputs()[result].value, rows}};
    }
    Claims claims;
    if (node.op.as<ops::While>()) {
      claims.push_back({body.inputs()[1]});
    } else if (const auto* op = node.op.as<ops::Loop>(); !op || !batch_.is_fixed(op->count)) {
      return std::nullopt;
    }
    const bool is_state = result < node.inputs.size() - ops::capture_count(node);
    if (!is_state && rows) --rows->axis;
    claims.push_back({is_state ? body.inputs()[result + 1] : body.outputs()[result].value, rows});
    return claims;
  }

  const Graph& graph_;
  const Batch batch_;
  const Axiom is_given_;
  std::unordered_map<const Value*, Values> sources_;  // All that an input of a nested graph may be.
  std::unordered_map<const Node*, Graph> parts_;
  std::unordered_map<const Value*, std::vector<std::optional<RowAxis>>> assumed_;
};

Size rows_of(const Value* input) { return input->rank() > 0 ? input->shape()[0] : 0; }

/// An export may give each input a batch size of its own, but here all have as many rows.
Graph with_batch_size(const Graph& graph, const Size& rows) {
  Rewrite how = {[](const Graph&) { return keep_node; }};
  for (const Value* input : graph.inputs()) {
    const std::optional<std::string> name = rows_of(input).as_symbol();
    if (name && rows.as_symbol() && name != rows.as_symbol()) how.sizes[*name] = rows;
  }
  return rewrite(graph, how);
}

}  // namespace

std::optional<std::string> refute_rows(const Graph& graph, const Size& rows, const Claim& goal,
                                       const Axiom& is_given) {
  return Prover(graph, rows, is_given).refute(goal);
}

std::map<std::string, std::string> find_dependent_rows(const Graph& graph) {
  const Size rows = graph.inputs().empty() ? 0 : rows_of(graph.inputs()[0]);
  if (rows == 1) return {};  // No row ever meets another.
  std::map<std::string, std::string> reasons;
  try {
    const Graph batched = with_batch_size(graph, rows);
    Prover prover(batched, rows);
    for (const auto& [name, value] : batched.outputs()) {
      if (auto reason = prover.refute({value, RowAxis()})) reasons[name] = *std::move(reason);
    }
  } catch (const Error& error) {
    for (const Output& output : graph.outputs()) reasons[output.name] = error.what();
  }
  return reasons;
}

}  // namespace offramp::passes
