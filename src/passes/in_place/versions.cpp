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
  for (std::size_t state = 0; state < graph.states().size(); ++state) {
    const Value* input = graph.inputs()[graph.states()[state].input];
    if (bit_width(input->dtype()) < 8 || product(input->shape()).constant() < 2) continue;
    views_[input] = View{&versions_.emplace_back(state), Strided::dense(input->shape())};
  }
  for (const Node& node : graph.nodes()) {
    if (std::optional<View> view = view_after(node)) views_[node.output()] = std::move(view);
  }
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
    const Size count = product(graph_.inputs()[graph_.states()[state].input]->shape());
    if (!place.fits_in(count.constant(), graph_.symbols())) continue;
    Joining other = joining(node, axis, state, place);
    if (other.whole.version && (!best || other.elements < best->elements)) best = std::move(other);
  }
  if (!best) return std::nullopt;
  if (!best->writes.empty()) best->whole.version = add(best->whole.version, node, best->writes);
  return best->whole;
}

std::vector<const Versions::Version*> Versions::history_of(std::size_t state) const {
  const Value* next = graph_.outputs()[graph_.states()[state].output].value;
  const std::optional<View>& view = view_of(next);
  std::vector<const Version*> history;
  if (!view || view->version->state != state ||
      !view->place.is_same_as(Strided::dense(next->shape()), graph_.symbols())) {
    return history;
  }
  for (const Version* version = view->version; version->depth > 0; version = version->parent) {
    history.push_back(version);
  }
  std::ranges::reverse(history);
  return history;
}

}  // namespace offramp::passes
