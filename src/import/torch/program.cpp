#include "import/torch/program.h"

#include <algorithm>
#include <cmath>

#include "import/torch/expression.h"
#include "import/traceback.h"
#include "support/json.h"
#include "support/nesting.h"

namespace offramp::torch {
namespace {

// Json keeps its keys in order, at the price of a linear search for each.
using Document = nlohmann::json;

constexpr std::string_view kArchiveVersion = "0";
constexpr std::int64_t kSchemaMajor = 8;
constexpr std::int64_t kCoordinateLayout = 1;
constexpr std::int64_t kCompressedLayout = 2;
constexpr std::int64_t kStridedLayout = 7;
constexpr int kMaxDepth = 32;
constexpr const char* kNotesFile = "extra/offramp.json";
constexpr std::string_view kExportHint =
    "  hint: save the model with torch.export.save, from torch 2.9 or later";

/// The complex types are numbered in the order of the types of their parts.
std::int64_t type_of_parts(std::int64_t scalar_type) {
  return scalar_type >= 9 && scalar_type <= 11 ? scalar_type - 3 : scalar_type;
}

std::optional<DType> to_dtype(std::int64_t scalar_type) {
  using enum DType;
  static const std::map<std::int64_t, DType> dtypes = {
      {1, UInt8},       {2, Int8},        {3, Int16},           {4, Int32},
      {5, Int64},       {6, Float16},     {7, Float32},         {8, Float64},
      {12, Bool},       {13, BFloat16},   {28, UInt16},         {29, Float8E4M3},
      {30, Float8E5M2}, {33, Float8E8M0}, {31, Float8E4M3Fnuz}, {32, Float8E5M2Fnuz},
      {34, UInt32},     {35, UInt64}};
  const auto found = dtypes.find(type_of_parts(scalar_type));
  return found == dtypes.end() ? std::nullopt : std::optional(found->second);
}

std::string describe_scalar_type(std::int64_t scalar_type) {
  return fmt::format("the dtype numbered {}", scalar_type);
}

/// The name and the value of the one member that a union has.
std::pair<std::string, const Document&> chosen(const Document& json) {
  require(json.is_object() && json.size() == 1, "it is damaged: a union must have one member");
  return {json.begin().key(), json.begin().value()};
}

/// A member that older versions of the schema lack, or that may be null.
const Document& optional_member(const Document& json, const char* key) {
  static const Document nothing;
  return json.contains(key) ? json[key] : nothing;
}

std::optional<std::int64_t> optional_integer(const Document& json) {
  return json.is_number_integer() ? std::optional(json.get<std::int64_t>()) : std::nullopt;
}

double read_float(const Document& json) {
  if (json == "NaN") return NAN;
  if (json == "Infinity") return INFINITY;
  return json == "-Infinity" ? -INFINITY : json.get<double>();
}

std::string read_device(const Document& json) {
  const std::string type = json.at("type");
  const auto index = optional_integer(optional_member(json, "index"));
  return index ? fmt::format("{}:{}", type, *index) : type;
}

ArgumentDef read_memory_format(std::int64_t number) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"contiguous_format", "channels_last", "channels_last_3d", "preserve_format"});
  if (number < 1 || number > std::ssize(kNames)) {
    return {ArgumentDef::Unsupported{"an unknown memory format"}};
  }
  return {Argument{Placement{fmt::format("torch.{}", kNames[number - 1])}}};
}

/// "torch.ops.aten.add.Tensor" is an operator, and "_operator.add" a function of Python's.
void read_target(std::string_view target, NodeDef& node) {
  constexpr std::string_view kOperators = "torch.ops.";
  if (!target.starts_with(kOperators)) {
    node.name = fmt::format("python::{}", target.substr(target.rfind('.') + 1));
    node.source.op = target;
    return;
  }
  target.remove_prefix(kOperators.size());
  node.source.op = target;
  const std::string_view library = target.substr(0, target.find('.'));
  target.remove_prefix(std::min(target.size(), library.size() + 1));
  const std::string_view name = target.substr(0, target.find('.'));
  node.name = library == "aten" ? std::string(name) : fmt::format("{}::{}", library, name);
  node.overload = target.substr(std::min(target.size(), name.size() + 1));
}

/// The stack is "key,path,class" for each module from the outermost in, with ";" between them.
std::string innermost_module(std::string_view stack) {
  stack.remove_prefix(stack.rfind(';') + 1);
  const std::size_t begin = stack.find(',');
  const std::size_t end = stack.rfind(',');
  return begin == end ? "" : std::string(stack.substr(begin + 1, end - begin - 1));
}

void flatten_outputs(const ArgumentDef& output, std::vector<std::string>& names) {
  if (const auto* list = std::get_if<ArgumentDef::List>(&output.value)) {
    for (const ArgumentDef& item : *list) flatten_outputs(item, names);
  } else {
    names.push_back(output.name() != nullptr ? *output.name() : "");
  }
}

void collect_names(const ArgumentDef& argument, std::set<std::string>& names) {
  std::vector<std::string> found;
  flatten_outputs(argument, found);
  names.insert(found.begin(), found.end());
}

/// On the CPU, tracing gives an LSTM's last states one axis more than running does. The shapes of
/// all that is computed from them are then wrong too.
void mark_wrong_shapes(GraphDef& graph) {
  const auto is_wrong = [&](const std::string& name) {
    return graph.tensors.contains(name) && graph.tensors.at(name).has_wrong_shape;
  };
  for (const NodeDef& node : graph.nodes) {
    std::set<std::string> operands;
    for (const NodeDef::Input& input : node.inputs) collect_names(input.argument, operands);
    const bool inherits = std::ranges::any_of(operands, is_wrong);
    for (const std::string& name : node.outputs) {
      if (!graph.tensors.contains(name)) continue;
      TensorDef& tensor = graph.tensors.at(name);
      tensor.has_wrong_shape = inherits || (node.name == "lstm" && tensor.sizes.size() == 4);
    }
  }
}

Program::Port read_port(const Document& spec) {
  using enum Program::Role;
  const auto [kind, body] = chosen(spec);
  if (kind == "user_input" || kind == "constant_input" || kind == "user_output") return {User};
  if (kind == "user_input_mutation") return {User, body.at("user_input_name")};
  if (kind == "token") return {Token};
  require(!kind.starts_with("gradient") && kind != "loss_output",
          "it computes gradients, and Offramp is for inference");
  for (const char* key :
       {"parameter_name", "buffer_name", "tensor_constant_name", "custom_obj_name"}) {
    if (body.contains(key)) return {Weight, body[key]};
  }
  fail("it has an input or output of the unknown kind {}", in_quotes(kind));
}

class Reader {
 public:
  explicit Reader(const ZipReader& archive) : archive_(archive) {}

  Program read() && {
    const std::string model = find_model();
    const Document json = read_document(fmt::format("models/{}.json", model));
    const std::int64_t major = json.at("schema_version").at("major");
    require(major == kSchemaMajor, "it has version {} of the export schema, and Offramp reads {}",
            major, kSchemaMajor);
    read_module(json.at("graph_module"));
    for (const auto& [name, range] : json.at("range_constraints").items()) {
      program_.symbols[name].min = optional_integer(range.at("min_val"));
      program_.symbols[name].max = optional_integer(range.at("max_val"));
    }
    for (const Document& guard : optional_member(json, "guards_code")) {
      program_.guards.push_back(guard);
    }
    read_weights(model, "weights");
    read_weights(model, "constants");
    if (archive_.contains(root_ / kNotesFile)) read_notes(read_document(kNotesFile));
    return std::move(program_);
  }

 private:
  /// Finds the folder that holds everything, and the name of the program in it.
  std::string find_model() {
    std::vector<std::filesystem::path> models;
    for (const std::filesystem::path path : archive_.names()) {
      if (path.parent_path().filename() != "models" || path.extension() != ".json") continue;
      models.push_back(path);
    }
    if (models.empty()) fail_without_model();
    const auto is_other = [](const std::filesystem::path& path) { return path.stem() != "model"; };
    if (!std::ranges::all_of(models, is_other)) std::erase_if(models, is_other);
    if (models.size() > 1) {
      fail("it holds several programs, such as {} and {}", in_quotes(models[0].string()),
           in_quotes(models[1].string()));
    }
    root_ = models[0].parent_path().parent_path();
    require(says("archive_version", kArchiveVersion),
            "its archive_version is not {}, which is the one that Offramp reads", kArchiveVersion);
    require(says("byteorder", "little"), "its weights are not little-endian");
    return models[0].stem();
  }

  /// True also if there is no such file.
  bool says(std::string_view file, std::string_view text) const {
    return !archive_.contains(root_ / file) || archive_.read(root_ / file).view() == text;
  }

  [[noreturn]] void fail_without_model() const {
    const auto has = [&](std::string_view file) {
      return std::ranges::any_of(archive_.names(),
                                 [&](const std::string& entry) { return entry.ends_with(file); });
    };
    require(!has("/constants.pkl"),
            "it is a TorchScript file\n"
            "  hint: give it to offramp.compile in Python, with example_inputs");
    require(!has("/data.pkl"), "it is a pickled checkpoint, which holds no graph\n{}", kExportHint);
    require(!has(".npy"), "it is an .npz archive of arrays, not a model");
    require(!has(".onnx"), "it is a zip archive with an ONNX model in it\n  hint: unpack it first");
    fail("it is a zip archive that holds no exported program\n{}", kExportHint);
  }

  Document read_document(const std::string& file) const {
    return Document::parse(shallow_json(archive_.read(root_ / file).view()));
  }

  void read_weights(const std::string& model, std::string_view kind) {
    const std::string config = fmt::format("data/{0}/{1}_{0}_config.json", kind, model);
    require(archive_.contains(root_ / config), "its {} are pickled or missing\n{}", kind,
            kExportHint);
    const Document json = read_document(config);
    for (const auto& [name, payload] : json.at("config").items()) {
      WeightDef& weight = program_.weights[name];
      weight.file = root_ / "data" / kind / payload.at("path_name").get<std::string>();
      if (!payload.at("use_pickle")) weight.tensor = read_tensor(payload.at("tensor_meta"));
    }
  }

  void read_notes(const Document& json) {
    program_.shows_shared_storage = true;
    program_.shows_every_fork = json.at("shows_every_fork");
    json.at("identities").get_to(program_.identities);
    if (!json.contains("undecomposed")) return;
    Reader other(archive_);
    other.read_module(json["undecomposed"].at("graph_module"));
    other.program_.weights = program_.weights;
    other.program_.shows_every_fork = program_.shows_every_fork;
    program_.undecomposed = std::make_shared<const Program>(std::move(other.program_));
  }

  void read_module(const Document& json) {
    program_.graph = read_graph(json.at("graph"), 0);
    const Document& signature = json.at("signature");
    for (const Document& spec : signature.at("input_specs")) {
      program_.inputs.push_back(read_port(spec));
    }
    for (const Document& spec : signature.at("output_specs")) {
      program_.outputs.push_back(read_port(spec));
    }
    require(program_.inputs.size() == program_.graph.inputs.size() &&
                program_.outputs.size() == program_.graph.outputs.size(),
            "it is damaged: its signature does not match its graph");

    const Document& call = json.at("module_call_graph").at(0).at("signature");
    program_.input_tree = call.at("in_spec");
    program_.output_tree = call.at("out_spec");
    for (const Document& name : optional_member(call, "forward_arg_names")) {
      program_.argument_names.push_back(name);
    }
    for (const auto& [name, tuple] : optional_member(json, "treespec_namedtuple_fields").items()) {
      tuple.at("field_names").get_to(program_.named_tuples[name]);
    }
  }

  GraphDef read_graph(const Document& json, int depth) {
    require(depth <= kMaxDepth, "its graphs nest more than {} deep", kMaxDepth);
    GraphDef graph;
    for (const Document& input : json.at("inputs")) {
      graph.inputs.push_back(read_argument(input, depth));
    }
    for (const Document& node : json.at("nodes")) {
      for (const NodeDef::Input& input : graph.nodes.emplace_back(read_node(node, depth)).inputs) {
        collect_names(input.argument, graph.used);
      }
    }
    for (const Document& output : json.at("outputs")) {
      collect_names(graph.outputs.emplace_back(read_argument(output, depth)), graph.used);
    }
    for (const auto& [name, tensor] : json.at("tensor_values").items()) {
      graph.tensors[name] = read_tensor(tensor);
    }
    for (const auto& [key, dtype] :
         {std::pair("sym_bool_values", DType::Bool), std::pair("sym_int_values", DType::Int64),
          std::pair("sym_float_values", DType::Float64)}) {
      for (const auto& [name, number] : optional_member(json, key).items()) {
        graph.numbers[name] = {dtype, number.contains("as_expr") ? read_expression(number) : ""};
      }
    }
    mark_wrong_shapes(graph);
    return graph;
  }

  NodeDef read_node(const Document& json, int depth) {
    constexpr std::int64_t kKeyword = 2;
    NodeDef node;
    read_target(json.at("target").get<std::string>(), node);
    for (const Document& input : json.at("inputs")) {
      node.inputs.push_back({input.at("name"), read_argument(input.at("arg"), depth),
                             optional_member(input, "kind") == kKeyword});
    }
    for (const Document& output : json.at("outputs")) {
      flatten_outputs(read_argument(output, depth), node.outputs);
    }
    if (node.outputs == std::vector<std::string>{""}) node.outputs.clear();

    if (node.name.starts_with("higher_order::auto_functionalized")) {
      // All that it does is done by the operator that it wraps, so errors must name that.
      const std::string wrapped = json["inputs"].at(0).at("arg").at("as_operator");
      node.source.op += fmt::format("({})", wrapped);
    }
    if (const Document& name = optional_member(json, "name"); name.is_string()) {
      node.source.name = name;
    } else if (!node.outputs.empty()) {
      node.source.name = node.outputs[0];
    }
    const Document& metadata = json.at("metadata");
    node.source.module = innermost_module(metadata.value("nn_module_stack", ""));
    node.source.location = location_from_trace(metadata.value("stack_trace", ""));
    return node;
  }

  ArgumentDef read_argument(const Document& json, int depth) {
    const auto [kind, value] = chosen(json);
    return read_argument(kind, value, depth);
  }

  ArgumentDef read_argument(const std::string& kind, const Document& json, int depth) {
    require(depth <= kMaxDepth, "an argument nests more than {} deep", kMaxDepth);
    if (json.is_array()) {
      std::string item_kind = kind.substr(0, kind.size() - 1);
      if (kind == "as_nested_tensors") item_kind = "as_tensors";
      if (kind.ends_with("_lists")) item_kind = kind.substr(0, kind.rfind('_')) + "s";
      ArgumentDef::List items;
      for (const Document& item : json) items.push_back(read_argument(item_kind, item, depth + 1));
      return {std::move(items)};
    }
    if (kind.starts_with("as_sym_") || kind == "as_optional_tensor") {
      return read_argument(json, depth + 1);
    }
    if (kind == "as_name") return {ArgumentDef::Name{json}};
    if (kind == "as_tensor") return {ArgumentDef::Name{json.at("name")}};
    if (kind == "as_none") return {Argument()};
    if (kind == "as_bool") return {Argument{Scalar(json.get<bool>())}};
    if (kind == "as_int") return {Argument{Scalar(json.get<std::int64_t>())}};
    if (kind == "as_float") return {Argument{Scalar(read_float(json))}};
    if (kind == "as_string" || kind == "as_operator") return {Argument{json.get<std::string>()}};
    if (kind == "as_memory_format") return read_memory_format(json);
    if (kind == "as_device") {
      return {Argument{Placement{fmt::format("torch.device('{}')", read_device(json))}}};
    }
    if (kind == "as_layout") {
      if (json == kStridedLayout) return {Argument{Placement{"torch.strided"}}};
      if (json == kCoordinateLayout) return {Argument{Placement{"torch.sparse_coo"}}};
      if (json == kCompressedLayout) return {Argument{Placement{"torch.sparse_csr"}}};
      return {ArgumentDef::Unsupported{"this sparse layout"}};
    }
    if (kind == "as_scalar_type") {
      if (const auto dtype = to_dtype(json)) return {Argument{*dtype}};
      return {ArgumentDef::Unsupported{describe_scalar_type(json)}};
    }
    if (kind == "as_graph") {
      auto graph = std::make_shared<GraphDef>(read_graph(json.at("graph"), depth + 1));
      graph->name = json.at("name");
      return {std::move(graph)};
    }
    if (kind == "as_complex") {
      return {ArgumentDef::Complex{read_float(json.at("real")), read_float(json.at("imag"))}};
    }
    return {ArgumentDef::Unsupported{fmt::format("an argument {}", in_quotes(kind))}};
  }

  /// A symbol's value in the example is recorded wherever the symbol stands alone.
  std::string read_expression(const Document& number) {
    const Document& json = number.at("as_expr");
    const std::string text = json.at("expr_str");
    const auto example = optional_integer(optional_member(optional_member(json, "hint"), "as_int"));
    if (const auto name = sole_symbol(text); name && example) {
      program_.symbols[*name].example = example;
    }
    return text;
  }

  Extent read_extent(const Document& json) {
    if (json.contains("as_int")) return json["as_int"].get<std::int64_t>();
    return read_expression(json);
  }

  TensorDef read_tensor(const Document& json) {
    TensorDef tensor;
    tensor.scalar_type = json.at("dtype");
    for (const Document& size : json.at("sizes")) tensor.sizes.push_back(read_extent(size));
    for (const Document& stride : json.at("strides")) tensor.strides.push_back(read_extent(stride));
    tensor.offset = read_extent(json.at("storage_offset"));
    tensor.device = read_device(json.at("device"));
    tensor.is_sparse = json.at("layout") != kStridedLayout;
    if (tensor.is_sparse) tensor.strides.resize(tensor.sizes.size());
    require(tensor.strides.size() == tensor.sizes.size(),
            "it is damaged: a tensor must have one stride for each size");
    return tensor;
  }

  const ZipReader& archive_;
  std::filesystem::path root_;
  Program program_;
};

}  // namespace

DType TensorDef::dtype() const {
  const std::optional<DType> known = to_dtype(scalar_type);
  if (!known) fail("{} is not supported", describe_scalar_type(scalar_type));
  return *known;
}

bool TensorDef::is_complex() const { return type_of_parts(scalar_type) != scalar_type; }

TensorDef TensorDef::as_reals() const {
  if (!is_complex()) return *this;
  const auto doubled = [](const Extent& extent) -> Extent {
    const auto* text = std::get_if<std::string>(&extent);
    if (text != nullptr) return fmt::format("Mul(Integer(2), {})", *text);
    return (Size(std::get<std::int64_t>(extent)) * 2).constant();
  };
  TensorDef pairs = *this;
  pairs.scalar_type = type_of_parts(scalar_type);
  pairs.sizes.emplace_back(2);
  std::ranges::transform(strides, pairs.strides.begin(), doubled);
  pairs.strides.emplace_back(1);
  pairs.offset = doubled(offset);
  return pairs;
}

const std::string* ArgumentDef::name() const {
  const auto* found = std::get_if<Name>(&value);
  return found != nullptr ? &found->text : nullptr;
}

const GraphDef* ArgumentDef::graph() const {
  const auto* found = std::get_if<std::shared_ptr<const GraphDef>>(&value);
  return found != nullptr ? found->get() : nullptr;
}

const TensorDef& GraphDef::tensor(const std::string& value) const {
  const auto found = tensors.find(value);
  if (found == tensors.end()) fail("the archive records no tensor {}", in_quotes(value));
  return found->second;
}

Program read_program(const ZipReader& archive) {
  try {
    return Reader(archive).read();
  } catch (const Document::exception& error) {
    fail("it is damaged: {}", error.what());
  }
}

}  // namespace offramp::torch
