#include "import/onnx/onnx.h"

#include <algorithm>
#include <array>

#include "fold/meter.h"
#include "import/onnx/importers.h"
#include "import/onnx/scope.h"

namespace offramp::onnx {
namespace {

constexpr std::int64_t kOldestOpset = 7;
constexpr std::int64_t kNewestOpset = 28;

/// Whether it means in every older opset what it does in the oldest that is read. Tools that give a
/// model the lowest opset that will do write 1 for such nodes.
bool is_original(const NodeDef& node) {
  static constexpr auto kOperators =
      std::to_array<std::string_view>({"ArgMax",        "ArgMin",        "Constant",
                                       "Conv",          "ConvTranspose", "DepthToSpace",
                                       "Flatten",       "Gather",        "GlobalAveragePool",
                                       "GlobalMaxPool", "Hardmax",       "Identity",
                                       "LRN",           "LogSoftmax",    "LpNormalization",
                                       "MatMul",        "MaxPool",       "MaxRoiPool",
                                       "Not",           "Shape",         "Size",
                                       "Slice",         "Softmax",       "Softplus",
                                       "Softsign",      "SpaceToDepth",  "Squeeze",
                                       "TopK",          "Transpose",     "Unsqueeze"});
  return node.domain.empty() && std::ranges::count(kOperators, node.op) > 0;
}

void expect_known_opset(const Opsets& opsets, const GraphDef& graph, std::string_view user) {
  const auto own = opsets.find("");
  if (own == opsets.end()) return;
  const std::int64_t oldest = std::ranges::all_of(graph.nodes, is_original) ? 1 : kOldestOpset;
  require(own->second >= oldest && own->second <= kNewestOpset,
          "{} uses opset {}, and Offramp reads {} to {}\n"
          "  hint: onnx.version_converter can change a model's opset",
          user, own->second, kOldestOpset, kNewestOpset);
}

void add_graphs(const Attributes& attributes, std::vector<const GraphDef*>& graphs) {
  for (const auto& [name, attribute] : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphDef>>(&attribute)) {
      graphs.push_back(graph->get());
    }
  }
}

Graph import_graph(Scope::Import& import, const ShapeRanges& shapes) {
  Graph graph;
  declare_inputs(graph, import.model.inputs, shapes, {.hint = "export it with that axis dynamic"});
  const Items outputs = Scope::import_main(import, graph);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const std::string& name = import.model.graph.outputs[index];
    graph.add_output(name, to_tensor(outputs[index], "the output " + in_quotes(name)));
  }
  return graph;
}

Graph import_parsed(Model model, std::size_t bytes, const ShapeRanges& shapes,
                    const passes::InputAxes& at_one, std::vector<passes::InputAxes>* stretchable) {
  expect_known_opset(model.opsets, model.graph, "it");
  require(!model.graph.outputs.empty(), "it has no outputs");
  expect_known_operators(model);
  for (const auto [input, axis] : at_one) {
    if (auto& shape = model.inputs.at(input).shape) shape->at(axis) = 1;
  }
  const auto attempt = [&](Scope::Import& import) {
    const FoldingMeter meter(bytes);
    Graph graph = import_graph(import, shapes);
    if (stretchable != nullptr)
      *stretchable = passes::find_stretchable_axes(graph, import.measured);
    return graph;
  };
  // A size that has a name is known only once the call is under way, so that is the last resort.
  Scope::Import plain = {model};
  try {
    return attempt(plain);
  } catch (const Error&) {
    if (!plain.has_long_sizes) throw;
  }
  Scope::Import naming = {model, /*names_long_sizes=*/true};
  return attempt(naming);
}

}  // namespace

void expect_known_operators(const Model& model) {
  std::map<std::string, const NodeDef*> unknown;
  std::set<const FunctionDef*> called;
  std::vector<const GraphDef*> graphs = {&model.graph};
  for (std::size_t next = 0; next < graphs.size(); ++next) {
    for (const NodeDef& node : graphs[next]->nodes) {
      add_graphs(node.attributes, graphs);
      const FunctionDef* function = model.function_of(node);
      if (function == nullptr) {
        if (!importers().all().contains(full_name(node))) unknown.emplace(full_name(node), &node);
      } else if (called.insert(function).second) {
        expect_known_opset(function->opsets, function->body,
                           "the function " + in_quotes(full_name(node)));
        add_graphs(function->defaults, graphs);
        graphs.push_back(&function->body);
      }
    }
  }
  if (unknown.empty()) return;
  std::vector<std::string> uses;
  uses.reserve(unknown.size());
  for (const auto& [name, node] : unknown) {
    uses.push_back(fmt::format("{} in {}", in_quotes(name), node->source));
  }
  fail("unsupported operator{} {}", uses.size() > 1 ? "s" : "", fmt::join(uses, ", "));
}

Graph import_model(std::string_view bytes, const std::optional<std::filesystem::path>& folder,
                   const ShapeRanges& shapes, const passes::InputAxes& at_one,
                   std::vector<passes::InputAxes>* stretchable) {
  return import_parsed(parse_model(bytes, folder), bytes.size(), shapes, at_one, stretchable);
}

Graph import_model(const ParsedModel& parsed, const ShapeRanges& shapes,
                   const passes::InputAxes& at_one, std::vector<passes::InputAxes>* stretchable) {
  return import_parsed(*parsed.model, parsed.bytes, shapes, at_one, stretchable);
}

}  // namespace offramp::onnx
