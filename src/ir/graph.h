#pragma once

#include <deque>
#include <memory>
#include <memory_resource>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/op.h"
#include "ir/origin.h"
#include "ir/source.h"
#include "ir/symbols.h"
#include "support/reflect.h"

namespace offramp {

class Graph;
struct Node;

/// The graphs nested in a control-flow node. They see only what the node passes as inputs.
using Bodies = std::vector<std::shared_ptr<const Graph>>;

/// How a value lies in memory. It never changes what an operator means.
OFFRAMP_ENUM(Layout, RowMajor, ChannelsLast);

/// A graph input, a constant, or a result of a node.
struct Value {
  Type type;
  const Node* producer = nullptr;
  std::uint32_t number = 0;  ///< A graph numbers its values from 0.
  Layout layout = Layout::RowMajor;
  std::optional<Constant> constant = std::nullopt;
  std::string name = {};  ///< Of a graph input.

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
  std::int64_t rank() const { return type.rank(); }
};

struct Node {
  Op op;
  Values inputs;
  Bodies bodies = {};
  SharedSource source = {};
  Values outputs = {};
  std::uint32_t number = 0;  ///< Its position in its graph.

  const Value* input(std::size_t index) const { return inputs.at(index); }
  const Value* output(std::size_t index = 0) const { return outputs.at(index); }

  /// The symbols whose values it finds, and those that must be known before it runs.
  std::set<std::string> defined_symbols() const;
  std::set<std::string> used_symbols() const;

  /// Adds those that it uses, and perhaps some that it defines.
  void collect_symbols(std::set<std::string>& names) const;
};

/// The operator that made `value`, if it is a T.
template <class T>
const T* produced_by(const Value* value) {
  return value->producer != nullptr ? value->producer->op.as<T>() : nullptr;
}

Types types_of(const Values& values);

struct Output {
  std::string name;
  const Value* value = nullptr;
};

/// An input and an output that are one tensor, which a Context keeps between calls.
struct State {
  std::size_t input = 0;
  std::size_t output = 0;
  Tensor initial;  ///< Of the state's shape, or of none if every element starts as that one.
};

/// Nodes in an order in which they can run. A graph only grows: a pass builds a new one.
class Graph {
 public:
  explicit Graph(Symbols symbols = {});
  Graph(Graph&&) noexcept = default;
  Graph& operator=(Graph&&) noexcept = default;

  /// An empty graph that shares this one's symbols, to hold a part of it.
  Graph empty_part() const;

  /// A copy that has the very same nodes and values. While both live, neither may gain any.
  Graph share() const;
  bool shares_nodes_with(const Graph& other) const { return storage_ == other.storage_; }

  const Value* add_input(std::string name, Type type, Layout layout = Layout::RowMajor);
  const Value* add_constant(Constant constant);

  /// Adds a node with the results that its type rule gives.
  const Node& add_node(Node node);

  /// Adds a node whose results are already known.
  const Node& add_node(Node node, Types results, std::span<const Layout> layouts = {});

  void add_output(std::string name, const Value* value);
  void add_state(State state) { states_.push_back(std::move(state)); }

  const Values& inputs() const { return inputs_; }
  const std::pmr::deque<Node>& nodes() const;
  const std::pmr::deque<Value>& values() const;
  const std::vector<Output>& outputs() const { return outputs_; }
  const std::vector<State>& states() const { return states_; }
  Types output_types() const;

  Symbols& symbols() { return *symbols_; }
  const Symbols& symbols() const { return *symbols_; }

  /// The symbols that it needs from its caller.
  std::set<std::string> free_symbols() const;

 private:
  struct Storage;

  Graph(const Graph&) = default;

  Storage& own_storage();
  const Value* add_value(Value value);

  std::shared_ptr<Symbols> symbols_;
  std::shared_ptr<Storage> storage_;
  Values inputs_;
  std::vector<Output> outputs_;
  std::vector<State> states_;
};

}  // namespace offramp
