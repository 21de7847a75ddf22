#include "passes/check_indices.h"

#include <algorithm>
#include <unordered_map>

#include "ops/builder.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/sampling.h"
#include "passes/passes.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

// The name of the state's output goes on with a line for each check, so a saved graph has them.
constexpr std::string_view kVerdictName = "offramp: index checks";

// Verdicts are combined by taking the least. Even a float holds this one exactly.
constexpr std::int32_t kAllValid = 1 << 24;

using Complaints = std::vector<std::string>;

struct Indices {
  const Value* value;
  Shape extents;  // One for all indices, or one for each coordinate along their last axis.
  bool may_be_negative = true;
};

std::optional<Indices> indices_of(const Node& node) {
  const auto along = [&](std::int64_t axis) {
    return Indices{node.input(1), {node.input(0)->shape()[axis]}};
  };
  const auto coordinates = [&](std::int64_t axis) {
    const auto first = node.input(0)->shape().begin() + axis;
    return Indices{node.input(1), Shape(first, first + node.input(1)->shape().back().constant())};
  };
  if (const auto* op = node.op.as<ops::Gather>()) return along(op->axis);
  if (const auto* op = node.op.as<ops::GatherElements>()) return along(op->axis);
  if (const auto* op = node.op.as<ops::ScatterElements>()) return along(op->axis);
  if (const auto* op = node.op.as<ops::GatherNd>()) return coordinates(op->batch_axes);
  if (node.op.as<ops::ScatterNd>()) return coordinates(0);
  if (node.op.as<ops::RoiAlign>() || node.op.as<ops::RoiPool>()) {
    return Indices{node.input(2), {node.input(0)->shape()[0]}, false};
  }
  return std::nullopt;
}

bool are_known_valid(const Indices& indices, const Symbols& symbols) {
  if (product(indices.value->shape()) == 0) return true;
  if (!indices.value->constant) return false;
  std::vector<double> least;
  for (const Size& extent : indices.extents) least.push_back(symbols.bounds(extent).min);
  std::size_t position = 0;
  return std::ranges::all_of(elements<double>(indices.value->constant->tensor), [&](double index) {
    const double extent = least[position++ % least.size()];
    return index < extent && index >= (indices.may_be_negative ? -extent : 0);
  });
}

/// `number` if any index is out of range, and else kAllValid.
const Value* verdict_on(Builder& b, const Indices& indices, std::int32_t number) {
  const Value* given = indices.value;
  const Dims shape = indices.extents.size() == 1 ? Dims() : Dims{std::ssize(indices.extents)};
  const Value* extents = b.sizes(indices.extents, shape, given->dtype());
  const Value* is_low =
      indices.may_be_negative ? b.less(given, b.sub(0, extents)) : b.less(given, 0);
  const Value* blame = b.scalar(number, DType::Int32);
  const Value* each = b.select(is_low, blame, b.select(b.less(given, extents), kAllValid, blame));
  // With one more element there is a least, even of no indices.
  const Value* line = b.concat(
      {b.reshape(each, {product(each->shape())}), b.full({1}, kAllValid, DType::Int32)}, 0);
  return b.reduce(ops::ReduceKind::Min, line, {0});
}

bool needs_checks(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    const std::optional<Indices> indices = indices_of(node);
    return (indices && !are_known_valid(*indices, graph.symbols())) ||
           std::ranges::any_of(node.bodies, [](const auto& body) { return needs_checks(*body); });
  });
}

template <class T>
void insert_at(std::vector<T>& list, std::size_t position, T item) {
  list.insert(list.begin() + static_cast<std::ptrdiff_t>(position), std::move(item));
}

/// Where the verdict so far comes in among a graph's inputs, and goes out among its outputs.
struct Passage {
  std::size_t input;
  std::size_t output;
};

/// Copies a graph, and threads a verdict through it.
class Checker {
 public:
  Checker(const Graph& graph, Complaints& complaints)
      : graph_(graph), complaints_(complaints), result_(graph.symbols()), builder_(result_) {}

  Graph run(Passage passage, bool is_nested) && {
    Values inputs = graph_.inputs();
    insert_at<const Value*>(inputs, passage.input, nullptr);
    for (const Value* input : inputs) {
      if (input == nullptr) verdict_ = result_.add_input("offramp: no fault", verdict_type());
      if (input != nullptr) copies_[input] = result_.add_input(input->name, input->type);
    }
    for (const Node& node : graph_.nodes()) add(node);

    std::vector<Output> outputs = graph_.outputs();
    for (Output& output : outputs) output.value = copy_of(output.value);
    const std::string name =
        is_nested ? "verdict" : fmt::format("{}\n{}", kVerdictName, fmt::join(complaints_, "\n"));
    insert_at(outputs, passage.output, {name, verdict_});
    for (const Output& output : outputs) result_.add_output(output.name, output.value);
    return std::move(result_);
  }

 private:
  static Type verdict_type() { return {DType::Int32, {1}}; }

  const Value* copy_of(const Value* value) {
    const Value*& copy = copies_[value];
    if (copy == nullptr) copy = result_.add_constant(value->constant.value());
    return copy;
  }

  void add(const Node& original) {
    Node node = {original.op, {}, original.bodies, original.source};
    for (const Value* input : original.inputs) node.inputs.push_back(copy_of(input));
    check(node);
    Types types = types_of(original.outputs);
    const std::optional<std::size_t> position = pass_through_bodies(node);
    if (position) insert_at(types, *position, verdict_type());
    Values results = result_.add_node(std::move(node), types).outputs;
    if (position) {
      verdict_ = results[*position];
      std::erase(results, verdict_);
    }
    for (std::size_t index = 0; index < results.size(); ++index) {
      copies_[original.output(index)] = results[index];
    }
  }

  void check(const Node& node) {
    const std::optional<Indices> indices = indices_of(node);
    if (!indices || are_known_valid(*indices, result_.symbols())) return;
    std::string complaint = fmt::format("{}: an index is out of range for {} of {}", node.source,
                                        indices->extents.size() == 1 ? "an extent" : "extents",
                                        fmt::join(indices->extents, ", "));
    std::ranges::replace(complaint, '\n', ' ');
    builder_.set_source(node.source);
    const auto number = static_cast<std::int32_t>(complaints_.size());
    verdict_ = builder_.min(verdict_, verdict_on(builder_, *indices, number));
    complaints_.push_back(std::move(complaint));
  }

  /// The verdict becomes an `If`'s first capture and first result, or a loop's last state.
  /// Returns its position among the results.
  std::optional<std::size_t> pass_through_bodies(Node& node) {
    if (std::ranges::none_of(node.bodies, [](const auto& body) { return needs_checks(*body); })) {
      return std::nullopt;
    }
    const auto extend = [&](auto op, std::size_t operand, Passage passage) {
      insert_at(op.results, passage.output, verdict_type());
      insert_at(node.inputs, operand, verdict_);
      node.op = make_op(std::move(op));
      for (auto& body : node.bodies) {
        body = std::make_shared<Graph>(Checker(*body, complaints_).run(passage, true));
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
  Complaints& complaints_;
  Graph result_;
  Builder builder_;
  std::unordered_map<const Value*, const Value*> copies_;
  const Value* verdict_ = nullptr;
};

}  // namespace

Graph check_indices(Graph graph) {
  if (!needs_checks(graph)) return graph;
  Complaints complaints;
  const Passage passage = {graph.inputs().size(), graph.outputs().size()};
  Graph checked = Checker(graph, complaints).run(passage, false);
  for (const State& state : graph.states()) checked.add_state(state);
  checked.add_state(
      {passage.input, passage.output, make_tensor(DType::Int32, {1}, Dims{kAllValid})});
  // The bounds that are constant fold away.
  return remove_dead_code(fold(checked));
}

std::optional<std::size_t> find_verdict(const Graph& graph) {
  if (graph.states().empty()) return std::nullopt;
  const State& last = graph.states().back();
  const bool is_verdict = graph.outputs()[last.output].name.starts_with(kVerdictName) &&
                          last.initial.dtype() == DType::Int32 && last.initial.element_count() == 1;
  return is_verdict ? std::optional(graph.states().size() - 1) : std::nullopt;
}

void expect_valid_indices(const Graph& graph, std::int32_t verdict) {
  if (verdict == kAllValid) return;
  std::string_view lines = graph.outputs()[graph.states().back().output].name;
  for (std::int32_t line = 0; line <= verdict && !lines.empty(); ++line) {
    lines.remove_prefix(std::min(lines.find('\n'), lines.size() - 1) + 1);
  }
  fail("{}", lines.substr(0, lines.find('\n')));
}

}  // namespace offramp::passes
