#include "import/onnx/item_flow.h"

#include <algorithm>

#include "import/folding.h"
#include "import/onnx/forms.h"
#include "import/onnx/packed.h"
#include "ops/control.h"

namespace offramp::onnx {
namespace {

constexpr std::string_view kFailingBranch = "it takes a branch that fails: ";
constexpr std::string_view kOnlyBranch = "an If whose other branch fails";

// These leave a body that is half made.

/// The items need other forms than it was begun with.
struct StartAgain {};

struct IllTyped {
  bool branch = false;
  std::string cause;
};

/// What the two branches of an If have given so far.
class Branches {
 public:
  Branches(Builder& b, const Value* condition)
      : condition_(Condition::of(condition)), outside_(b.symbols()) {}

  /// The true one comes first.
  ops::Branch flattened(const ItemBranch& branch, bool truth) {
    return [this, &branch, truth](Builder& plain) {
      Builder b = folding(plain);
      Items items;
      try {
        items = branch(b);
      } catch (const Error& error) {
        throw IllTyped{truth, error.what()};
      }
      if (!is_settled_) truth ? remember(items) : settle(items);
      return flatten(b, forms_, items);
    };
  }

  Items items_in(std::span<const Value* const> results) const {
    return take_items(forms_, results);
  }

 private:
  void remember(const Items& items) {
    forms_ = forms_of(items, outside_);
    for (const Item& item : items) {
      const auto* tensor = std::get_if<const Value*>(&item);
      types_.push_back(tensor != nullptr ? std::optional((*tensor)->type) : std::nullopt);
    }
  }

  void settle(const Items& items) {
    const Forms common = common_forms(forms_, forms_of(items, outside_));
    for (std::size_t index = 0; index < items.size(); ++index) {
      const std::optional<Type>& one = types_[index];
      const auto* other = std::get_if<const Value*>(&items[index]);
      if (!one || other == nullptr || one->rank() == (*other)->rank()) continue;
      throw RanksDiffer{
          condition_, index,
          fmt::format("its branches give {} and {}, and the rank of a tensor cannot vary there\n"
                      "  hint: if the condition is about an input's shape, fix that with --shape",
                      *one, (*other)->type)};
    }
    const bool fits = std::ranges::equal(forms_, common, &Form::is_laid_out_as);
    forms_ = common;
    is_settled_ = true;
    if (!fits) throw StartAgain();
  }

  Condition condition_;
  Outside outside_;
  Forms forms_;
  std::vector<std::optional<Type>> types_;  // Of the first branch's tensors.
  bool is_settled_ = false;
};

/// Imports the one branch that can be, for the calls in which `condition` is `truth`.
Items only_branch(Builder& b, const Value* condition, bool truth, const ItemBranch& branch,
                  std::string_view cause) {
  cause = cause.substr(0, cause.find('\n'));
  const Value* is_taken = truth ? condition : b.unary(ops::UnaryKind::Not, condition);
  if (const std::optional<Size> size = Condition::of(is_taken).size) {
    b.symbols().require(
        {1, Requirement::Relation::AtMost, *size, fmt::format("{} ({})", kOnlyBranch, cause)});
    return branch(b);
  }
  const SharedSource source = b.source();
  Items items = branch(b);
  b.set_source(source);
  for (Item& item : items) {
    item = expecting(b, item, is_taken, fmt::format("{}{}", kFailingBranch, cause));
  }
  return items;
}

/// A loop that carries each of its states from one iteration to the next.
Iteration carrying_loop(Builder& b, const std::optional<Size>& count, const Items& initial,
                        const ItemStep& step) {
  const Outside outside(b.symbols());
  Forms forms = forms_of(initial, outside);
  const auto body = [&](Builder& plain, const Value* index, const Values& states) {
    Builder inner = folding(plain);
    std::span<const Value* const> rest = states;
    const Iteration next = step(inner, index, take_items(forms, rest));
    Forms common = common_forms(forms, forms_of(next.states, outside));
    if (std::exchange(forms, common) != common) throw StartAgain();
    Values given = flatten(inner, forms, next.states);
    given.insert(given.end(), next.rows.begin(), next.rows.end());
    return given;
  };
  while (true) {
    try {
      const Values first = flatten(b, forms, initial);
      const Values results =
          count ? ops::loop(b, *count, first, body) : ops::loop_while(b, first, body);
      std::span<const Value* const> rest = results;
      Items states = take_items(forms, rest);
      return {std::move(states), Values(rest.begin(), rest.end())};
    } catch (const StartAgain&) {
      // Forms only ever become more general, so this ends.
      continue;
    }
  }
}

const Packed* head_of(const Item& item) {
  const auto* sequence = std::get_if<Sequence>(&item);
  return sequence != nullptr && sequence->head ? &*sequence->head : nullptr;
}

/// Whether an iteration, whose nodes are those of `body`, does nothing with one of its `states` but
/// append tensors of one shape that never changes.
bool only_appends(const Graph& body, const Items& states, const Iteration& next, std::size_t state,
                  const Outside& outside) {
  const Packed* before = head_of(states[state]);
  const Packed* after = head_of(next.states[state]);
  if (before == nullptr || after == nullptr || after->elements != before->elements) return false;
  const auto is_the_same = [&](const Item& item) {
    const Item content = content_of(item);
    return head_of(content) != nullptr && head_of(content)->elements == before->elements;
  };
  // Until its length is the loop's own symbol, reading that leaves no trace.
  const Size& length = before->shapes->shape()[0];
  const auto reads = [&](const Node& node) {
    return std::ranges::count(node.inputs, before->elements) > 0 ||
           std::ranges::count(node.inputs, before->shapes) > 0 ||
           node.used_symbols().contains(to_text(length));
  };
  const Values& added = std::get<Sequence>(next.states[state]).tail;
  const auto is_steady = [&](const Value* x) {
    return x->type == added[0]->type &&
           std::ranges::all_of(x->shape(), [&](const Size& one) { return outside.knows(one); });
  };
  return !outside.knows(length) && !added.empty() && std::ranges::all_of(added, is_steady) &&
         std::ranges::count_if(next.states, is_the_same) == 1 &&
         std::ranges::none_of(body.nodes(), reads);
}

/// A loop that gives what it appends to the states `growing` as rows, and so never copies them.
Iteration appending_loop(Builder& b, const std::optional<Size>& count, const Items& initial,
                         const ItemStep& step, const std::vector<std::size_t>& growing) {
  Items emptied = initial;
  for (const std::size_t state : growing) {
    emptied[state] = Sequence{std::get<Sequence>(initial[state]).dtype};
  }
  Iteration last =
      carrying_loop(b, count, emptied, [&](Builder& inner, const Value* index, const Items& given) {
        Iteration next = step(inner, index, given);
        for (const std::size_t state : growing) {
          const Item added = std::exchange(next.states[state], emptied[state]);
          next.rows.push_back(as_rows(inner, pack(inner, std::get<Sequence>(added))));
        }
        return next;
      });
  const std::size_t own_rows = last.rows.size() - growing.size();
  for (std::size_t index = 0; index < growing.size(); ++index) {
    const Value* rows = last.rows[own_rows + index];
    Shape shape(rows->shape().begin() + 1, rows->shape().end());
    shape[0] = shape[0] * rows->shape()[0];
    const Packed first = pack(b, std::get<Sequence>(initial[growing[index]]));
    last.states[growing[index]] =
        Sequence{rows->dtype(), append(b, first, pack_rows(b, b.reshape(rows, shape)))};
  }
  last.rows.resize(own_rows);
  return last;
}

}  // namespace

const Value* to_condition(Builder& b, const Value* x) {
  require(x->dtype() == DType::Bool, "a condition must be bool, but is {}", x->type);
  return b.reshape(x, {});
}

Items branch_items(Builder& b, const Value* condition, const ItemBranch& if_true,
                   const ItemBranch& if_false) {
  const Value* truth = to_condition(b, condition);
  if (const auto known = ops::known_truth(truth)) return *known ? if_true(b) : if_false(b);
  Branches branches(b, condition);
  while (true) {
    try {
      return branches.items_in(ops::branch(b, truth, branches.flattened(if_true, true),
                                           branches.flattened(if_false, false)));
    } catch (const StartAgain&) {
      continue;
    } catch (const IllTyped& failed) {
      return only_branch(b, truth, !failed.branch, failed.branch ? if_false : if_true,
                         failed.cause);
    }
  }
}

FailingBranches find_failing_branches(const Graph& graph) {
  FailingBranches found;
  for (const Requirement& requirement : graph.symbols().requirements()) {
    if (requirement.why.starts_with(kOnlyBranch)) found.by_sizes.insert(requirement.why);
  }
  for (const Node& node : graph.nodes()) {
    const auto* check = node.op.as<ops::Expect>();
    if (check != nullptr && check->complaint.starts_with(kFailingBranch)) {
      found.by_data.insert(fmt::format("{}: {}", node.source, check->complaint));
    }
    for (const auto& body : node.bodies) {
      FailingBranches within = find_failing_branches(*body);
      found.by_data.merge(within.by_data);
      found.by_sizes.merge(within.by_sizes);
    }
  }
  return found;
}

Iteration loop_items(Builder& b, const std::optional<Size>& count, const Items& initial,
                     const ItemStep& step) {
  const Outside outside(b.symbols());
  std::vector<std::size_t> growing;
  const Iteration last =
      carrying_loop(b, count, initial, [&](Builder& inner, const Value* index, const Items& given) {
        Iteration next = step(inner, index, given);
        growing.clear();
        for (std::size_t state = 0; state < std::min(given.size(), next.states.size()); ++state) {
          if (only_appends(inner.graph(), given, next, state, outside)) growing.push_back(state);
        }
        return next;
      });
  // Only importing the body tells that. The first loop is then left unused.
  return growing.empty() ? last : appending_loop(b, count, initial, step, growing);
}

}  // namespace offramp::onnx
