#include "generation/decoder/states.h"

#include <algorithm>
#include <ranges>

#include "ir/tables.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/paged_attention.h"
#include "passes/match.h"

namespace offramp::generation {
namespace {

const Value* first_tokens(Builder& b, const Value* starts) {
  return b.slice(starts, 0, 0, starts->shape()[0] - 1);
}

ValueTable<bool> dependents_of(const Graph& graph, const Value* x) {
  ValueTable<bool> depends(graph);
  depends[x] = true;
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.inputs, [&](const Value* in) { return depends[in]; })) continue;
    for (const Value* output : node.outputs) depends[output] = true;
  }
  return depends;
}

/// What enters at the end of the last axis, if the rest only moves up by one. Or null.
const Value* shifted_in(const Graph& graph, const Value* before, const Value* after) {
  using namespace match;  // NOLINT(google-build-using-namespace)
  const Value* newest = nullptr;
  const ops::Slice* slice = nullptr;
  if (!op(slice, op<ops::Concat>(exactly(before), any(newest)))(after)) return nullptr;
  Shape joined = before->shape();
  joined.back() = joined.back() + 1;
  const bool shifts = after->producer->input(0)->shape() == joined && slice->starts.back() == 1 &&
                      slice->steps == Shape(joined.size(), 1) && newest->shape().back() == 1;
  return shifts && !dependents_of(graph, before)[newest] ? newest : nullptr;
}

}  // namespace

const Value* rows_at(Builder& b, const Value* x, const Value* rows) {
  return b.call(ops::Gather{0, false}, {x, rows});
}

CarriedState::CarriedState(Graph& one, const Value* before, const Value* after, const Value* kept)
    : one_(one),
      before_(before),
      after_(after),
      kept_(kept),
      newest_(shifted_in(one, before, after)) {
  require(before->type == after->type, "a state of {} becomes {}", before->type, after->type);
  if (newest_ == nullptr) find_recurrence();
}

// It is all that lies between the two states, and whatever reads a value as large as they are. So
// no state is ever held for each token.
void CarriedState::find_recurrence() {
  const ValueTable<bool> depends = dependents_of(one_, before_);
  ValueTable<bool> is_inside(one_);
  is_inside[before_] = true;
  is_inside[after_] = depends[after_];
  for (const Node& node : std::views::reverse(one_.nodes())) {
    if (std::ranges::none_of(node.outputs, [&](const Value* x) { return is_inside[x]; })) continue;
    for (const Value* input : node.inputs) is_inside[input] = depends[input];
  }
  const auto is_large = [&](const Value* x) {
    return is_inside[x] &&
           one_.symbols().known_at_most(product(before_->shape()), product(x->shape()));
  };
  const auto note = [](Values& list, const Value* x) {
    if (std::ranges::count(list, x) == 0) list.push_back(x);
  };
  if (!depends[after_]) note(entries_, after_);
  for (const Node& node : one_.nodes()) {
    const bool belongs = std::ranges::any_of(node.inputs, is_large) ||
                         std::ranges::any_of(node.outputs, [&](auto* x) { return is_inside[x]; });
    for (const Value* output : node.outputs) is_inside[output] = belongs;
    for (const Value* input : node.inputs) {
      if (belongs != is_inside[input]) note(belongs ? entries_ : exits_, input);
    }
  }
}

std::optional<Batched> CarriedState::supply(const Value* x, Builder& b, Batcher& all,
                                            const Packing& packing) {
  if (newest_ != nullptr && x == before_) return Batched{windows(b, all, packing), true};
  const auto exit = std::ranges::find(exits_, x);
  if (exit == exits_.end()) return std::nullopt;
  recur(b, all, packing);
  return Batched{results_[1 + (exit - exits_.begin())], true};
}

const Value* CarriedState::next(Builder& b, Batcher& all, const Packing& packing) {
  if (newest_ == nullptr) recur(b, all, packing);
  const Value* rows =
      newest_ == nullptr ? results_[0] : rows_at(b, all.whole(after_), packing.lasts);
  return b.call(ops::ScatterNd{.wraps = false}, {kept_, b.unsqueeze(packing.seats, {1}), rows});
}

const Value* CarriedState::initial(Builder& b, const Packing& packing) const {
  const Value* positions = rows_at(b, packing.positions, first_tokens(b, packing.starts));
  const Value* is_new = b.along_axis(b.equal(positions, 0), 0, kept_->rank());
  return b.select(is_new, 0, rows_at(b, kept_, packing.seats));
}

// A place in a token's window holds what an earlier token of this step gave, or else what was kept.
const Value* CarriedState::windows(Builder& b, Batcher& all, const Packing& packing) const {
  const Size& tokens = packing.positions->shape()[0];
  const Size& width = before_->shape().back();
  const Size channels = floor_div(product(before_->shape()), width);
  const Value* newest = b.reshape(all.whole(newest_), {tokens, channels});
  const Value* kept = b.reshape(initial(b, packing), {packing.seats->shape()[0], channels, width});

  const Value* sequences = ops::sequences_of_tokens(b, packing.starts, tokens);
  const Value* numbers = b.iota(tokens);
  const Value* read = b.sub(numbers, b.cast(rows_at(b, packing.starts, sequences), DType::Int64));
  const Value* places = b.add(b.unsqueeze(read, {1, 2}), b.iota(width));
  const Value* earlier = b.add(b.unsqueeze(numbers, {1}), b.sub(b.iota(width), b.size(width)));
  const Value* old_places =
      b.broadcast(b.min(places, b.size(width - 1)), {tokens, channels, width});
  const Value* window =
      b.select(b.less(places, b.size(width)),
               b.call(ops::GatherElements{2, false}, {rows_at(b, kept, sequences), old_places}),
               b.swap_axes(rows_at(b, newest, b.max(earlier, 0)), 1, 2));
  Shape shape = kept_->shape();
  shape[0] = tokens;
  return b.reshape(window, shape);
}

// The first tokens of all sequences go at once. Only the last sequence has more, which go in turn.
void CarriedState::recur(Builder& b, Batcher& all, const Packing& packing) {
  if (!results_.empty()) return;
  require(!std::exchange(has_begun_, true), "its state {} cannot be computed by itself",
          in_quotes(before_->name));
  std::unordered_map<const Value*, Batched> given;
  for (const Value* entry : entries_) given[entry] = all.of(entry);

  const auto advance = [&](Builder& inner, const Value* state, const Value* rows) {
    Batcher some(one_, inner.graph(), {rows->shape()[0]},
                 [&](const Value* x) -> std::optional<Batched> {
                   if (x == before_) return Batched{state, true};
                   if (!given.contains(x)) return std::nullopt;
                   const auto& [value, has_rows] = given.at(x);
                   return Batched{has_rows ? rows_at(inner, value, rows) : value, has_rows};
                 });
    Values results = {some.whole(after_)};
    for (const Value* exit : exits_) results.push_back(some.whole(exit));
    return results;
  };
  const Size& tokens = packing.positions->shape()[0];
  const Size& sequences = packing.seats->shape()[0];
  const Values firsts = advance(b, initial(b, packing), first_tokens(b, packing.starts));
  const Values rest =
      ops::loop(b, max(tokens - sequences, 0), {b.slice(firsts[0], 0, sequences - 1, 1)},
                [&](Builder& inner, const Value* index, const Values& states) {
                  return advance(inner, states[0], inner.add(index, inner.sizes({sequences})));
                });

  const Value* is_last =
      b.equal(b.along_axis(b.iota(sequences), 0, kept_->rank()), b.size(sequences - 1));
  results_ = {b.select(is_last, rest[0], firsts[0])};
  for (std::size_t at = 1; at < firsts.size(); ++at) {
    results_.push_back(
        rows_at(b, b.concat({firsts[at], b.squeeze(rest[at], {1})}, 0), b.iota(tokens)));
  }
}

}  // namespace offramp::generation
