#include "provider/graph_reader.h"

#include <algorithm>

#include "import/onnx/names.h"
#include "import/onnx/onnx.h"
#include "import/onnx/provenance.h"
#include "provider/tensors.h"
#include "tensor/elements.h"

namespace offramp::provider {
namespace {

using onnx::NodeDef;

template <class T>
std::vector<T> values_of(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

onnx::Attribute read_attribute(Ort::ConstOpAttr attribute) try {
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT: return value_of<std::int64_t>(attribute);
    case ORT_OP_ATTR_FLOAT: return double{value_of<float>(attribute)};
    case ORT_OP_ATTR_STRING: return value_of<std::string>(attribute);
    case ORT_OP_ATTR_INTS: return values_of<std::int64_t>(attribute);
    case ORT_OP_ATTR_STRINGS: return values_of<std::string>(attribute);
    case ORT_OP_ATTR_FLOATS: {
      const std::vector<float> values = values_of<float>(attribute);
      return std::vector<double>(values.begin(), values.end());
    }
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
      return copy_of(view_of(tensor));
    }
    default: return onnx::Unreadable{"of a kind that ONNX Runtime does not pass on"};
  }
} catch (const std::exception& error) {
  return onnx::Unreadable{error.what()};
}

Tensor weight_of(Ort::ConstValueInfo value) {
  Ort::ConstValue weight;
  Ort::ThrowOnError(value.GetInitializer(weight));
  return view_of(weight);
}

std::optional<DeclaredInput> type_of(Ort::ConstValueInfo value) try {
  const Ort::ConstTypeInfo type = value.TypeInfo();
  if (type == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return std::nullopt;
  const Ort::ConstTensorTypeAndShapeInfo tensor = type.GetTensorTypeAndShapeInfo();
  DeclaredInput declared = {value.GetName(), to_dtype(tensor.GetElementType())};
  if (!tensor.HasShape()) return declared;
  const std::vector<const char*> names = tensor.GetSymbolicDimensions();
  auto& shape = declared.shape.emplace();
  for (const std::int64_t extent : tensor.GetShape()) {
    shape.push_back(extent >= 0 ? extent : onnx::named_extent(names[shape.size()]));
  }
  return declared;
} catch (const std::exception&) {
  return std::nullopt;
}

/// Without its attributes.
NodeDef outline_of(Ort::ConstNode given) {
  NodeDef node = {.domain = onnx::canonical_domain(given.GetDomain()),
                  .op = given.GetOperatorType(),
                  .inputs = names_of(given.GetInputs()),
                  .outputs = names_of(given.GetOutputs())};
  for (std::string& name : names_of(given.GetImplicitInputs())) {
    node.captures.insert(std::move(name));
  }
  node.source = onnx::source_of(given.GetName(), node, {});
  return node;
}

void expect_known_elements(Ort::ConstValueInfo value) {
  const Ort::ConstTypeInfo type = value.TypeInfo();
  if (type == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return;
  to_dtype(type.GetTensorTypeAndShapeInfo().GetElementType());
}

onnx::GraphDef read_nested(Ort::ConstGraph given);

NodeDef read_node(Ort::ConstNode given) {
  NodeDef node = outline_of(given);
  for (const Ort::ConstValueInfo& result : given.GetOutputs()) {
    if (result != nullptr) expect_known_elements(result);
  }
  for (const Ort::ConstOpAttr& attribute : given.GetAttributes()) {
    node.attributes[attribute.GetName()] = read_attribute(attribute);
  }
  for (const auto& [name, graph] : given.GetSubgraphs()) {
    node.attributes[name] = std::make_shared<const onnx::GraphDef>(read_nested(graph));
  }
  return node;
}

onnx::GraphDef read_nested(Ort::ConstGraph given) {
  onnx::GraphDef graph;
  std::set<std::string> initialized;
  for (const Ort::ConstValueInfo& weight : given.GetInitializers()) {
    graph.initializers.emplace_back(weight.GetName(), copy_of(weight_of(weight)));
    initialized.insert(weight.GetName());
  }
  for (const Ort::ConstValueInfo& input : given.GetInputs()) {
    if (!initialized.contains(input.GetName())) graph.inputs.push_back(input.GetName());
    const std::optional<DeclaredInput> type = type_of(input);
    if (type && type->shape && !type->shape->empty()) graph.inputs_with_axes.insert(type->name);
  }
  graph.outputs = names_of(given.GetOutputs());
  for (const Ort::ConstNode& node : given.GetNodes()) graph.nodes.push_back(read_node(node));
  return graph;
}

NodeDef read_known_node(Ort::ConstNode given) {
  onnx::Model alone;
  // The attributes of another kind of node may be as large as a model.
  alone.graph.nodes = {outline_of(given)};
  onnx::expect_known_operators(alone);
  alone.graph.nodes = {read_node(given)};
  onnx::expect_known_operators(alone);
  return std::move(alone.graph.nodes[0]);
}

/// All that it reads and writes.
std::vector<Ort::ConstValueInfo> values_around(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> all;
  for (const auto& values : {node.GetInputs(), node.GetImplicitInputs(), node.GetOutputs()}) {
    std::ranges::copy_if(values, std::back_inserter(all), [](auto one) { return one != nullptr; });
  }
  return all;
}

bool is_taken(Ort::ConstNode node) {
  const char* provider = nullptr;
  Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &provider));
  return provider != nullptr && *provider != '\0';
}

}  // namespace

std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& values) {
  std::vector<std::string> names;
  for (const Ort::ConstValueInfo& value : values) {
    names.push_back(value == nullptr ? "" : value.GetName());
  }
  return names;
}

bool is_known(Ort::ConstNode node) try {
  read_known_node(node);
  return true;
} catch (const std::exception&) {
  return false;
}

Offer read_offer(Ort::ConstGraph graph) {
  Offer offer;
  for (const auto& [domain, version] : graph.GetOperatorSets()) {
    offer.opsets[onnx::canonical_domain(domain)] = version;
  }
  for (std::string& name : names_of(graph.GetOutputs())) offer.outputs.insert(std::move(name));
  for (const Ort::ConstNode& given : graph.GetNodes()) {
    const std::size_t position = offer.nodes.size();
    NodeDef& node = offer.nodes.emplace_back(outline_of(given));
    const std::vector<Ort::ConstValueInfo> values = values_around(given);
    for (const Ort::ConstValueInfo& value : values) {
      if (const auto type = type_of(value)) offer.types.emplace(type->name, *type);
    }
    if (is_taken(given)) {
      offer.refusals[position] = "";
      continue;
    }
    try {
      node = read_known_node(given);
      for (const Ort::ConstValueInfo& value : values) {
        if (value.IsConstantInitializer()) offer.weights.emplace(value.GetName(), weight_of(value));
      }
    } catch (const std::exception& error) {
      offer.refusals[position] = fmt::format("{}: {}", node.source, error.what());
    }
  }
  return offer;
}

}  // namespace offramp::provider
