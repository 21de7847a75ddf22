#include "ir/graph.h"

#include "ir/operands.h"

namespace offramp {
namespace {

void collect_extents(const Values& values, std::set<std::string>& names) {
  for (const Value* value : values) {
    for (const Size& size : value->shape()) size.collect_symbols(names);
  }
}

}  // namespace

std::set<std::string> Node::defined_symbols() const {
  std::set<std::string> names;
  if (!op.holds_sizes()) return names;
  op.read_sizes({.defined = [&](const NewSize& size) { names.insert(size.name); }});
  return names;
}

std::set<std::string> Node::used_symbols() const {
  std::set<std::string> names;
  collect_symbols(names);
  for (const std::string& name : defined_symbols()) names.erase(name);
  return names;
}

void Node::collect_symbols(std::set<std::string>& names) const {
  op.read_sizes({.used = [&](const Size& size) { size.collect_symbols(names); }});
  collect_extents(inputs, names);
  collect_extents(outputs, names);
  for (const auto& body : bodies) names.merge(body->free_symbols());
}

Types types_of(const Values& values) {
  Types types;
  types.reserve(values.size());
  for (const Value* value : values) types.push_back(value->type);
  return types;
}

/// Each kind of thing has an arena of its own, so a walk over the graph reads a few dense streams.
struct Graph::Storage {
  Arena for_values;
  Arena for_shapes;
  Arena for_nodes;
  Arena for_lists;
  std::pmr::deque<Value> values{&for_values};
  std::pmr::deque<Node> nodes{&for_nodes};
};

Graph::Graph(Symbols symbols)
    : symbols_(std::make_shared<Symbols>(std::move(symbols))),
      storage_(std::make_shared<Storage>()) {}

const std::pmr::deque<Node>& Graph::nodes() const { return storage_->nodes; }
const std::pmr::deque<Value>& Graph::values() const { return storage_->values; }

Graph Graph::empty_part() const {
  Graph part;
  part.symbols_ = symbols_;
  return part;
}

Graph Graph::share() const {
  Graph copy = *this;
  copy.symbols_ = std::make_shared<Symbols>(*symbols_);
  return copy;
}

Graph::Storage& Graph::own_storage() {
  invariant(storage_.use_count() == 1, "a graph that grows shares no nodes");
  return *storage_;
}

const Value* Graph::add_value(Value value) {
  // Much work on shapes is quadratic in their rank. NumPy has the same limit.
  constexpr std::int64_t kMaxRank = 64;
  require(value.rank() <= kMaxRank, "a tensor has rank {}, and the limit is {}", value.rank(),
          kMaxRank);
  Storage& storage = own_storage();
  return &storage.values.emplace_back(
      Value{.type = {value.dtype(),
                     Shape(std::move(value.type.shape), Shape::allocator_type(storage.for_shapes))},
            .producer = value.producer,
            .number = static_cast<std::uint32_t>(storage.values.size()),
            .layout = value.layout,
            .constant = std::move(value.constant),
            .name = std::move(value.name)});
}

const Value* Graph::add_input(std::string name, Type type, Layout layout) {
  return inputs_.emplace_back(
      add_value({.type = std::move(type), .layout = layout, .name = std::move(name)}));
}

const Value* Graph::add_constant(Constant constant) {
  Type type = type_of(constant.tensor);
  return add_value({.type = std::move(type), .constant = std::move(constant)});
}

const Node& Graph::add_node(Node node) {
  Operands operands(node, symbols());
  Types results = node.op.infer(operands);
  for (const Type& type : results) {
    if (is_static(type.shape)) element_count(evaluate(type.shape));
  }
  return add_node(std::move(node), std::move(results));
}

const Node& Graph::add_node(Node node, Types results, std::span<const Layout> layouts) {
  Storage& storage = own_storage();
  const Values::allocator_type in_arena(storage.for_lists);
  Node& added =
      storage.nodes.emplace_back(Node{.op = std::move(node.op),
                                      .inputs = Values(node.inputs, in_arena),
                                      .bodies = std::move(node.bodies),
                                      .source = std::move(node.source),
                                      .outputs = Values(in_arena),
                                      .number = static_cast<std::uint32_t>(storage.nodes.size())});
  added.outputs.reserve(results.size());
  for (std::size_t index = 0; index < results.size(); ++index) {
    const Layout layout = layouts.empty() ? Layout::RowMajor : layouts[index];
    added.outputs.push_back(
        add_value({.type = std::move(results[index]), .producer = &added, .layout = layout}));
  }
  return added;
}

void Graph::add_output(std::string name, const Value* value) {
  outputs_.push_back({std::move(name), value});
}

Types Graph::output_types() const {
  Types types;
  for (const Output& output : outputs_) types.push_back(output.value->type);
  return types;
}

std::set<std::string> Graph::free_symbols() const {
  std::set<std::string> names;
  collect_extents(inputs_, names);
  std::set<std::string> defined;
  for (const Node& node : nodes()) {
    node.collect_symbols(names);
    defined.merge(node.defined_symbols());
  }
  for (const std::string& name : defined) names.erase(name);
  return names;
}

}  // namespace offramp
