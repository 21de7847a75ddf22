#include "passes/checks.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "device/settlement.h"
#include "fold/constants.h"
#include "ir/bodies.h"
#include "ir/tables.h"
#include "ops/builder.h"
#include "ops/control.h"
#include "ops/movement.h"
#include "passes/hazards.h"
#include "passes/overflow.h"
#include "passes/passes.h"

namespace offramp::passes {
namespace {

constexpr std::string_view kVerdictName = "offramp: verdict";
constexpr std::string_view kStoredVerdictName = "offramp: index checks";

// Codes count down from here, so the largest is the first. Even a float holds them exactly.
constexpr std::int32_t kFirstCode = 1 << 24;

Type verdict_type() { return {DType::Int32, {1}}; }

Source check_of(Source source) {
  source.name = source.name.empty() ? "check" : "check of " + source.name;
  return source;
}

std::string overflow_message(std::string_view precision) {
  return fmt::format(
      "a result is infinite or NaN in {}, where the inputs do not explain it\n"
      "  hint: compile with such inputs among the samples, so that what overflows stays in fp32, "
      "or with the precision {}",
      precision, precision == "bf16" ? "fp32" : "bf16");
}

/// Where the hazard's demand is met.
const Value* meets(Builder& b, const Hazard& hazard, const Value* x) {
  if (hazard.kind == Hazard::Kind::Truth) return x;
  if (hazard.kind == Hazard::Kind::Divisor) return b.unary(ops::UnaryKind::Not, b.equal(x, 0));
  const Dims shape = hazard.extents.size() == 1 ? Dims() : Dims{std::ssize(hazard.extents)};
  Shape too_low;
  for (const Size& extent : hazard.extents) too_low.push_back(hazard.wraps ? -extent - 1 : -1);
  return b.binary(ops::BinaryKind::And, b.less(b.sizes(too_low, shape, x->dtype()), x),
                  b.less(x, b.sizes(hazard.extents, shape, x->dtype())));
}

/// The sum or the maximum of all of `x`, or 0 if it is empty, as a vector of one element.
const Value* reduce_all(Builder& b, ops::ReduceKind kind, const Value* x) {
  // One block of threads reduces a row, so rows must be neither very long nor very short.
  constexpr std::int64_t kLongestRow = 1 << 16;
  constexpr std::int64_t kShortestRow = 1 << 6;
  constexpr std::int64_t kRow = 1 << 11;
  const Size count = product(x->shape());
  const Bounds bounds = b.symbols().bounds(count);
  if (bounds.max <= kLongestRow) {
    if (bounds.min < 1) x = ops::pad(b, b.reshape(x, {count}), {0}, {1});
    return b.reshape(b.reduce(kind, x, axes_between(0, x->rank())), {1});
  }
  const Size& last = x->shape().back();
  if (last.is_constant() && last.constant() >= kShortestRow && last.constant() <= kLongestRow) {
    return reduce_all(b, kind, b.reduce(kind, x, {x->rank() - 1}));
  }
  const Size rows = floor_div(count, kRow) + 1;
  x = b.reshape(ops::pad(b, b.reshape(x, {count}), {0}, {rows * kRow - count}), {rows, kRow});
  return b.reduce(kind, b.reshape(b.reduce(kind, x, {1}), {rows}), {0});
}

/// A sum passes any infinity or NaN on. Its terms are made too small to overflow it by themselves.
const Value* is_all_finite(Builder& b, const Value* x) {
  const Value* sum = reduce_all(b, ops::ReduceKind::Sum, b.mul(b.widen(x), 0x1p-40));
  return b.less(b.unary(ops::UnaryKind::Abs, sum), INFINITY);
}

/// Gathers the outcomes of checks. Those of one shape share a reduction.
class Tally {
 public:
  explicit Tally(Builder& builder) : b_(builder) {}

  void add(const Value* codes) {
    const Value*& merged = by_shape_[to_text(codes->type)];
    merged = merged == nullptr ? codes : b_.max(merged, codes);
  }

  void add(const Value* is_met, std::int32_t code) {
    add(b_.select(is_met, 0, b_.scalar(code, DType::Int32)));
  }

  /// The verdict on all so far, which are then forgotten.
  const Value* take() {
    const Value* verdict = nullptr;
    for (const auto& [type, codes] : std::exchange(by_shape_, {})) {
      const Value* next =
          codes->type == verdict_type() ? codes : reduce_all(b_, ops::ReduceKind::Max, codes);
      verdict = verdict == nullptr ? next : b_.max(verdict, next);
    }
    return verdict != nullptr ? verdict : b_.full({1}, 0, DType::Int32);
  }

 private:
  Builder& b_;
  std::map<std::string, const Value*> by_shape_;
};

/// The ranges within the body of a node, if there is one around the graph.
IntegerRanges ranges_at_start(const Graph& graph, const Node* around) {
  IntegerRanges ranges(graph.symbols());
  if (const auto* loop = around != nullptr ? around->op.as<ops::Loop>() : nullptr) {
    ranges.assume(graph.inputs()[0], {0, loop->count - 1});
  }
  return ranges;
}

bool has_hazards(const Graph& graph, const Node* around);

bool has_hazards_within(const Node& node) {
  return std::ranges::any_of(node.bodies,
                             [&](const auto& body) { return has_hazards(*body, &node); });
}

bool has_hazards(const Graph& graph, const Node* around) {
  IntegerRanges ranges = ranges_at_start(graph, around);
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    ranges.add(node);
    return node.op.as<ops::Expect>() || !hazards_of(node, ranges).empty() ||
           has_hazards_within(node);
  });
}

template <class List>
void insert_at(List& list, std::size_t position, typename List::value_type item) {
  list.insert(list.begin() + static_cast<std::ptrdiff_t>(position), std::move(item));
}

/// Where the verdict so far comes in among a body's inputs, and goes out among its outputs.
struct Passage {
  std::size_t input;
  std::size_t output;
};

/// Copies a graph, and threads a verdict through it.
class Checker {
 public:
  Checker(const Graph& graph, const Node* around, std::vector<Fault>& faults)
      : graph_(graph),
        around_(around),
        faults_(faults),
        ranges_(ranges_at_start(graph, around)),
        result_(graph.symbols()) {}

  Graph run(bool checks_data, const OverflowWatch& watch, std::string_view precision) && {
    for (const Value* input : graph_.inputs()) copy_input(input);
    for (const Node& node : graph_.nodes()) checks_data ? check(node) : copy(node);
    if (!watch.results.empty()) check_overflow(watch, precision);
    for (const auto& [name, value] : graph_.outputs()) result_.add_output(name, copy_of(value));
    for (const State& state : graph_.states()) result_.add_state(state);
    result_.add_output(std::string(kVerdictName), tally_.take());
    return std::move(result_);
  }

 private:
  Graph run_as_body(Passage passage) && {
    Values inputs = graph_.inputs();
    insert_at(inputs, passage.input, nullptr);
    for (const Value* input : inputs) {
      input != nullptr ? copy_input(input)
                       : tally_.add(result_.add_input("verdict", verdict_type()));
    }
    for (const Node& node : graph_.nodes()) check(node);
    const Value* verdict = tally_.take();
    std::vector<Output> outputs = graph_.outputs();
    for (Output& output : outputs) output.value = copy_of(output.value);
    if (const auto* loop = around_->op.as<ops::While>(); loop && may_never_end(*loop)) {
      const Value* is_sound = builder_.reshape(builder_.equal(verdict, 0), {});
      outputs[0].value = builder_.binary(ops::BinaryKind::And, outputs[0].value, is_sound);
    }
    insert_at(outputs, passage.output, {"verdict", verdict});
    for (const auto& [name, value] : outputs) result_.add_output(name, value);
    return std::move(result_);
  }

  /// Whether a fault can spoil the condition of the loop that this is the body of.
  bool may_never_end(const ops::While& loop) const {
    const auto states = std::span(graph_.inputs()).subspan(1, loop.states);
    std::unordered_set<const Value*> seen;
    for (Values pending = {graph_.outputs()[0].value}; !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      if (!seen.insert(value).second) continue;
      if (fallible_.contains(value->producer)) return true;
      if (value->producer != nullptr) {
        std::ranges::copy(value->producer->inputs, std::back_inserter(pending));
      } else if (const auto state = std::ranges::find(states, value); state != states.end()) {
        pending.push_back(graph_.outputs()[state - states.begin()].value);
      }
    }
    return false;
  }

  void copy_input(const Value* input) {
    copies_[input] = result_.add_input(input->name, input->type);
  }

  const Value* copy_of(const Value* value) {
    const Value*& copy = copies_[value];
    if (copy == nullptr) copy = result_.add_constant(value->constant.value());
    return copy;
  }

  /// `verdict`, if it is given, goes through the node's bodies.
  void copy(const Node& original, const Value* verdict = nullptr) {
    Node node = {original.op, {}, original.bodies, original.source};
    for (const Value* input : original.inputs) node.inputs.push_back(copy_of(input));
    Types types = types_of(original.outputs);
    const std::size_t position = verdict ? pass_through_bodies(node, original, verdict) : 0;
    if (verdict) insert_at(types, position, verdict_type());
    Values results = result_.add_node(std::move(node), types).outputs;
    if (verdict) {
      tally_.add(results[position]);
      results.erase(results.begin() + static_cast<std::ptrdiff_t>(position));
    }
    for (std::size_t index = 0; index < results.size(); ++index) {
      copies_[original.output(index)] = results[index];
    }
  }

  std::int32_t code_for(Fault fault) {
    faults_.push_back(std::move(fault));
    return kFirstCode + 1 - static_cast<std::int32_t>(faults_.size());
  }

  void check(const Node& node) {
    for (const Hazard& hazard : hazards_of(node, ranges_)) {
      fallible_.insert(&node);
      // The layers of a model often index by the same positions.
      const std::string demand = fmt::format("{} {}", hazard.complaint, hazard.uses);
      if (!checked_.emplace(hazard.value, demand).second) continue;
      builder_.set_source(check_of(node.source));
      const Value* is_met = meets(builder_, hazard, copy_of(hazard.value));
      if (hazard.uses != product(hazard.value->shape()) &&
          !result_.symbols().known_at_most(1, hazard.uses)) {
        const Value* is_unused = builder_.equal(builder_.size(hazard.uses), 0);
        is_met = builder_.binary(ops::BinaryKind::Or, is_met, is_unused);
      }
      tally_.add(is_met, code_for({fmt::format("{}: {}", node.source, hazard.complaint)}));
    }
    ranges_.add(node);
    if (node.op.as<ops::Expect>()) {
      copies_[node.output()] = copy_of(node.input(0));
    } else if (has_hazards_within(node)) {
      fallible_.insert(&node);
      copy(node, tally_.take());
    } else {
      copy(node);
    }
  }

  void check_overflow(const OverflowWatch& watch, std::string_view precision) {
    const std::int32_t code = code_for({overflow_message(precision), /*is_overflow=*/true});
    builder_.set_source(check_of(watch.results[0]->producer->source));
    const auto verdict_on = [&](const Values& values) {
      Tally tally(builder_);
      for (const Value* x : values) tally.add(is_all_finite(builder_, copy_of(x)), code);
      return tally.take();
    };
    const Value* verdict = verdict_on(watch.results);
    if (!watch.data.empty()) {
      // One row's NaN may be the input's, and another's an overflow.
      const Value* doubt = builder_.min(verdict, Settlement::kDoubt);
      verdict = builder_.select(builder_.equal(verdict_on(watch.data), 0), verdict, doubt);
    }
    tally_.add(verdict);
  }

  /// The verdict becomes an `If`'s first capture and first result, or a loop's last state.
  /// Returns its position among the results.
  std::size_t pass_through_bodies(Node& node, const Node& original, const Value* verdict) {
    const auto extend = [&](auto op, std::size_t operand, Passage passage) {
      insert_at(op.results, passage.output, verdict_type());
      insert_at(node.inputs, operand, verdict);
      node.op = make_op(std::move(op));
      for (auto& body : node.bodies) {
        body = std::make_shared<Graph>(Checker(*body, &original, faults_).run_as_body(passage));
      }
      return passage.output;
    };
    const auto extend_loop = [&](auto op) {
      const auto last = static_cast<std::size_t>(op.states++);
      return extend(std::move(op), last, {last + 1, last});
    };
    if (const auto* op = node.op.as<ops::Loop>()) return extend_loop(*op);
    if (const auto* op = node.op.as<ops::While>()) return extend_loop(*op);
    return extend(*node.op.as<ops::If>(), 1, {0, 0});
  }

  const Graph& graph_;
  const Node* around_;
  std::vector<Fault>& faults_;
  IntegerRanges ranges_;
  Graph result_;
  Builder builder_{result_, fold_constants};
  Tally tally_{builder_};
  ValueTable<const Value*> copies_{graph_};
  std::set<std::pair<const Value*, std::string>> checked_;
  std::unordered_set<const Node*> fallible_;
};

}  // namespace

std::optional<CheckedGraph> add_checks(const Graph& graph, const Checks& checks) {
  const bool checks_data = checks.of_data && has_hazards(graph, nullptr);
  const OverflowWatch watch =
      checks.lowered_to.empty() ? OverflowWatch() : watch_for_overflow(graph);
  if (!checks_data && watch.results.empty()) return std::nullopt;
  std::vector<Fault> faults;
  Graph checked = Checker(graph, nullptr, faults).run(checks_data, watch, checks.lowered_to);
  return CheckedGraph{std::move(checked), std::move(faults)};
}

std::optional<std::size_t> find_verdict(const Graph& graph) {
  const std::vector<Output>& outputs = graph.outputs();
  const bool has_one = !outputs.empty() && outputs.back().name == kVerdictName &&
                       outputs.back().value->type == verdict_type();
  return has_one ? std::optional(outputs.size() - 1) : std::nullopt;
}

std::unordered_set<const Node*> find_checks(const Graph& graph) {
  const std::optional<std::size_t> verdict = find_verdict(graph);
  if (!verdict) return {};
  NodeTable<bool> is_needed(graph);
  const auto need = [&](const Value* x) {
    if (x->producer != nullptr) is_needed[x->producer] = true;
  };
  for (const Output& output : std::span(graph.outputs()).first(*verdict)) need(output.value);
  std::unordered_set<const Node*> checks;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (is_needed[&node] || !node.defined_symbols().empty()) {
      std::ranges::for_each(node.inputs, need);
    } else {
      checks.insert(&node);
    }
  }
  return checks;
}

const Fault& fault_of(const std::vector<Fault>& faults, std::int32_t code) {
  const std::int64_t index =
      code == Settlement::kDoubt ? std::ssize(faults) - 1 : std::int64_t{kFirstCode} - code;
  require(index >= 0 && index < std::ssize(faults), "the checks of a call gave the unknown code {}",
          code);
  return faults[index];
}

Graph without_stored_verdict(Graph graph) {
  if (graph.states().empty()) return graph;
  const State verdict = graph.states().back();
  if (!graph.outputs()[verdict.output].name.starts_with(kStoredVerdictName) ||
      verdict.input + 1 != graph.inputs().size() || verdict.output + 1 != graph.outputs().size()) {
    return graph;
  }
  Graph result(graph.symbols());
  Values arguments;
  for (const Value* input : std::span(graph.inputs()).first(verdict.input)) {
    arguments.push_back(result.add_input(input->name, input->type));
  }
  arguments.push_back(result.add_constant({verdict.initial}));
  const Values results = inline_body(result, graph, arguments);
  for (std::size_t index = 0; index < verdict.output; ++index) {
    result.add_output(graph.outputs()[index].name, results[index]);
  }
  for (const State& state : std::span(graph.states()).first(graph.states().size() - 1)) {
    result.add_state(state);
  }
  return remove_dead_code(result);
}

}  // namespace offramp::passes
