// Makes the nodes with bodies from callbacks.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/bodies.h"
#include "ops/builder.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/sizes.h"
#include "tensor/elements.h"

namespace offramp::ops {
namespace {

/// A body whose nodes still read the values around it directly.
class Draft {
 public:
  /// It knows the ranges around it but not the requirements, so that those it has are its own.
  explicit Draft(Builder& around) : around_(around) {
    for (const auto& [name, range] : around.symbols().ranges())
      graph_.symbols().declare(name, range);
  }

  const Value* add_input(const Type& type) {
    return graph_.add_input(fmt::format("argument_{}", graph_.inputs().size()), type);
  }

  const Values& fill(const Branch& callback) {
    Builder builder(graph_);
    builder.set_source(around_.source());
    outputs_ = callback(builder);
    own_values_.insert(graph_.inputs().begin(), graph_.inputs().end());
    for (const Node& node : graph_.nodes()) {
      own_values_.insert(node.outputs.begin(), node.outputs.end());
      own_symbols_.merge(node.defined_symbols());
    }
    reserve_symbols(around_.graph(), graph_);
    return outputs_;
  }

  /// Counts a symbol that the graph around declares as one that only the body knows.
  void own(const NewSize& size) { own_symbols_.insert(size.name); }

  bool is_known_outside(const Size& size) const {
    std::set<std::string> names;
    size.collect_symbols(names);
    return std::ranges::none_of(names,
                                [&](const auto& name) { return own_symbols_.contains(name); });
  }

  bool known_equal(const Size& one, const Size& other) const {
    return graph_.symbols().known_equal(one, other) || around_.symbols().known_equal(one, other);
  }

  /// Appends what the node must pass. Constants and sizes are copied into the body instead.
  void collect_captures(Values& captures) const {
    const auto collect = [&](const Value* value) {
      if (own_values_.contains(value) || value->constant || produced_by<Sizes>(value)) return;
      if (std::ranges::count(captures, value) == 0) captures.push_back(value);
    };
    for (const Node& node : graph_.nodes()) std::ranges::for_each(node.inputs, collect);
    std::ranges::for_each(outputs_, collect);
  }

  std::shared_ptr<const Graph> close(const Values& captures) const {
    auto body = std::make_shared<Graph>(graph_.symbols());
    std::unordered_map<const Value*, const Value*> copies;
    for (const Value* input : graph_.inputs())
      copies[input] = body->add_input(input->name, input->type);
    for (const Value* value : captures) {
      copies[value] = body->add_input(fmt::format("capture_{}", copies.size()), value->type);
    }
    const auto copy_of = [&](const Value* value) {
      const Value*& copy = copies[value];
      if (copy != nullptr) return copy;
      return copy = value->constant ? body->add_constant(*value->constant)
                                    : body->add_node(*value->producer, {value->type}).output();
    };
    for (const Node& node : graph_.nodes()) {
      Node copy = node;
      std::ranges::transform(node.inputs, copy.inputs.begin(), copy_of);
      const Node& added = body->add_node(std::move(copy), types_of(node.outputs));
      for (std::size_t index = 0; index < node.outputs.size(); ++index) {
        copies[node.output(index)] = added.output(index);
      }
    }
    for (const Value* output : outputs_) {
      body->add_output(fmt::format("result_{}", body->outputs().size()), copy_of(output));
    }
    return body;
  }

 private:
  Builder& around_;
  Graph graph_;
  Values outputs_;
  std::unordered_set<const Value*> own_values_;
  std::set<std::string> own_symbols_;
};

Size new_size(Builder& b, std::string_view hint, std::vector<NewSize>& sizes) {
  Size size = b.symbols().fresh(hint);
  sizes.push_back({to_text(size)});
  return size;
}

/// Gives each extent of a state that one iteration changes a symbol. Returns whether any did.
bool free_changed_extents(Builder& b, const Draft& draft, const Values& next, Types& states,
                          std::vector<NewSize>& sizes) {
  require(next.size() >= states.size(), "its body gives {}, but has {}",
          counted(next.size(), "value"), counted(states.size(), "state"));
  const std::size_t before = sizes.size();
  for (std::size_t index = 0; index < states.size(); ++index) {
    Type& state = states[index];
    require(next[index]->dtype() == state.dtype && next[index]->rank() == state.rank(),
            "a state must keep its element type and rank, but {} becomes {}", state,
            next[index]->type);
    for (std::int64_t axis = 0; axis < state.rank(); ++axis) {
      Size& extent = state.shape[axis];
      if (draft.is_known_outside(extent) &&
          !draft.known_equal(extent, next[index]->shape()[axis])) {
        extent = new_size(b, "state", sizes);
      }
    }
  }
  return sizes.size() > before;
}

/// Completes `op`, a `Loop` or a `While`. The body is made anew until its states' types settle.
template <class Op>
Values add_loop(Builder& b, Op op, std::optional<Size> count, Values operands, const Step& step) {
  op.states = std::ssize(operands);
  op.results = types_of(operands);
  while (true) {
    Draft draft(b);
    for (const NewSize& size : op.sizes) draft.own(size);
    const Value* index = draft.add_input({DType::Int64, {}});
    Values states;
    for (const Type& type : op.results) states.push_back(draft.add_input(type));
    const Values& given = draft.fill([&](Builder& inner) { return step(inner, index, states); });
    if (free_changed_extents(b, draft, given, op.results, op.sizes)) continue;

    for (const Value* row : std::span(given).subspan(states.size())) {
      if (!count) count = new_size(b, "iterations", op.sizes);
      Type& stacked = op.results.emplace_back(Type{row->dtype(), {*count}});
      for (const Size& extent : row->shape()) {
        stacked.shape.push_back(draft.is_known_outside(extent) ? extent
                                                               : new_size(b, "row", op.sizes));
      }
    }
    Values captures;
    draft.collect_captures(captures);
    operands.insert(operands.end(), captures.begin(), captures.end());
    return b.apply(std::move(op), operands, {draft.close(captures)});
  }
}

}  // namespace

std::optional<bool> known_truth(const Value* condition) {
  if (!condition->constant || condition->constant->tensor.element_count() != 1) return std::nullopt;
  return elements<std::int64_t>(condition->constant->tensor)[0] != 0;
}

Values branch(Builder& b, const Value* condition, const Branch& if_true, const Branch& if_false) {
  if (const auto known = known_truth(condition)) return *known ? if_true(b) : if_false(b);
  Draft first(b);
  const Types ones = types_of(first.fill(if_true));
  Draft second(b);
  const Types others = types_of(second.fill(if_false));
  require(ones.size() == others.size(), "one branch gives {}, and the other {}",
          counted(ones.size(), "tensor"), others.size());

  If op = {ones, {}};
  for (std::size_t index = 0; index < ones.size(); ++index) {
    const Type& other = others[index];
    require(ones[index].dtype == other.dtype && ones[index].rank() == other.rank(),
            "its branches must agree in element type and rank, but give {} and {}\n"
            "  hint: if the condition is about an input's shape, fix that with --shape",
            ones[index], other);
    for (std::int64_t axis = 0; axis < other.rank(); ++axis) {
      Size& extent = op.results[index].shape[axis];
      if (!first.is_known_outside(extent) || !b.symbols().known_equal(extent, other.shape[axis])) {
        extent = new_size(b, "branch", op.sizes);
      }
    }
  }
  Values captures;
  first.collect_captures(captures);
  second.collect_captures(captures);
  Bodies bodies = {first.close(captures), second.close(captures)};
  captures.insert(captures.begin(), condition);
  return b.apply(std::move(op), captures, std::move(bodies));
}

Values loop(Builder& b, const Size& count, const Values& initial, const Step& step) {
  if (count != 1) {
    Loop op;
    op.count = count;
    return add_loop(b, op, count, initial, step);
  }
  // One step of a decoder, say, which is faster without the loop.
  Values results = step(b, b.size(0), initial);
  for (std::size_t row = initial.size(); row < results.size(); ++row) {
    results[row] = b.unsqueeze(results[row], {0});
  }
  return results;
}

Values loop_while(Builder& b, const Values& initial, const Step& step) {
  return add_loop(b, While(), std::nullopt, initial, step);
}

Values scan(Builder& b, const Values& initial, const Values& sequences, const ScanStep& step) {
  std::optional<Size> count;
  for (const Value* sequence : sequences) {
    require(sequence->rank() > 0, "{} has no axis to scan", sequence->type);
    const Size& length = sequence->shape()[0];
    count = b.symbols().unify(count.value_or(length), length, "the lengths of scanned tensors");
  }
  if (!count) fail("it has nothing to scan");
  return loop(b, *count, initial, [&](Builder& inner, const Value* index, const Values& states) {
    Values slices;
    for (const Value* sequence : sequences) slices.push_back(row_at(inner, sequence, index));
    return step(inner, states, slices);
  });
}

const Value* row_at(Builder& b, const Value* x, const Value* index) {
  return b.call(Gather{0}, {x, index});
}

const Value* reverse_rows(Builder& b, const Value* x) {
  require(x->rank() > 0, "{} has no axis to reverse", x->type);
  const Size& count = x->shape()[0];
  return count == 1 ? x : b.slice(x, 0, count - 1, count, -1);
}

}  // namespace offramp::ops
