#include "import/onnx/onnx.h"

#include <algorithm>

#include "fold/meter.h"
#include "import/onnx/lookup.h"
#include "import/onnx/ports.h"
#include "import/onnx/scope.h"
#include "support/log.h"

namespace offramp::onnx {
namespace {

constexpr std::int64_t kNewestOpset = 28;

void expect_known_opset(const Opsets& opsets, std::string_view user) {
  const auto own = opsets.find("");
  if (own == opsets.end()) return;
  require(own->second >= 1 && own->second <= kNewestOpset,
          "{} uses opset {}, and Offramp reads 1 to {}\n"
          "  hint: onnx.version_converter can change a model's opset",
          user, own->second, kNewestOpset);
}

void add_graphs(const Attributes& attributes, std::vector<const GraphDef*>& graphs) {
  for (const auto& [name, attribute] : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphDef>>(&attribute)) {
      graphs.push_back(graph->get());
    }
  }
}

Graph import_graph(const Model& model, std::size_t bytes, const ShapeRanges& shapes,
                   const passes::InputAxes& at_one, Convention* convention) {
  Ports ports(model, shapes, at_one);
  const auto attempt = [&](Scope::Import& import) {
    const FoldingMeter meter(bytes);
    Graph graph;
    const Items outputs = Scope::import_main(import, graph, ports.add_inputs(graph));
    ports.add_outputs(graph, outputs, import.outputs_of_any_rank);
    if (convention != nullptr) {
      *convention = ports.convention();
      convention->stretchable = passes::find_stretchable_axes(graph, import.measured);
    }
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

bool has_declared_ranks(const Model& model, const Graph& graph) {
  return std::ranges::all_of(graph.outputs(), [&](const Output& output) {
    const auto declared = model.output_shapes.find(output.name);
    return declared == model.output_shapes.end() || declared->second.empty() ||
           declared->second.size() == output.value->shape().size();
  });
}

/// The model with the highest rank that suits it for the tensors of the sequences that declare
/// none. Nothing if it has no such sequence, or sets that rank no limit.
std::optional<Model> with_ranks_of_sequences(const Model& model, std::size_t bytes,
                                             const ShapeRanges& shapes) {
  constexpr std::size_t kUnlimited = 7;
  const auto lacks_rank = [&](const DeclaredInput& input) {
    return !input.shape && model.sequence_inputs.contains(input.name) &&
           !shapes.contains(input.name);
  };
  if (std::ranges::none_of(model.inputs, lacks_rank)) return std::nullopt;
  for (std::size_t rank = kUnlimited; rank > 0; --rank) {
    Model ranked = model;
    for (DeclaredInput& input : ranked.inputs) {
      if (lacks_rank(input)) input.shape.emplace(rank, "");
    }
    try {
      if (!has_declared_ranks(model, import_graph(ranked, bytes, shapes, {}, nullptr))) continue;
    } catch (const Error&) {
      continue;
    }
    return rank < kUnlimited ? std::optional(std::move(ranked)) : std::nullopt;
  }
  return std::nullopt;
}

Graph import_parsed(const Model& model, std::size_t bytes, const ShapeRanges& shapes,
                    const passes::InputAxes& at_one, Convention* convention) {
  expect_known_opset(model.opsets, "it");
  require(!model.graph.outputs.empty(), "it has no outputs");
  expect_known_operators(model);
  Graph graph;
  try {
    graph = import_graph(model, bytes, shapes, at_one, convention);
  } catch (const Error&) {
    const std::optional<Model> ranked = with_ranks_of_sequences(model, bytes, shapes);
    if (!ranked) throw;
    graph = import_graph(*ranked, bytes, shapes, at_one, convention);
  }
  const FailingBranches failing = find_failing_branches(graph);
  for (const std::string& cause : failing.by_data) {
    log(LogLevel::Warning, "a call may end in this error: {}", cause);
  }
  return graph;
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
        if (!has_importer(node)) unknown.emplace(full_name(node), &node);
      } else if (called.insert(function).second) {
        expect_known_opset(function->opsets, "the function " + in_quotes(full_name(node)));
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
                   Convention* convention) {
  return import_parsed(parse_model(bytes, folder), bytes.size(), shapes, at_one, convention);
}

Graph import_model(const ParsedModel& parsed, const ShapeRanges& shapes,
                   const passes::InputAxes& at_one, Convention* convention) {
  return import_parsed(*parsed.model, parsed.bytes, shapes, at_one, convention);
}

}  // namespace offramp::onnx
