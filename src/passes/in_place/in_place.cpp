#include "passes/in_place/in_place.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "fold/constants.h"
#include "ops/attention.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/overwrite.h"
#include "passes/checks.h"
#include "passes/in_place/access.h"
#include "passes/in_place/copier.h"
#include "passes/in_place/order.h"
#include "passes/in_place/versions.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "tensor/dtype.h"

namespace offramp::passes {
namespace {

using ops::ScatterKind;
using Version = Versions::Version;

constexpr std::string_view kRecordName = "offramp: write";

enum class Treatment {
  Replaced,    ///< Each call makes a whole new value.
  InPlace,     ///< The state is written, and is then read where it lies.
  Afterwards,  ///< It is written too, but who reads the new value gets a copy with the writes.
};

ScatterKind kind_of(const Node& write) {
  if (const auto* op = write.op.as<ops::ScatterNd>()) return op->kind;
  const auto* op = write.op.as<ops::ScatterElements>();
  return op != nullptr ? op->kind : ScatterKind::Replace;
}

bool is_gather(const Node& node) { return node.op.facts().indexing && node.inputs.size() == 2; }

const Shape& shape_written(const Node& node, const Versions::Write& write) {
  return node.op.facts().indexing ? write.updates->shape() : write.access.view.shape;
}

bool only_replaces(const Version* version) {
  return kind_of(*version->node) == ScatterKind::Replace;
}

/// Updates that add to a row, or the like, must find all others for that row, pair by pair.
bool has_few_pairs(const Version& version, const Size& count, const Symbols& symbols) {
  constexpr double kAlwaysFew = 1 << 16;
  const Node& scatter = *version.node;
  Shape listed = scatter.input(2)->shape();
  const bool has_rows = scatter.op.as<ops::ScatterNd>() &&
                        version.writes[0].access.view.strides.back() == 1 &&
                        std::ssize(listed) >= scatter.input(1)->rank();
  if (has_rows) listed.pop_back();
  const Bounds rows = symbols.bounds(product(listed));
  return rows.min >= 1 && rows.max * rows.max <= std::max(kAlwaysFew, symbols.bounds(count).max);
}

/// Whether saving and writing the rows takes less than copying the state.
bool is_worthwhile(const std::vector<const Version*>& history, const Size& count,
                   const Symbols& symbols) {
  Size written = 0;
  for (const Version* version : history) {
    for (const Versions::Write& write : version->writes) {
      written = written + product(shape_written(*version->node, write));
    }
    if (!only_replaces(version) && !has_few_pairs(*version, count, symbols)) return false;
  }
  return !history.empty() && !symbols.known_at_most(count, 2 * written);
}

std::vector<Treatment> choose_treatments(const Graph& graph, const Versions& versions,
                                         StateHome home) {
  // An engine copies this much in less time than it takes to launch a write.
  constexpr std::size_t kSmallState = std::size_t{256} << 10;
  std::vector<Treatment> treatments;
  for (std::size_t state = 0; state < versions.count_states(); ++state) {
    const Type& type = versions.input_of(state, graph)->type;
    const std::vector<const Version*> history = versions.history_of(state);
    // Most callers keep an input apart from its output, and want a model to stay one engine.
    const bool suits =
        state >= graph.states().size()
            ? home != StateHome::Engines && std::ranges::all_of(history, only_replaces)
            : home != StateHome::Engines ||
                  byte_count(type.dtype, evaluate(type.shape)) > kSmallState;
    const bool pays = suits && is_worthwhile(history, product(type.shape), graph.symbols());
    treatments.push_back(pays ? Treatment::InPlace : Treatment::Replaced);
  }
  if (home != StateHome::Engines) return treatments;
  // A layer that reads a whole cache takes time by its capacity anyway, and there may be many.
  for (const Node& node : graph.nodes()) {
    if (node.outputs.empty() || versions.view_of(node.output())) continue;
    for (const Value* input : std::span(node.inputs).subspan(is_gather(node) ? 1 : 0)) {
      const std::optional<Versions::View>& view = versions.view_of(input);
      if (!view || view->version->depth == 0) continue;
      const std::size_t state = view->version->state;
      if (treatments[state] == Treatment::InPlace &&
          product(input->shape()) == product(versions.input_of(state, graph)->shape())) {
        treatments[state] = Treatment::Afterwards;
      }
    }
  }
  return treatments;
}

/// Adds the `Overwrite`s, which still mean what scatters do, and has their results read.
class Writer {
 public:
  Writer(const Graph& graph, const Versions& versions, const std::vector<Treatment>& treatments,
         StateHome home)
      : graph_(graph), versions_(versions), treatments_(treatments), home_(home), copier_(graph) {
    for (std::size_t state = 0; state < treatments.size(); ++state) {
      if (treatments[state] == Treatment::Replaced) continue;
      const std::vector<const Version*> history = versions.history_of(state);
      values_[history[0]->parent] = copier_.copy_of(versions.input_of(state, graph));
      for (const Version* version : history) values_[version] = nullptr;
    }
    for (const Node& node : graph.nodes()) {
      const auto* attention = node.op.as<ops::Attention>();
      if (attention != nullptr && attention->has_ranges)
        attended_.insert({node.input(1), node.input(2)});
    }
  }

  Graph run() && {
    for (const Node& node : graph_.nodes()) {
      b_.set_source(node.source);
      const Value* read = node.outputs.size() == 1 ? rewritten(node) : nullptr;
      read != nullptr ? copier_.replace(node.output(), read) : copier_.copy(node);
    }
    std::vector<Output> outputs = copier_.outputs();
    for (std::size_t state = 0; state < treatments_.size(); ++state) {
      if (treatments_[state] == Treatment::Replaced) continue;
      outputs[versions_.output_of(state)].value = values_.at(versions_.history_of(state).back());
    }
    return remove_dead_code(std::move(copier_).finish(outputs));
  }

 private:
  /// Null if it is no view of a state that is written in place.
  const Versions::View* view_of(const Value* value) const {
    const std::optional<Versions::View>& view = versions_.view_of(value);
    return view && values_.contains(view->version) ? &*view : nullptr;
  }

  bool is_read_in_place(const Versions::View& view) const {
    return treatments_[view.version->state] == Treatment::InPlace;
  }

  /// What stands for the node's result, or null to keep it.
  const Value* rewritten(const Node& node) {
    if (const Versions::View* view = view_of(node.output())) {
      if (view->version->node == &node) write(*view->version);
      return is_read_in_place(*view) ? read(*view, node) : nullptr;
    }
    const Versions::View* data = is_gather(node) ? view_of(node.input(0)) : nullptr;
    if (data == nullptr || home_ != StateHome::Host) return nullptr;
    const Value* state = values_.at(data->version);
    if (copier_.copy_of(node.input(0)) == state || !is_static(state->shape())) return nullptr;
    return read(state, access_of(b_, node, data->place, copier_.copy_of(node.input(1))));
  }

  const Value* read(const Versions::View& view, const Node& node) {
    const Value* state = values_.at(view.version);
    if (home_ != StateHome::Host || !is_static(state->shape()) ||
        product(view.place.shape) == product(state->shape())) {
      return slice_for(b_, state, view.place, /*may_reshape=*/true);
    }
    // The CPU may copy all that it reshapes, and widens all that it slices to float32, unless that
    // is for attention to a range of keys.
    if (bit_width(state->dtype()) != 16 || attended_.contains(node.output())) {
      if (node.op.as<ops::Slice>() && copier_.copy_of(node.input(0)) == state) return nullptr;
      if (const Value* slice = slice_for(b_, state, view.place, /*may_reshape=*/false))
        return slice;
    }
    return read(state, {view.place});
  }

  const Value* read(const Value* state, const Access& access) {
    const Rows rows = rows_of(b_, access, state->shape(), rules(/*are_read=*/true));
    return b_.reshape(read_rows(b_, state, rows), access.view.shape);
  }

  RowRules rules(bool are_read) const { return {are_read, home_ == StateHome::Host}; }

  void write(const Version& version) {
    const Value* state = values_.at(version.parent);
    const Node& node = *version.node;
    const ScatterKind kind = kind_of(node);
    // On the host any kernel may fail the call. A state is also put back after a rehearsal.
    const bool saves = version.state < graph_.states().size() || home_ == StateHome::Host ||
                       find_verdict(graph_).has_value();
    for (const Versions::Write& write : version.writes) {
      const Rows rows = node.op.facts().indexing
                            ? rows_of_scatter(node, write.access.view, state->shape())
                            : rows_of_part(write.access, state->shape());
      const Value* updates =
          b_.reshape(b_.broadcast(copier_.copy_of(write.updates), shape_written(node, write)),
                     {rows.numbers->shape()[0], rows.length});
      if (kind != ScatterKind::Replace) updates = combined(state, rows, updates, kind);
      state = b_.apply(ops::overwrite_op(saves), {state, rows.numbers, updates}).at(0);
    }
    values_[&version] = state;
  }

  /// An index that misses is no fault here: it leaves the state as it is.
  Rows rows_of_part(Access access, const Shape& state) {
    for (Access::Index& index : access.indices) {
      index.values = b_.reshape(copier_.copy_of(index.values), Shape(access.view.shape.size(), 1));
    }
    return rows_of(b_, access, state, {});
  }

  /// The layers of a model mostly write the same rows.
  Rows rows_of_scatter(const Node& node, const Strided& view, const Shape& state) {
    const Value* indices = copier_.copy_of(node.input(1));
    Rows& rows = rows_[{indices, fmt::format("{} {} {} {} {}", to_text(node.op), state, view.shape,
                                             view.strides, view.offset)}];
    if (rows.numbers == nullptr) {
      rows = rows_of(b_, access_of(b_, node, view, indices), state,
                     rules(/*are_read=*/kind_of(node) != ScatterKind::Replace));
    }
    return rows;
  }

  /// What the rows hold once the updates have met them. Those for one row meet in its first place.
  const Value* combined(const Value* state, const Rows& rows, const Value* updates,
                        ScatterKind kind) {
    const Size& count = rows.numbers->shape()[0];
    const Value* is_same = b_.equal(b_.reshape(rows.numbers, {count, 1}), rows.numbers);
    const Value* first =
        b_.reduce(ops::ReduceKind::Min, b_.select(is_same, b_.iota(count), b_.size(count)), {1});
    const Value* met = b_.call(ops::ScatterNd{kind, /*wraps=*/false},
                               {read_rows(b_, state, rows), first, updates});
    return b_.call(ops::GatherNd{.wraps = false}, {met, first});
  }

  const Graph& graph_;
  const Versions& versions_;
  const std::vector<Treatment>& treatments_;
  StateHome home_;
  Copier copier_;
  Builder b_{copier_.result(), fold_constants};
  std::map<const Version*, const Value*> values_;  // Of those that lead to a state's next value.
  std::map<std::pair<const Value*, std::string>, Rows> rows_;
  std::set<const Value*> attended_;
};

Graph in_order(const Graph& graph, const WriteOrder& order) {
  Copier copier(graph);
  std::vector<Output> records;
  for (const auto& [node, earlier] : order.steps) {
    copier.copy(*node, earlier);
    if (!node->op.as<ops::Overwrite>()) continue;
    for (const Value* result : node->outputs) {
      records.push_back(
          {fmt::format("{} {}", kRecordName, records.size()), copier.copy_of(result)});
    }
  }
  std::vector<Output> outputs = copier.outputs();
  outputs.insert(outputs.end() - (find_verdict(graph) ? 1 : 0), records.begin(), records.end());
  return std::move(copier).finish(outputs);
}

}  // namespace

Graph write_state_in_place(const Graph& graph, StateHome home) {
  const Versions versions(graph);
  std::vector<Treatment> treatments = choose_treatments(graph, versions, home);
  while (std::ranges::count(treatments, Treatment::Replaced) < std::ssize(treatments)) {
    const Graph written = Writer(graph, versions, treatments, home).run();
    const WriteOrder order = order_writes(written);
    if (order.obstacles.empty()) return in_order(written, order);
    for (std::size_t state = 0; state < treatments.size(); ++state) {
      if (order.obstacles.contains(versions.input_of(state, written)))
        treatments[state] = Treatment::Replaced;
    }
  }
  return graph.share();
}

bool may_write_in_place(const Graph& graph) {
  const Versions versions(graph);
  const auto is_written = [&](std::size_t state) { return !versions.history_of(state).empty(); };
  return std::ranges::any_of(std::views::iota(std::size_t{0}, versions.count_states()), is_written);
}

std::size_t count_own_outputs(const Graph& graph) {
  std::size_t count = find_verdict(graph).value_or(graph.outputs().size());
  const auto is_record = [](const Output& output) {
    return output.name.starts_with(kRecordName) && produced_by<ops::Overwrite>(output.value);
  };
  while (count > 0 && is_record(graph.outputs()[count - 1])) --count;
  return count;
}

Graph without_overwrites(const Graph& graph) {
  return rewrite(graph, [](Builder& b, const Node& node) -> std::optional<Values> {
    if (!node.op.as<ops::Overwrite>()) return std::nullopt;
    const Value* state = node.input(0);
    const Shape& listed = node.input(2)->shape();
    const Value* table =
        b.reshape(state, {floor_div(product(state->shape()), listed[1]), listed[1]});
    const Value* rows = b.reshape(node.input(1), {listed[0], 1});
    const Value* written = b.call(ops::ScatterNd{}, {table, rows, node.input(2)});
    const Value* next = b.reshape(written, state->shape());
    if (node.outputs.size() == 1) return Values{next};
    return Values{next, b.call(ops::GatherNd{}, {table, rows}), node.input(1)};
  });
}

}  // namespace offramp::passes
