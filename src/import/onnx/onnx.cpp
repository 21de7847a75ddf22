#include "import/onnx/onnx.h"

#include <queue>
#include <unordered_map>

#include "fold/constants.h"
#include "fold/sizes.h"
#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

constexpr std::int64_t kOldestOpset = 7;
constexpr std::int64_t kNewestOpset = 28;

std::string full_name(const NodeDef& node) {
  return node.domain.empty() ? node.op : node.domain + "." + node.op;
}

/// Names every unknown operator at once, so that the user learns of them all in one try.
void expect_known_operators(const GraphDef& graph) {
  std::map<std::string, const NodeDef*> unknown;
  for (const NodeDef& node : graph.nodes) {
    if (!importers().all().contains(full_name(node))) unknown.emplace(full_name(node), &node);
  }
  if (unknown.empty()) return;
  std::vector<std::string> uses;
  uses.reserve(unknown.size());
  for (const auto& [name, node] : unknown) {
    uses.push_back(fmt::format("{} in {}", in_quotes(name), node->source));
  }
  fail("unsupported operator{} {}", uses.size() > 1 ? "s" : "", fmt::join(uses, ", "));
}

/// The file's own order if that is valid, as it should be, and else the nearest that is.
std::vector<const NodeDef*> in_running_order(const std::vector<NodeDef>& nodes) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : nodes[index].outputs) {
      if (!name.empty()) producers.emplace(name, index);
    }
  }
  std::vector<std::vector<std::size_t>> readers(nodes.size());
  std::vector<std::size_t> awaited(nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : nodes[index].inputs) {
      if (!producers.contains(name)) continue;
      readers[producers[name]].push_back(index);
      ++awaited[index];
    }
    if (awaited[index] == 0) ready.push(index);
  }
  std::vector<const NodeDef*> order;
  while (!ready.empty()) {
    const std::size_t index = ready.top();
    ready.pop();
    order.push_back(&nodes[index]);
    for (const std::size_t reader : readers[index]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    require(awaited[index] == 0, "{} depends on a cycle in the graph", nodes[index].source);
  }
  return order;
}

/// Shapes and axes must be known to type a node, so small values are folded as they appear.
std::optional<Values> fold_small(Builder& builder, const Node& node) {
  constexpr std::int64_t kMaxElements = 4096;
  if (std::optional<Values> sizes = fold_sizes(builder, node)) return sizes;
  const auto is_small = [](const Value* input) {
    return input->constant && input->constant->tensor.element_count() <= kMaxElements;
  };
  return std::ranges::all_of(node.inputs, is_small) ? fold_constants(builder, node) : std::nullopt;
}

class GraphImporter {
 public:
  GraphImporter(const Model& model, Graph& graph) : model_(model), builder_(graph, fold_small) {}

  void import(const GraphDef& definition) {
    Graph& graph = builder_.graph();
    for (const Value* input : graph.inputs()) define(input->name, input);
    for (const auto& [name, tensor] : definition.initializers) {
      define(name, graph.add_constant(Constant::weight(name, tensor)));
    }
    for (const NodeDef* node : in_running_order(definition.nodes)) {
      try {
        import(*node);
      } catch (const Error& error) {
        fail("{}: {}", node->source, error.what());
      }
    }
    for (const std::string& name : definition.outputs) graph.add_output(name, lookup(name));
  }

 private:
  void import(const NodeDef& node) {
    const auto opset = model_.opsets.find(node.domain);
    require(opset != model_.opsets.end(), "the model names no opset for it");
    Values inputs;
    for (const std::string& name : node.inputs)
      inputs.push_back(name.empty() ? nullptr : lookup(name));

    builder_.set_source(node.source);
    Site site(node, opset->second, inputs, builder_);
    const Values results = importers().all().at(full_name(node))(builder_, site);
    site.expect_all_attributes_read();
    for (std::size_t index = 0; index < node.outputs.size(); ++index) {
      if (!site.wants_output(index)) continue;
      require(index < results.size() && results[index] != nullptr, "output {} is not supported",
              index);
      define(node.outputs[index], results[index]);
    }
  }

  void define(const std::string& name, const Value* value) {
    require(values_.emplace(name, value).second, "the value {} is defined twice", in_quotes(name));
  }

  const Value* lookup(const std::string& name) const {
    const auto found = values_.find(name);
    if (found == values_.end()) fail("nothing defines the value {}", in_quotes(name));
    return found->second;
  }

  const Model& model_;
  Builder builder_;
  std::unordered_map<std::string, const Value*> values_;
};

}  // namespace

Graph import_model(std::string_view bytes, const std::optional<std::filesystem::path>& folder,
                   const ShapeRanges& shapes) {
  const Model model = parse_model(bytes, folder);
  if (const auto own = model.opsets.find(""); own != model.opsets.end()) {
    require(own->second >= kOldestOpset && own->second <= kNewestOpset,
            "it uses opset {}, and Offramp reads {} to {}\n"
            "  hint: onnx.version_converter can change a model's opset",
            own->second, kOldestOpset, kNewestOpset);
  }
  require(!model.graph.outputs.empty(), "it has no outputs");
  expect_known_operators(model.graph);
  Graph graph;
  declare_inputs(graph, model.graph.inputs, shapes);
  GraphImporter(model, graph).import(model.graph);
  return graph;
}

}  // namespace offramp::onnx
