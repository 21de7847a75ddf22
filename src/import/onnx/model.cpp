#include "import/onnx/model.h"

#include <onnx-ml.pb.h>

#include <climits>

#include "import/onnx/external_data.h"
#include "import/onnx/provenance.h"
#include "tensor/elements.h"

namespace offramp::onnx {
namespace {

using ::onnx::AttributeProto;
using ::onnx::TensorProto;
using Folder = std::optional<std::filesystem::path>;

template <class Entries>
std::map<std::string, std::string> to_map(const Entries& entries) {
  std::map<std::string, std::string> map;
  for (const auto& entry : entries) map[entry.key()] = entry.value();
  return map;
}

std::string canonical_domain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

/// Types narrower than their field keep their bits in the low bytes of each entry.
template <class Field>
Tensor from_field(DType dtype, const Dims& shape, const Field& field) {
  const std::size_t width = std::max(bit_width(dtype) / 8, 1);
  const std::size_t needed = byte_count(dtype, shape) / width;
  require(std::cmp_equal(field.size(), needed), "it holds {}, but its shape {} needs {}",
          counted(field.size(), "value"), shape, needed);
  Tensor tensor(dtype, shape);
  for (int index = 0; index < field.size(); ++index) {
    std::memcpy(tensor.data() + index * width, &field[index], width);
  }
  return tensor;
}

/// Takes the data out of `proto`, so that a model's weights are never in memory twice.
Tensor take_tensor(TensorProto& proto, const Folder& folder) {
  const DType dtype = to_dtype(proto.data_type());
  const Dims shape(proto.dims().begin(), proto.dims().end());
  if (proto.data_location() == TensorProto::EXTERNAL) {
    return read_external_data(dtype, shape, to_map(proto.external_data()), folder);
  }
  if (proto.has_raw_data()) {
    const std::shared_ptr<std::string> raw(proto.release_raw_data());
    require(raw->size() == byte_count(dtype, shape), "it holds {}, but its shape {} needs {}",
            counted(raw->size(), "byte"), shape, byte_count(dtype, shape));
    return {dtype, shape, raw->data(), Device::Host, raw};
  }
  switch (dtype) {
    case DType::Float32: return from_field(dtype, shape, proto.float_data());
    case DType::Float64: return from_field(dtype, shape, proto.double_data());
    case DType::Int64: return from_field(dtype, shape, proto.int64_data());
    case DType::UInt32:
    case DType::UInt64: return from_field(dtype, shape, proto.uint64_data());
    default: return from_field(dtype, shape, proto.int32_data());
  }
}

GraphDef take_graph(::onnx::GraphProto& proto, const Folder& folder);

Attribute take_attribute(AttributeProto& proto, const Folder& folder) {
  switch (proto.type()) {
    case AttributeProto::INT: return std::int64_t{proto.i()};
    case AttributeProto::FLOAT: return double{proto.f()};
    case AttributeProto::STRING: return proto.s();
    case AttributeProto::TENSOR: return take_tensor(*proto.mutable_t(), folder);
    case AttributeProto::INTS: return Dims(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOATS:
      return std::vector<double>(proto.floats().begin(), proto.floats().end());
    case AttributeProto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case AttributeProto::GRAPH:
      return std::make_shared<const GraphDef>(take_graph(*proto.mutable_g(), folder));
    default: return Unreadable{AttributeProto::AttributeType_Name(proto.type())};
  }
}

NodeDef take_node(::onnx::NodeProto& proto, const Folder& folder) {
  NodeDef node;
  node.domain = canonical_domain(proto.domain());
  node.op = proto.op_type();
  node.inputs.assign(proto.input().begin(), proto.input().end());
  node.outputs.assign(proto.output().begin(), proto.output().end());
  node.source = source_of(proto.name(), node, to_map(proto.metadata_props()));
  for (AttributeProto& attribute : *proto.mutable_attribute()) {
    try {
      node.attributes[attribute.name()] = take_attribute(attribute, folder);
    } catch (const Error& error) {
      fail("attribute {} of {}: {}", in_quotes(attribute.name()), node.source, error.what());
    }
  }
  return node;
}

DeclaredInput::Extent to_extent(const ::onnx::TensorShapeProto::Dimension& proto) {
  if (proto.has_dim_value() && proto.dim_value() >= 0) return proto.dim_value();
  // Some exporters write these where they mean no name at all.
  const std::string& name = proto.dim_param();
  return name == "?" || name == "None" || name == "-1" ? "" : name;
}

DeclaredInput to_input(const ::onnx::ValueInfoProto& proto) {
  require(proto.type().has_tensor_type(), "it is not a tensor");
  const auto& type = proto.type().tensor_type();
  DeclaredInput input = {proto.name(), to_dtype(type.elem_type()), std::nullopt};
  if (type.has_shape()) {
    std::ranges::transform(type.shape().dim(), std::back_inserter(input.shape.emplace()),
                           to_extent);
  }
  return input;
}

GraphDef take_graph(::onnx::GraphProto& proto, const Folder& folder) {
  require(proto.sparse_initializer().empty(), "sparse initializers are not supported");
  GraphDef graph;
  std::set<std::string> initialized;
  for (TensorProto& initializer : *proto.mutable_initializer()) {
    try {
      graph.initializers.emplace_back(initializer.name(), take_tensor(initializer, folder));
    } catch (const Error& error) {
      fail("weight {}: {}", in_quotes(initializer.name()), error.what());
    }
    initialized.insert(initializer.name());
  }
  for (const auto& input : proto.input()) {
    try {
      if (!initialized.contains(input.name())) graph.inputs.push_back(to_input(input));
    } catch (const Error& error) {
      fail("input {}: {}", in_quotes(input.name()), error.what());
    }
  }
  for (const auto& output : proto.output()) graph.outputs.push_back(output.name());
  for (auto& node : *proto.mutable_node()) graph.nodes.push_back(take_node(node, folder));
  return graph;
}

}  // namespace

DType to_dtype(std::int64_t code) {
  switch (code) {
    case TensorProto::BOOL: return DType::Bool;
    case TensorProto::INT2: return DType::Int2;
    case TensorProto::INT4: return DType::Int4;
    case TensorProto::INT8: return DType::Int8;
    case TensorProto::INT16: return DType::Int16;
    case TensorProto::INT32: return DType::Int32;
    case TensorProto::INT64: return DType::Int64;
    case TensorProto::UINT2: return DType::UInt2;
    case TensorProto::UINT4: return DType::UInt4;
    case TensorProto::UINT8: return DType::UInt8;
    case TensorProto::UINT16: return DType::UInt16;
    case TensorProto::UINT32: return DType::UInt32;
    case TensorProto::UINT64: return DType::UInt64;
    case TensorProto::FLOAT4E2M1: return DType::Float4E2M1;
    case TensorProto::FLOAT8E4M3FN: return DType::Float8E4M3;
    case TensorProto::FLOAT8E4M3FNUZ: return DType::Float8E4M3Fnuz;
    case TensorProto::FLOAT8E5M2: return DType::Float8E5M2;
    case TensorProto::FLOAT8E5M2FNUZ: return DType::Float8E5M2Fnuz;
    case TensorProto::FLOAT8E8M0: return DType::Float8E8M0;
    case TensorProto::FLOAT16: return DType::Float16;
    case TensorProto::BFLOAT16: return DType::BFloat16;
    case TensorProto::FLOAT: return DType::Float32;
    case TensorProto::DOUBLE: return DType::Float64;
    default: break;
  }
  const bool has_name =
      std::in_range<int>(code) && TensorProto::DataType_IsValid(static_cast<int>(code));
  fail("the element type {} is not supported",
       has_name ? TensorProto::DataType_Name(static_cast<int>(code)) : std::to_string(code));
}

Model parse_model(std::string_view bytes, const Folder& folder) {
  require(bytes.size() <= INT_MAX, "an ONNX file cannot exceed 2 GB; its weights must be external");
  ::onnx::ModelProto proto;
  require(proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) && proto.has_graph(),
          "it is not an ONNX model, or it is damaged or cut short");
  Model model;
  for (const auto& opset : proto.opset_import()) {
    model.opsets[canonical_domain(opset.domain())] = opset.version();
  }
  model.graph = take_graph(*proto.mutable_graph(), folder);
  return model;
}

}  // namespace offramp::onnx
