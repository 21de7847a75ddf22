#include "ops/control.h"

#include <algorithm>

#include "fold/sizes.h"
#include "import/folding.h"
#include "import/onnx/importers.h"
#include "import/onnx/item_flow.h"

namespace offramp::onnx {
namespace {

template <class List>
List joined(List first, const List& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// What follows the first `count` entries.
template <class List>
List after(const List& list, std::size_t count) {
  return {list.begin() + std::min(count, list.size()), list.end()};
}

Values if_then_else(Builder& b, Site& node) {
  const Value* given = node.input(0);
  const auto branch = [&](const char* name, bool truth) -> ItemBranch {
    require(node.has(name), "the attribute {} is missing", name);
    return
        [&, name, truth](Builder& inner) { return node.inline_branch(inner, name, given, truth); };
  };
  const ItemBranch if_true = branch("then_branch", true);
  const ItemBranch if_false = branch("else_branch", false);
  return node.give(branch_items(b, node.decided(given), if_true, if_false));
}

/// ONNX's Loop, which becomes the plainest of: a counted loop, a `While`, or its body repeated.
class LoopImporter {
 public:
  LoopImporter(Builder& b, Site& node) : b_(b), node_(node), initial_(after(node.items(), 2)) {
    if (const Value* given = node.optional_input(0)) {
      require(given->dtype() == DType::Int64, "the trip count must be int64, but is {}",
              given->type);
      limit_ = b.reshape(given, {});
    }
    const Value* condition = node.optional_input(1);
    heeds_condition_ = condition != nullptr || limit_ == nullptr;
    condition_ = condition != nullptr ? to_condition(b, condition) : b.scalar(1, DType::Bool);
    if (limit_ != nullptr)
      condition_ = b.binary(ops::BinaryKind::And, condition_, b.less(0, limit_));
  }

  Items import() {
    const auto is_tensor = [](const Item& item) {
      return std::holds_alternative<const Value*>(item);
    };
    if (!std::ranges::all_of(initial_, is_tensor) || node_.captures_sequence("body")) {
      if (std::optional<Items> results = unrolled()) return *std::move(results);
    }
    // Only importing the body tells whether it can stop early. If not, this loop is left unused.
    Iteration last = conditional();
    last.states.erase(last.states.begin());
    require(stops_early_ || limit_ != nullptr, "it never ends");
    // A count that is data must come to the host, which is worth it only to size what it gives.
    const bool has_rows = !last.rows.empty() || !std::ranges::all_of(last.states, is_tensor);
    if (!stops_early_ && (has_rows || (known_sizes(limit_) && known_sizes(condition_)))) {
      last = counted_loop();
    }
    return joined(last.states, Items(last.rows.begin(), last.rows.end()));
  }

 private:
  struct Step {
    const Value* goes_on;
    Items states;
    Values rows;
  };

  /// A body may declare its counter and its condition as vectors of one element.
  const Value* as_declared(Builder& b, std::size_t position, const Value* number) {
    const auto body = node_.get<std::shared_ptr<const GraphDef>>("body");
    const bool is_vector =
        position < body->inputs.size() && body->inputs_with_axes.contains(body->inputs[position]);
    return is_vector ? folding(b).reshape(number, {1}) : number;
  }

  Step iterate(Builder& b, const Value* index, const Items& states) {
    // An iteration only runs if the condition held.
    const Value* yes = b.scalar(1, DType::Bool);
    const Items own = {as_declared(b, 0, index), as_declared(b, 1, yes)};
    const Items given = node_.inline_graph_items(b, "body", joined(own, states));
    require(given.size() > states.size(), "its body has {}, but needs at least {}",
            counted(given.size(), "output"), states.size() + 1);
    const auto rows = given.begin() + 1 + std::ssize(states);
    return {heeds_condition_ ? to_condition(b, to_tensor(given[0], "a condition")) : yes,
            {given.begin() + 1, rows},
            to_tensors({rows, given.end()}, "a scan output")};
  }

  Iteration conditional() {
    const auto body = [&](Builder& b, const Value* index, const Items& states) {
      Step next = iterate(b, index, after(states, 1));
      stops_early_ = ops::known_truth(next.goes_on) != true;
      if (limit_ != nullptr) {
        next.goes_on =
            b.binary(ops::BinaryKind::And, next.goes_on, b.less(b.add(index, 1), limit_));
      }
      return Iteration{joined({next.goes_on}, next.states), next.rows};
    };
    return loop_items(b_, std::nullopt, joined({condition_}, initial_), body);
  }

  Iteration counted_loop() {
    const auto known = known_sizes(limit_);
    const Size count = known && ops::known_truth(node_condition()) == true
                           ? b_.symbols().simplify(max(known->at(0), 0))
                           : node_.size(b_.select(condition_, limit_, 0));
    return loop_items(b_, count, initial_,
                      [&](Builder& b, const Value* index, const Items& states) {
                        const Step next = iterate(b, index, states);
                        return Iteration{next.states, next.rows};
                      });
  }

  const Value* node_condition() const {
    const Value* given = node_.optional_input(1);
    return given != nullptr ? given : b_.scalar(1, DType::Bool);
  }

  /// Repeating the body keeps the shape of each tensor in a sequence. Nothing if the count is not
  /// known.
  std::optional<Items> unrolled() {
    constexpr std::int64_t kMaxIterations = 4096;
    Items states = initial_;
    std::vector<Values> rows;
    const Value* goes_on = condition_;
    for (std::int64_t index = 0; ops::known_truth(goes_on) != false; ++index) {
      if (!ops::known_truth(goes_on) || index == kMaxIterations) return std::nullopt;
      const Step next = iterate(b_, b_.size(index), states);
      states = next.states;
      rows.resize(next.rows.size());
      for (std::size_t row = 0; row < rows.size(); ++row) {
        rows[row].push_back(b_.unsqueeze(next.rows[row], {0}));
      }
      goes_on = next.goes_on;
      if (limit_ != nullptr) {
        goes_on = b_.binary(ops::BinaryKind::And, goes_on, b_.less(b_.size(index + 1), limit_));
      }
    }
    for (const Values& parts : rows) states.emplace_back(b_.concat(parts, 0));
    // With no iteration, the types of the rows are still to be found.
    return states.size() < node_.output_count() ? std::nullopt : std::optional(states);
  }

  Builder& b_;
  Site& node_;
  Items initial_;
  const Value* limit_ = nullptr;
  const Value* condition_ = nullptr;  // Whether there is a first iteration.
  bool heeds_condition_ = false;
  bool stops_early_ = false;
};

/// A list with an entry for each of `count` tensors, which is all zeros unless given.
Dims one_each(Site& node, const std::string& name, std::size_t count) {
  Dims list = node.integers(name, Dims(count, 0));
  require(list.size() == count, "{} has {}, but needs {}", name, counted(list.size(), "value"),
          count);
  return list;
}

Dims directions(Site& node, const std::string& name, std::size_t count) {
  Dims list = one_each(node, name, count);
  require(std::ranges::all_of(list, [](std::int64_t flag) { return flag == 0 || flag == 1; }),
          "{} may hold only 0 and 1, but is {}", name, list);
  return list;
}

/// A Scan's operands from `first` on: the initial states, and the scanned tensors.
std::pair<Values, Values> scan_operands(Site& node, std::size_t first) {
  Values states = to_tensors(after(node.items(), first), "each input");
  const auto count = node.get<std::int64_t>("num_scan_inputs");
  require(count >= 1 && count <= std::ssize(states), "num_scan_inputs is {}, but there are {}",
          count, counted(states.size(), "input"));
  const Values scanned = after(states, states.size() - count);
  states.resize(states.size() - count);
  return {states, scanned};
}

Values scan_step(Builder& b, Site& node, const Values& states, const Values& slices) {
  Values given = node.inline_graph(b, "body", joined(states, slices));
  require(given.size() >= states.size(), "its body has {}, but needs at least {}",
          counted(given.size(), "output"), states.size());
  return given;
}

Values scan(Builder& b, Site& node) {
  auto [initial, scanned] = scan_operands(node, 0);
  const Dims input_axes = one_each(node, "scan_input_axes", scanned.size());
  const Dims input_directions = directions(node, "scan_input_directions", scanned.size());
  for (std::size_t index = 0; index < scanned.size(); ++index) {
    scanned[index] = move_axis(b, scanned[index], input_axes[index], 0);
    if (input_directions[index] == 1) scanned[index] = ops::reverse_rows(b, scanned[index]);
  }
  Values results = ops::scan(b, initial, scanned, [&](Builder& inner, auto& states, auto& slices) {
    return scan_step(inner, node, states, slices);
  });

  const std::span<const Value*> rows = std::span(results).subspan(initial.size());
  const Dims output_axes = one_each(node, "scan_output_axes", rows.size());
  const Dims output_directions = directions(node, "scan_output_directions", rows.size());
  for (std::size_t index = 0; index < rows.size(); ++index) {
    if (output_directions[index] == 1) rows[index] = ops::reverse_rows(b, rows[index]);
    rows[index] = move_axis(b, rows[index], 0, output_axes[index]);
  }
  return results;
}

/// One member of an opset 8 batch. Past `length`, which may be null, states rest and rows are 0.
Values scan_member(Builder& b, Site& node, const Values& initial, const Values& scanned,
                   const Value* length) {
  const Dims reversed = directions(node, "directions", scanned.size());
  Size count = scanned[0]->rank() > 0 ? scanned[0]->shape()[0] : 0;
  for (const Value* x : scanned) {
    require(x->rank() > 0, "a scanned tensor needs an axis for the batch and one to scan");
    count = b.symbols().unify(count, x->shape()[0], "the lengths of scanned tensors");
  }
  const Value* last = b.sub(length != nullptr ? length : b.size(count), 1);
  return ops::loop(
      b, count, initial, [&](Builder& inner, const Value* index, const Values& states) {
        // The body never sees the padding, which need not be valid for it.
        const Value* forwards = inner.max(inner.min(index, last), 0);
        const Value* backwards = inner.max(inner.sub(last, index), 0);
        Values slices;
        for (const Value* x : scanned) {
          slices.push_back(
              ops::row_at(inner, x, reversed[slices.size()] == 1 ? backwards : forwards));
        }
        Values given = scan_step(inner, node, states, slices);
        for (std::size_t at = 0; length != nullptr && at < given.size(); ++at) {
          const Value* idle = at < states.size() ? states[at] : inner.scalar(0, given[at]->dtype());
          given[at] = inner.select(inner.less_equal(index, last), given[at], idle);
        }
        return given;
      });
}

/// In opset 8 every operand has a batch axis first, and the scan runs along the second.
Values batched_scan(Builder& b, Site& node) {
  const auto [initial, scanned] = scan_operands(node, 1);
  const Value* lengths = node.optional_input(0);
  Values batched = joined(initial, scanned);
  if (lengths != nullptr) {
    require(lengths->rank() == 1, "sequence_lens must be a vector, but is {}", lengths->type);
    batched.push_back(b.cast(lengths, DType::Int64));
  }
  const std::ptrdiff_t state_count = std::ssize(initial);
  return ops::scan(b, {}, batched, [&](Builder& inner, const Values&, Values member) {
    const Value* length = lengths != nullptr ? member.back() : nullptr;
    if (length != nullptr) member.pop_back();
    const auto split = member.begin() + state_count;
    return scan_member(inner, node, {member.begin(), split}, {split, member.end()}, length);
  });
}

}  // namespace

void add_control(Importers& table) {
  table.add("If", if_then_else);
  table.add("Loop", [](Builder& b, Site& node) {
    node.ignore("body");
    return node.give(LoopImporter(b, node).import());
  });
  table.add("Scan", [](Builder& b, Site& node) {
    return node.opset() < 9 ? batched_scan(b, node) : scan(b, node);
  });
}

}  // namespace offramp::onnx
