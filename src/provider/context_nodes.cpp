#include "provider/context_nodes.h"

#include <climits>

#include "compiler/compiled_model.h"
#include "import/onnx/external_data.h"
#include "provider/graph_reader.h"
#include "support/digest.h"
#include "support/files.h"

namespace offramp::provider {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOperator = "EPContext";
constexpr const char* kDomain = "com.microsoft";
constexpr const char* kContents = "ep_cache_context";
constexpr const char* kEmbeds = "embed_mode";
constexpr const char* kSource = "source";

template <class T>
T attribute_of(Ort::ConstNode node, const std::string& name, T fallback) {
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    if (attribute.GetName() == name) return value_of<T>(attribute);
  }
  return fallback;
}

Ort::OpAttr text_attribute(const char* name, std::string_view text) {
  return {name, text.data(), static_cast<int>(text.size()), ORT_OP_ATTR_STRING};
}

Ort::OpAttr flag_attribute(const char* name, std::int64_t value) {
  return {name, &value, 1, ORT_OP_ATTR_INT};
}

std::string joined(const std::vector<std::string_view>& pieces) {
  std::string contents;
  for (const std::string_view piece : pieces) {
    require(contents.size() + piece.size() <= INT_MAX,
            "a program of over 2 GB cannot be embedded\n"
            "  hint: write the model to a file, with ep.context_embed_mode set to 0");
    contents += piece;
  }
  return contents;
}

/// It is named after its contents, so that it never replaces a program that another model needs.
std::string write_beside(const fs::path& model, const std::vector<std::string_view>& pieces) {
  std::string name =
      fmt::format("{}_{}.ofr", model.stem().string(), Digest().add_joined(pieces).text());
  write_file(model.parent_path() / name, pieces);
  return name;
}

std::shared_ptr<CompiledModel> load_program(Ort::ConstNode node, const fs::path& model,
                                            const Settings& settings) {
  const Options options = machine_options(settings.options);
  std::string contents = attribute_of<std::string>(node, kContents, "");
  if (attribute_of<std::int64_t>(node, kEmbeds, 1) != 0) {
    return CompiledModel::load(Bytes(std::move(contents)), node.GetName(), options);
  }
  const fs::path& path = model.empty() ? settings.context_model.path : model;
  require(!path.empty(),
          "its program is the file {}, which a model in memory cannot find\n"
          "  hint: give the model's path, or set ep.context_file_path to it",
          in_quotes(contents));
  return CompiledModel::load(onnx::file_beside_model(path.parent_path(), contents), options);
}

}  // namespace

bool is_context_node(Ort::ConstNode node) {
  return node.GetOperatorType() == kOperator && node.GetDomain() == kDomain &&
         attribute_of<std::string>(node, kSource, "") == kName;
}

Part read_context_node(Ort::ConstNode node, const fs::path& model, const Settings& settings) try {
  Part part = {load_program(node, model, settings), names_of(node.GetInputs()),
               names_of(node.GetOutputs())};
  const std::size_t inputs = part.model->inputs().size();
  const std::size_t outputs = part.model->outputs().size();
  require(inputs == part.inputs.size() && outputs == part.outputs.size(),
          "it has {} and {}, but its program has {} and {}", counted(part.inputs.size(), "input"),
          counted(part.outputs.size(), "output"), inputs, outputs);
  return part;
} catch (const Error& error) {
  fail("the EPContext node {}: {}", in_quotes(node.GetName()), error.what());
}

Ort::Node write_context_node(const Part& part, const std::string& name, const fs::path& model,
                             const Settings& settings) {
  const Settings::ContextModel& wanted = settings.context_model;
  // Unless it is told where, ONNX Runtime writes the new model beside the old.
  const fs::path& path = wanted.path.empty() ? model : wanted.path;
  const bool embeds = wanted.embeds || path.empty();
  const ProgramFile file = part.model->to_file(/*with_graph=*/true);
  const std::vector<Bytes> encoded = encode_program_file(file);
  const std::vector<std::string_view> pieces = views_of(encoded);

  const std::string whole_name = wanted.node_prefix + name;
  std::vector<Ort::OpAttr> attributes;
  attributes.push_back(
      text_attribute(kContents, embeds ? joined(pieces) : write_beside(path, pieces)));
  attributes.push_back(flag_attribute(kEmbeds, embeds ? 1 : 0));
  attributes.push_back(flag_attribute("main_context", 1));
  attributes.push_back(text_attribute(kSource, kName));
  attributes.push_back(text_attribute("ep_sdk_version", OFFRAMP_VERSION));
  attributes.push_back(text_attribute("partition_name", whole_name));
  return {kOperator, kDomain, whole_name, part.inputs, part.outputs, attributes};
}

}  // namespace offramp::provider
