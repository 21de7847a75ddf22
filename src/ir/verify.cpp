#include "ir/verify.h"

#include <algorithm>

#include "ir/operands.h"

namespace offramp {
namespace {

class Verifier {
 public:
  Verifier(const Graph& graph, std::set<std::string> known)
      : graph_(graph), symbols_(graph.symbols()), known_(std::move(known)) {}

  void run() {
    std::set<std::string> names;
    for (const Value* input : graph_.inputs()) {
      require(names.insert(input->name).second, "two inputs are named {}", in_quotes(input->name));
      check_layout(input);
      for (const Size& size : input->shape()) {
        if (const auto name = size.as_symbol()) known_.insert(*name);
      }
    }
    for (const Value* input : graph_.inputs()) {
      std::set<std::string> needed;
      for (const Size& size : input->shape()) size.collect_symbols(needed);
      expect_known(needed);
    }
    for (const Node& node : graph_.nodes()) {
      try {
        check(node);
      } catch (const Error& error) {
        fail("{} at {}: {}", node.op.label(), node.source, error.what());
      }
    }
    for (const Output& output : graph_.outputs()) {
      require(is_defined(output.value, graph_.nodes().size()), "the output {} is not defined",
              in_quotes(output.name));
    }
    for (const State& state : graph_.states()) check(state);
  }

 private:
  /// Whether it is this graph's, and there once so many nodes have run.
  bool is_defined(const Value* value, std::size_t nodes) const {
    const auto& values = graph_.values();
    return value != nullptr && value->number < values.size() && &values[value->number] == value &&
           (value->producer == nullptr || value->producer->number < nodes);
  }

  static void check_layout(const Value* value) {
    require(value->layout == Layout::RowMajor || value->rank() >= 3,
            "{} has no channels to put last", value->type);
  }

  void expect_known(const std::set<std::string>& names) const {
    for (const std::string& name : names) {
      require(symbols_.ranges().contains(name), "the size {} is not declared", name);
      require(known_.contains(name), "the size {} is used before anything defines it", name);
    }
  }

  bool same(const Type& left, const Type& right) const {
    return left.dtype == right.dtype &&
           std::ranges::equal(left.shape, right.shape, [&](const Size& one, const Size& other) {
             return symbols_.known_equal(one, other);
           });
  }

  void check(const Node& node) {
    for (const Value* input : node.inputs) {
      require(is_defined(input, node.number), "an operand is used before it is defined");
    }
    expect_known(node.used_symbols());
    for (const std::string& name : node.defined_symbols()) {
      require(known_.insert(name).second, "the size {} is defined twice", name);
      expect_known({name});
    }
    for (const auto& body : node.bodies) Verifier(*body, known_).run();

    Operands operands(node, symbols_);
    const Types expected = node.op.infer(operands);
    const auto same_type = [&](const Type& left, const Type& right) { return same(left, right); };
    if (!std::ranges::equal(expected, node.outputs, same_type, {}, &Value::type)) {
      fail("its results are {}, not {}", fmt::join(expected, ", "),
           fmt::join(types_of(node.outputs), ", "));
    }
    for (const Value* output : node.outputs) check_layout(output);
  }

  void check(const State& state) const {
    require(state.input < graph_.inputs().size() && state.output < graph_.outputs().size(),
            "a state names an input or output that does not exist");
    const Value* input = graph_.inputs()[state.input];
    const Type initial = type_of(state.initial);
    const bool is_repeated = initial == Type{input->dtype(), {}} && is_static(input->shape()) &&
                             bit_width(input->dtype()) >= 8;
    require((is_repeated || same(input->type, initial)) &&
                same(input->type, graph_.outputs()[state.output].value->type),
            "the state {} changes its type", in_quotes(input->name));
  }

  const Graph& graph_;
  Symbols symbols_;  // A copy, since type rules add to it.
  std::set<std::string> known_;
};

}  // namespace

void verify(const Graph& graph) { Verifier(graph, {}).run(); }

}  // namespace offramp
