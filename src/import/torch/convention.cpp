#include "import/torch/convention.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "support/json.h"
#include "support/nesting.h"

namespace offramp::torch {
namespace {

using Document = nlohmann::json;
using Path = std::vector<std::string>;

constexpr std::size_t kMaxDepth = 64;

/// What a container calls its children: their keys or fields, or else their positions.
Path keys_of(const Document& tree, const Program& program) {
  const std::size_t count = tree.at("children_spec").size();
  const Document& given = tree.at("context");
  const std::string text = given.is_string() ? given.get<std::string>() : "null";
  const auto tuple = program.named_tuples.find(text);
  if (tuple != program.named_tuples.end() && tuple->second.size() == count) return tuple->second;

  const Document parsed = Document::parse(shallow_json(text), nullptr, false);
  const Document* context = given.contains("dict_context") ? &given["dict_context"] : &parsed;
  // A dataclass lists the fields that it has, and then those that are None.
  if (context->is_array() && !context->empty() && context->front().is_array()) {
    context = &context->front();
  }
  const bool has_keys = context->is_array() && context->size() == count;
  Path keys;
  for (std::size_t index = 0; index < count; ++index) {
    if (!has_keys || !(*context)[index].is_primitive()) {
      keys.push_back(std::to_string(index));
    } else {
      const Document& key = (*context)[index];
      keys.push_back(key.is_string() ? key.get<std::string>() : key.dump());
    }
  }
  return keys;
}

void collect_paths(const Document& tree, const Program& program, Path path,
                   std::vector<Path>& paths) {
  require(path.size() <= kMaxDepth, "its arguments or results nest more than {} deep", kMaxDepth);
  if (tree.at("type").is_null()) return paths.push_back(path);
  const Path keys = keys_of(tree, program);
  path.emplace_back();
  for (std::size_t index = 0; index < keys.size(); ++index) {
    path.back() = keys[index];
    collect_paths(tree.at("children_spec").at(index), program, path, paths);
  }
}

/// The path to each leaf of a tree, by the place of the port that it stands for.
std::map<std::size_t, Path> leaves_of(const std::string& tree, const Program& program,
                                      const std::vector<Program::Port>& ports) {
  std::vector<Path> paths;
  try {
    const Document json = Document::parse(shallow_json(tree));
    collect_paths(json.at(1), program, {}, paths);
  } catch (const Document::exception& error) {
    fail("it is damaged: {}", error.what());
  }
  const auto is_leaf = [](const Program::Port& port) {
    return port.role == Program::Role::User && port.target.empty();
  };
  require(std::ranges::count_if(ports, is_leaf) == std::ssize(paths),
          "it is damaged: its signature does not match its arguments and results");
  std::map<std::size_t, Path> leaves;
  for (std::size_t index = 0; index < ports.size(); ++index) {
    if (is_leaf(ports[index])) leaves.emplace(index, paths[leaves.size()]);
  }
  return leaves;
}

bool is_position(const std::string& key) {
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  return !key.empty() && key.size() < 8 && std::ranges::all_of(key, is_digit);
}

std::string unique_name(std::string name, std::set<std::string>& taken) {
  while (!taken.insert(name).second) name += '_';
  return name;
}

Json describe_port(const std::string& port, const std::string& value, const GraphDef& graph) {
  Json leaf = {{"name", port}};
  if (!graph.tensors.contains(value)) return leaf;
  require(!graph.tensor(value).is_sparse,
          "{} is sparse, which an input or an output cannot be\n"
          "  hint: pass its indices and values, and call torch.sparse_coo_tensor in the model",
          in_quotes(port));
  if (graph.tensor(value).is_complex()) leaf["complex"] = true;
  return leaf;
}

Json describe_constant(const ArgumentDef& leaf) {
  const auto* literal = std::get_if<Argument>(&leaf.value);
  if (literal == nullptr) return nullptr;
  if (const auto* text = std::get_if<std::string>(&literal->value)) return *text;
  const auto* number = std::get_if<Scalar>(&literal->value);
  if (number == nullptr) return nullptr;
  if (number->dtype() == DType::Bool) return number->known_integer() != 0;
  if (const auto integer = number->known_integer()) return *integer;
  const double real = number->known_real().value_or(NAN);
  // JSON has no other way to write these.
  return std::isfinite(real) ? Json(real) : Json({{"float", fmt::to_string(real)}});
}

}  // namespace

Convention::Convention(const Program& program) : program_(program) {
  std::set<std::string> taken;
  // The arguments are a pair: the positional ones, and the keywords.
  for (auto [place, path] : leaves_of(program.input_tree, program, program.inputs)) {
    require(path.size() >= 2, "it is damaged: its arguments are not a tuple and a dict");
    const bool is_positional = path[0] == "0" && is_position(path[1]);
    path[0] = is_positional ? "args" : "kwargs";
    input_paths_[place] = fmt::to_string(fmt::join(path, "."));
    if (is_positional) {
      const std::size_t position = std::stoul(path[1]);
      const bool is_named = position < program.argument_names.size();
      path[1] = is_named ? program.argument_names[position] : "input_" + path[1];
    }
    inputs_[place] =
        unique_name(fmt::to_string(fmt::join(path.begin() + 1, path.end(), ".")), taken);
  }
  taken.clear();
  for (auto [place, path] : leaves_of(program.output_tree, program, program.outputs)) {
    if (path.empty()) path = {"output"};
    if (is_position(path[0])) path[0] = "output_" + path[0];
    outputs_[place] = unique_name(fmt::to_string(fmt::join(path, ".")), taken);
  }
}

std::vector<std::string> Convention::guard_names(std::size_t input) const {
  const std::string& name = inputs_.at(input);
  const auto flat_position = std::distance(inputs_.begin(), inputs_.find(input));
  std::vector<std::string> names = {"L." + name, "L." + input_paths_.at(input),
                                    fmt::format("L.flat_args.{}", flat_position)};
  // One of `*rest` is named "rest_0".
  const std::size_t underscore = name.rfind('_', name.find('.'));
  if (underscore != std::string::npos) {
    names.push_back(
        fmt::format("L.{}.{}", name.substr(0, underscore), name.substr(underscore + 1)));
  }
  return names;
}

std::string Convention::add_mutation(const std::string& input) {
  std::set<std::string> taken;
  for (const auto& [place, name] : outputs_) taken.insert(name);
  return mutations_[input] = unique_name("mutated." + input, taken);
}

void Convention::require_layout(const std::string& input, Layout layout) {
  layouts_[input] = std::move(layout);
}

std::string Convention::describe() const {
  const GraphDef& graph = program_.graph;
  Json inputs = Json::array();
  for (const auto& [place, name] : inputs_) {
    const ArgumentDef& leaf = graph.inputs[place];
    inputs.push_back(leaf.name() ? describe_port(name, *leaf.name(), graph)
                                 : Json{{"value", describe_constant(leaf)}});
  }
  Json outputs = Json::array();
  for (const auto& [place, name] : outputs_) {
    const ArgumentDef& leaf = graph.outputs[place];
    const Json constant = describe_constant(leaf);
    if (leaf.name() && !graph.numbers.contains(*leaf.name())) {
      outputs.push_back(describe_port(name, *leaf.name(), graph));
    } else if (leaf.name() || !(constant.is_null() || constant.is_string())) {
      outputs.push_back({{"name", name}, {"number", true}});
    } else {
      outputs.push_back({{"value", constant}});
    }
  }
  Json layouts = Json::object();
  for (const auto& [name, layout] : layouts_) {
    layouts[name] = {{"shape", layout.shape},
                     {"strides", layout.strides},
                     {"offset", layout.offset ? Json(*layout.offset) : Json()},
                     {"may_be_copied", layout.may_be_copied}};
  }
  return dump({{"in_spec", program_.input_tree},
               {"out_spec", program_.output_tree},
               {"argument_names", program_.argument_names},
               {"inputs", inputs},
               {"outputs", outputs},
               {"mutated", mutations_},
               {"layouts", layouts},
               {"identities", program_.identities}});
}

}  // namespace offramp::torch
