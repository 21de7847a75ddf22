#include "ir/graph.h"

#include "ir/operands.h"
#include "support/printable.h"

namespace offramp {
namespace {

void collect_symbols(const Values& values, std::set<std::string>& names) {
  for (const Value* value : values) {
    for (const Size& size : value->shape()) size.collect_symbols(names);
  }
}

/// Much work on shapes is quadratic in their rank. NumPy has the same limit.
Type with_modest_rank(Type type) {
  constexpr std::int64_t kMaxRank = 64;
  require(type.rank() <= kMaxRank, "a tensor has rank {}, and the limit is {}", type.rank(),
          kMaxRank);
  return type;
}

}  // namespace

std::string to_text(const Source& source) {
  std::vector<std::string> details = {printable_name(source.op), printable_name(source.location)};
  std::erase(details, "");
  const std::string node = source.name.empty() ? "a node" : "node " + in_quotes(source.name);
  return details.empty() ? node : fmt::format("{} ({})", node, fmt::join(details, ", "));
}

std::set<std::string> Node::defined_symbols() const {
  std::set<std::string> names;
  op.visit_sizes({.defined = [&](const NewSize& size) { names.insert(size.name); }});
  return names;
}

std::set<std::string> Node::used_symbols() const {
  std::set<std::string> names;
  op.visit_sizes({.used = [&](Size& size) { size.collect_symbols(names); }});
  collect_symbols(inputs, names);
  collect_symbols(outputs, names);
  for (const auto& body : bodies) names.merge(body->free_symbols());
  for (const std::string& name : defined_symbols()) names.erase(name);
  return names;
}

Types types_of(const Values& values) {
  Types types;
  types.reserve(values.size());
  for (const Value* value : values) types.push_back(value->type);
  return types;
}

Graph Graph::empty_part() const {
  Graph part;
  part.symbols_ = symbols_;
  return part;
}

const Value* Graph::add_input(std::string name, Type type, Layout layout) {
  values_.push_back(
      {.type = with_modest_rank(std::move(type)), .name = std::move(name), .layout = layout});
  return inputs_.emplace_back(&values_.back());
}

const Value* Graph::add_constant(Constant constant) {
  Type type = with_modest_rank(type_of(constant.tensor));
  values_.push_back({.type = std::move(type), .constant = std::move(constant)});
  return &values_.back();
}

const Node& Graph::add_node(Node node) {
  Operands operands(types_of(node.inputs), node.bodies, symbols());
  const Types results = node.op.infer(operands);
  for (const Type& type : results) {
    if (is_static(type.shape)) element_count(evaluate(type.shape));
  }
  return add_node(std::move(node), results);
}

const Node& Graph::add_node(Node node, const Types& results, std::span<const Layout> layouts) {
  Node& added = nodes_.emplace_back(std::move(node));
  added.outputs.clear();
  for (std::size_t index = 0; index < results.size(); ++index) {
    const Layout layout = layouts.empty() ? Layout::RowMajor : layouts[index];
    values_.push_back(
        {.type = with_modest_rank(results[index]), .producer = &added, .layout = layout});
    added.outputs.push_back(&values_.back());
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
  collect_symbols(inputs_, names);
  for (const Node& node : nodes_) names.merge(node.used_symbols());
  for (const Node& node : nodes_) {
    for (const std::string& name : node.defined_symbols()) names.erase(name);
  }
  return names;
}

}  // namespace offramp
