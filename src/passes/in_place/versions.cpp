#include "passes/in_place/versions.h"

#include <algorithm>

#include "ops/indexing.h"
#include "ops/movement.h"
#include "passes/in_place/one_hot.h"
#include "tensor/dtype.h"

namespace offramp::passes {
namespace {

/// Whether a version has what `view` has, everywhere outside that view.
bool agrees_outside(const Versions::Version* version, const Versions::View& view) {
  const Versions::Version* ancestor = view.version;
  while (ancestor != version && ancestor->depth > view.holds_writes_after) {
    ancestor = ancestor->parent;
  }
  return ancestor == version;
}

}  // namespace

Versions::Versions(const Graph& graph) : graph_(graph), views_(graph) {
  const std::vector<State>& states = graph.states();
  for (const State& state : states) ports_.push_back({state.input, state.output});
  for (std::size_t input = 0; input < graph.inputs().size(); ++input) {
    const auto is_alike = [&](const Output& output) {
      return output.value->type == graph.inputs()[input]->type;
    };
    if (std::ranges::count(states, input, &State::input) == 0 &&
        std::ranges::any_of(graph.outputs(), is_alike)) {
      ports_.push_back({input});
    }
  }
  for (std::size_t state = 0; state < ports_.size(); ++state) {
    const Value* input = input_of(state, graph);
    const Size count = product(input->shape());
    if (bit_width(input->dtype()) < 8 || graph.symbols().known_at_most(count, 1)) continue;
    views_[input] = View{&versions_.emplace_back(state), Strided::dense(input->shape())};
  }
  for (const Node& node : graph.nodes()) {
    if (std::optional<View> view = view_after(node)) views_[node.output()] = std::move(view);
  }
  for (std::size_t output = 0; output < graph.outputs().size(); ++output) {
    const Value* value = graph.outputs()[output].value;
    const std::optional<View>& view = view_of(value);
    if (!view || std::ranges::count(states, output, &State::output) > 0) continue;
    const std::size_t state = view->version->state;
    if (!ports_[state].output && is_next_value(value, state)) ports_[state].output = output;
  }
}

bool Versions::is_next_value(const Value* value, std::size_t state) const {
  const std::optional<View>& view = view_of(value);
  return view && view->version->state == state && value->type == input_of(state, graph_)->type &&
         view->place.is_same_as(Strided::dense(value->shape()), graph_.symbols());
}

const Versions::Version* Versions::add(const Version* parent, const Node& node,
                                       std::vector<Write> writes) {
  return &versions_.emplace_back(parent->state, parent, parent->depth + 1, &node,
                                 std::move(writes));
}

std::optional<Versions::View> Versions::view_after(const Node& node) {
  if (const auto* op = node.op.as<ops::Concat>()) return view_after_concat(node, op->axis);
  if (node.op.as<ops::Select>()) return view_after_select(node);
  std::optional<View> view = node.inputs.empty() ? std::nullopt : view_of(node.input(0));
  if (!view) return std::nullopt;
  if (node.op.as<ops::ScatterNd>() || node.op.as<ops::ScatterElements>()) {
    view->version = add(view->version, node, {{node.input(2), {view->place}}});
    return view;
  }
  std::optional<Strided> place = view->place.after(node.op);
  if (!place) return std::nullopt;
  if (node.op.as<ops::Slice>()) view->holds_writes_after = view->version->depth;
  view->place = *std::move(place);
  return view;
}

// That is what PyTorch's decompositions make of `x[3] = y`.
std::optional<Versions::View> Versions::view_after_select(const Node& node) {
  std::optional<View> view = view_of(node.input(2));
  if (!view || view->place.shape != node.output()->shape()) return std::nullopt;
  const std::optional<OneHot> hot = find_one_hot(node.input(0));
  if (!hot || node.input(1)->shape()[hot->axis] != 1) return std::nullopt;
  Shape shape = view->place.shape;
  const Size extent = std::exchange(shape[hot->axis], 1);
  Access access = {view->place.part(shape, hot->axis, hot->place)};
  const std::optional<View>& part = view_of(node.input(1));
  if (hot->index == nullptr && part && agrees_outside(view->version, *part) &&
      part->place.is_same_as(access.view, graph_.symbols())) {
    view->version = part->version;
    return view;
  }
  if (hot->index != nullptr) {
    access.indices.push_back({hot->index, extent, view->place.strides[hot->axis]});
  }
  view->version = add(view->version, node, {{node.input(1), access}});
  return view;
}

/// What a concatenation writes if its result is to lie at `place` in a state.
Versions::Joining Versions::joining(const Node& node, std::int64_t axis, std::size_t state,
                                    const Strided& place) const {
  Joining result = {{.place = place}};
  std::vector<std::pair<Write, const View*>> parts;  // With its view, if that lies there already.
  Size start = 0;
  for (const Value* part : node.inputs) {
    const Strided own = place.part(part->shape(), axis, start);
    start = start + part->shape()[axis];
    const std::optional<View>& view = view_of(part);
    const bool is_there =
        view && view->version->state == state && view->place.is_same_as(own, graph_.symbols());
    parts.emplace_back(Write{part, {own}}, is_there ? &*view : nullptr);
    if (is_there && (!result.whole.version || view->version->depth > result.whole.version->depth)) {
      result.whole = {view->version, place, view->holds_writes_after};
    }
  }
  for (const auto& [write, view] : parts) {
    const Size count = product(write.updates->shape());
    if (count == 0 || (view != nullptr && agrees_outside(view->version, result.whole))) continue;
    result.writes.push_back(write);
    result.elements += graph_.symbols().bounds(count).max;
  }
  return result;
}

// Any part that is a view may be one that stays put. The one that leaves least to write does.
std::optional<Versions::View> Versions::view_after_concat(const Node& node, std::int64_t axis) {
  std::optional<Joining> best;
  Size start = 0;
  for (const Value* part : node.inputs) {
    const std::optional<View>& view = view_of(part);
    const Size before = std::exchange(start, start + part->shape()[axis]);
    if (!view) continue;
    const Strided place = view->place.part(node.output()->shape(), axis, -before);
    const std::size_t state = view->version->state;
    if (!place.fits_in(product(input_of(state, graph_)->shape()), graph_.symbols())) continue;
    Joining other = joining(node, axis, state, place);
    if (other.whole.version && (!best || other.elements < best->elements)) best = std::move(other);
  }
  if (!best) return std::nullopt;
  if (!best->writes.empty()) best->whole.version = add(best->whole.version, node, best->writes);
  return best->whole;
}

std::vector<const Versions::Version*> Versions::history_of(std::size_t state) const {
  if (!ports_[state].output) return {};
  const Value* next = graph_.outputs()[output_of(state)].value;
  if (!is_next_value(next, state)) return {};
  std::vector<const Version*> history;
  for (const Version* at = view_of(next).value().version; at->depth > 0; at = at->parent) {
    history.push_back(at);
  }
  std::ranges::reverse(history);
  return history;
}

}  // namespace offramp::passes
