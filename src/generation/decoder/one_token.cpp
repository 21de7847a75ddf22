#include "generation/decoder/one_token.h"

#include <algorithm>

#include "compiler/extensions.h"
#include "generation/decoder/decoder.h"
#include "ir/lent.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "passes/patterns.h"
#include "passes/ramps.h"
#include "passes/replace.h"
#include "passes/rewrite.h"
#include "passes/rows/independence.h"
#include "tensor/minifloat.h"

namespace offramp::generation {
namespace {

void keep_within_table(const Node& lookup, const ops::Gather& op, Symbols& symbols) {
  const Value* indices = lookup.input(1);
  const auto ramp = passes::Ramps(symbols, indices->shape()).of(indices);
  if (!ramp) return;
  Size last = ramp->start;
  for (std::int64_t axis = 0; axis < indices->rank(); ++axis) {
    last = last + (indices->shape()[axis] - 1) * std::max<std::int64_t>(ramp->steps[axis], 0);
  }
  symbols.require({last + 1, Requirement::Relation::AtMost, lookup.input(0)->shape()[op.axis],
                   "the positions that the model has learned"});
}

/// The lowest finite number as a floor under scores. It matters only to a token that sees no key,
/// and each sees its own.
struct Floor : passes::Replacement {
  const Value* scores = nullptr;
  double floor = 0;

  match::Pattern pattern() {
    const auto is_under_scores = [this](const Value* x) {
      return is_float(x->dtype()) && floor == -largest_float(x->dtype()) && x->rank() > 0 &&
             is_growing(x->shape().back());
    };
    return match::binary(ops::BinaryKind::Max, match::any(scores), match::number(floor)) &&
           match::where(is_under_scores);
  }

  const Value* replace(Builder& /*b*/, const Value* /*matched*/) const { return scores; }
};

/// Keys that are widened and then transposed, rather than the other way round.
struct WidenedKeys : passes::Replacement {
  const ops::Transpose* transpose = nullptr;
  const Value* keys = nullptr;

  match::Pattern pattern() {
    return match::op(transpose, match::where([this](const Value* x) {
                       keys = passes::before_widening(x);
                       return keys != x && std::ranges::any_of(x->shape(), is_growing);
                     }));
  }

  const Value* replace(Builder& b, const Value* matched) const {
    return b.cast(b.call(*transpose, {keys}), matched->dtype());
  }
};

const Value* with_one_key(Builder& b, const Value* x) {
  if (std::ranges::none_of(x->shape(), is_growing)) return x;
  const Node& node = *x->producer;
  if (is_cached(node)) return node.input(0);
  Values inputs;
  for (const Value* input : node.inputs) inputs.push_back(with_one_key(b, input));
  b.set_source(node.source);
  const Op op = node.op.with_sizes([](Size& size) { size = size.substitute({{kKeys, 1}}); });
  return b.apply(op, inputs).at(std::ranges::find(node.outputs, x) - node.outputs.begin());
}

}  // namespace

const Value* source_of(const Graph& graph) {
  const bool has_more = graph.inputs().size() > 2 + states_before(graph).size();
  return has_more && !is_lent(graph.inputs()[2]) ? graph.inputs()[2] : nullptr;
}

bool is_cached(const Node& node) {
  const auto* op = node.op.as<ops::Opaque>();
  return op != nullptr && op->function == kCachedOperator;
}

bool is_growing(const Size& size) {
  std::set<std::string> names;
  size.collect_symbols(names);
  return names.contains(kKeys);
}

Graph with_named_sizes(const Graph& imported) {
  Graph graph = imported.share();
  const std::optional<std::string> keys = graph.inputs().at(1)->shape().at(0).as_symbol();
  require(keys.has_value(), "the model works at only one length of its cache");
  Rewrite how = {[](const Graph&) { return keep_node; }};
  how.sizes[*keys] = graph.symbols().declare(kKeys, {1});
  if (const Value* source = source_of(graph)) {
    for (const Size& extent : source->shape()) {
      const std::optional<std::string> name = extent.as_symbol();
      if (name) how.sizes[*name] = graph.symbols().declare(symbol::kSourceLength, {1});
    }
  }
  return rewrite(graph, how);
}

Graph with_plain_attention(const Graph& graph) {
  return passes::replace_matches<Floor, WidenedKeys>(graph);
}

std::int64_t bound_lengths(Graph& graph, std::int64_t wanted) {
  Symbols& symbols = graph.symbols();
  for (const Node& node : graph.nodes()) {
    if (const auto* op = node.op.as<ops::Gather>()) keep_within_table(node, *op, symbols);
  }
  const Range range = symbols.ranges().at(kKeys);
  require(range.min <= 1, "the model takes other steps before position {}", range.min - 1);
  std::int64_t most = std::min(wanted, range.max);
  for (const Requirement& each : symbols.requirements()) {
    if (!each.symbols().contains(kKeys)) continue;
    require(each.symbols().size() == 1, "the model needs {}", each);
    for (std::int64_t keys = 1; keys <= most; ++keys) {
      if (!each.holds({{kKeys, keys}})) most = keys - 1;
    }
    require(most > 0, "the model cannot start with an empty cache, since it needs {}", each);
  }
  return most;
}

const Value* newest_row(Graph& graph, const Value* all) {
  const auto is_given = [](const passes::Claim& claim) {
    const Node* node = claim.value->producer;
    return node != nullptr && is_cached(*node) && claim.rows.has_value();
  };
  const passes::Claim goal = {all, passes::RowAxis{all->rank() - 2}};
  if (const auto reason = passes::refute_rows(graph, Size::symbol(kKeys), goal, is_given)) {
    fail("attention reads more of its cache than one row for each key: {}", *reason);
  }
  Builder b(graph);
  return with_one_key(b, all);
}

}  // namespace offramp::generation
