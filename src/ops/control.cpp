// The type rules of the operators with bodies.

#include "ops/control.h"

#include <algorithm>

namespace offramp::ops {
namespace {

bool alike(const Type& one, const Type& other) {
  return one.dtype == other.dtype && one.rank() == other.rank();
}

bool is_own(const Size& extent, const std::vector<NewSize>& sizes) {
  return std::ranges::find(sizes, extent.as_symbol(), &NewSize::name) != sizes.end();
}

/// Checks what `Loop` and `While` share, and returns the body.
template <class Op>
const Graph& checked_body(const Op& op, Operands& in) {
  require(in.bodies().size() == 1, "it needs one body");
  const Graph& body = *in.bodies()[0];
  const Types parameters = types_of(body.inputs());
  const Types given = body.output_types();
  require(!parameters.empty() && parameters[0] == Type{DType::Int64, {}},
          "its body must take the iteration's number first");
  in.expect_count(parameters.size() - 1);
  const auto states = static_cast<std::size_t>(op.states);
  require(states <= std::min(in.size(), given.size()) && given.size() == op.results.size(),
          "its body gives {}, for {} and {}", counted(given.size(), "value"),
          counted(states, "state"), counted(op.results.size(), "result"));

  for (std::size_t index = 0; index < in.size(); ++index) {
    Type expected = parameters[index + 1];
    in.expect_rank(index, expected.rank());
    for (std::int64_t axis = 0; axis < expected.rank(); ++axis) {
      if (is_own(expected.shape[axis], op.sizes)) expected.shape[axis] = in[index].shape[axis];
    }
    in.expect_type(index, expected);
  }
  for (std::size_t index = 0; index < given.size(); ++index) {
    const Type& result = op.results[index];
    const bool fits = index < states ? alike(result, given[index]) && alike(result, in[index])
                                     : result.dtype == given[index].dtype &&
                                           result.rank() == given[index].rank() + 1;
    require(fits, "its body gives {} for the result {}", given[index], result);
  }
  return body;
}

/// What the body requires of the sizes around it, the graph around it requires too. So each call
/// checks it, even if the loop then runs on a back end that checks nothing.
void adopt_requirements(const Loop& op, const Graph& body, Operands& in) {
  if (body.symbols().requirements().empty()) return;
  std::set<std::string> outer = body.free_symbols();
  for (const NewSize& size : op.sizes) outer.erase(size.name);
  const Size runs = in.symbols().simplify(min(op.count, 1));
  for (const Requirement& requirement : body.symbols().requirements()) {
    if (!std::ranges::includes(outer, requirement.symbols())) continue;
    const auto& [left, relation, right, why] = requirement;
    if (relation == Requirement::Relation::Equal) {
      in.equal(left, right, why);
    } else {
      // Bounds need not hold if nothing is read.
      in.at_most(left * runs, right * runs, why);
    }
  }
}

}  // namespace

Types If::infer(Operands& in) const {
  in.expect_type(0, {DType::Bool, {}});
  require(in.bodies().size() == 2, "it needs two bodies");
  for (const auto& body : in.bodies()) {
    in.expect_count(body->inputs().size() + 1);
    for (std::size_t index = 1; index < in.size(); ++index) {
      in.expect_type(index, body->inputs()[index - 1]->type);
    }
    require(std::ranges::equal(body->output_types(), results, alike),
            "a branch gives {} where {} is needed", body->output_types(), results);
  }
  return results;
}

Types Loop::infer(Operands& in) const {
  in.at_most(0, count, "the number of a loop's iterations");
  adopt_requirements(*this, checked_body(*this, in), in);
  return results;
}

Types While::infer(Operands& in) const {
  require(states > 0, "it needs a state that says whether to go on");
  in.expect_type(0, {DType::Bool, {}});
  checked_body(*this, in);
  return results;
}

Types Expect::infer(Operands& in) const {
  in.expect_count(2);
  in.expect_type(1, {DType::Bool, in[1].shape});
  return {in[0]};
}

std::size_t capture_count(const Node& node) {
  if (const auto* op = node.op.as<Loop>()) return node.inputs.size() - op->states;
  if (const auto* op = node.op.as<While>()) return node.inputs.size() - op->states;
  return node.op.as<If>() ? node.inputs.size() - 1 : 0;
}

}  // namespace offramp::ops
