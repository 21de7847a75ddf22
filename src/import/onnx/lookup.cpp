#include "import/onnx/lookup.h"

#include <mutex>

#include "import/onnx/extensions.h"
#include "import/onnx/operators/plugins/plugins.h"
#include "import/onnx/scope.h"

namespace offramp::onnx {
namespace {

struct Extensions {
  std::mutex mutex;
  std::map<std::string, Extension> by_name;
};

Extensions& extensions() {
  static Extensions& all = *new Extensions;
  return all;
}

Extension extension_for(const NodeDef& node) {
  Extensions& all = extensions();
  const std::scoped_lock lock(all.mutex);
  if (all.by_name.empty()) return nullptr;
  const auto found = all.by_name.find(
      fmt::format("{}::{}", node.domain.empty() ? "ai.onnx" : node.domain, node.op));
  return found != all.by_name.end() ? found->second : nullptr;
}

const Importers::Importer* importer_for(const NodeDef& node) {
  const auto find = [](const std::string& name) -> const Importers::Importer* {
    const auto found = importers().all().find(name);
    return found != importers().all().end() ? &found->second : nullptr;
  };
  if (const auto* own = find(full_name(node))) return own;
  for (const std::string_view domain : {kTensorRT, kMMDeploy}) {
    if (const auto* plugin = find(std::string(domain) + node.op)) return plugin;
  }
  return nullptr;
}

/// What the names in the model's shapes stand for, going by its inputs and those of the node.
std::map<std::string, Size> named_sizes(const NodeDef& node, const Scope& scope,
                                        const Model& model) {
  std::vector<std::string> names = node.inputs;
  for (const DeclaredInput& input : model.inputs) names.push_back(input.name);
  std::map<std::string, Size> sizes;
  for (const std::string& name : names) {
    const Item item = scope.lookup(name);
    const auto* value = std::get_if<const Value*>(&item);
    if (value == nullptr || !model.declared.contains(name)) continue;
    const auto& shape = model.declared.at(name).shape;
    if (!shape || shape->size() != (*value)->shape().size()) continue;
    for (std::size_t axis = 0; axis < shape->size(); ++axis) {
      const auto* size = std::get_if<std::string>(&(*shape)[axis]);
      if (size != nullptr && !size->empty()) sizes.emplace(*size, (*value)->shape()[axis]);
    }
  }
  return sizes;
}

Types declared_results(const NodeDef& node, const Scope& scope) {
  const Model* model = scope.model_if_outermost();
  require(model != nullptr, "it has a kernel, which cannot run within a function or control flow");
  const std::map<std::string, Size> sizes = named_sizes(node, scope, *model);
  Types types;
  for (const std::string& name : node.outputs) {
    const auto expect = [&](bool is_known) {
      require(
          is_known,
          "its kernel is handed the output {}, whose type and shape the model does not declare\n"
          "  hint: add it to value_info, with extents that are fixed or named as an input's are",
          in_quotes(name));
    };
    expect(model->declared.contains(name) && model->declared.at(name).shape);
    const DeclaredInput& declared = model->declared.at(name);
    Type& type = types.emplace_back(Type{declared.dtype, {}});
    for (const DeclaredInput::Extent& extent : *declared.shape) {
      const auto* size = std::get_if<std::string>(&extent);
      expect(size == nullptr || sizes.contains(*size));
      type.shape.push_back(size != nullptr ? sizes.at(*size) : std::get<std::int64_t>(extent));
    }
  }
  return types;
}

ExtensionCall call_of(Builder& b, Site& site, const NodeDef& node, const Scope& scope) {
  ExtensionCall call = {.declared_results = [&] { return declared_results(node, scope); }};
  for (std::size_t index = 0; index < site.input_count(); ++index) {
    const Value* input = site.optional_input(index);
    if (input != nullptr) call.tensors.emplace_back(fmt::format("input_{}", index), input);
  }
  for (const auto& entry : node.attributes) {
    const std::string& name = entry.first;
    const auto add = [&]<class T>(const T& value) {
      if constexpr (std::same_as<T, Tensor>) {
        call.tensors.emplace_back(name, b.constant(value));
      } else if constexpr (std::constructible_from<offramp::Attribute, T>) {
        call.attributes[name] = value;
      } else {
        fail("its attribute {} must be numbers, a string or a tensor", name);
      }
    };
    if (const Attribute* attribute = site.read(name)) std::visit(add, *attribute);
  }
  return call;
}

}  // namespace

void add_extension(const std::string& op, Extension extension) {
  const std::scoped_lock lock(extensions().mutex);
  extensions().by_name[op] = std::move(extension);
}

bool has_extensions() {
  const std::scoped_lock lock(extensions().mutex);
  return !extensions().by_name.empty();
}

bool has_importer(const NodeDef& node) {
  return importer_for(node) != nullptr || extension_for(node) != nullptr;
}

Values import_operator(Builder& b, Site& site, const NodeDef& node, const Scope& scope) {
  if (const Extension extension = extension_for(node)) {
    return extension(b, call_of(b, site, node, scope));
  }
  const Importers::Importer* importer = importer_for(node);
  invariant(importer != nullptr, "the operators were checked");
  return (*importer)(b, site);
}

}  // namespace offramp::onnx
