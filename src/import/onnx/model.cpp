#include "import/onnx/model.h"

#include <onnx-ml.pb.h>

#include <climits>

#include "import/onnx/dependencies.h"
#include "import/onnx/external_data.h"
#include "import/onnx/names.h"
#include "import/onnx/provenance.h"
#include "import/onnx/sparse.h"
#include "support/log.h"
#include "support/lookalikes.h"
#include "tensor/elements.h"

namespace offramp::onnx {
namespace {

using ::onnx::AttributeProto;
using ::onnx::TensorProto;

// Most sparse tensors are made dense, and a few bytes can describe one of any size.
constexpr std::size_t kMaxSparseBytes = 1'000'000'000;

/// Where one model's tensors come from.
struct Storage {
  ExternalData external;
  std::size_t sparse_bytes = 0;
};

template <class Entries>
std::map<std::string, std::string> to_map(const Entries& entries) {
  std::map<std::string, std::string> map;
  for (const auto& entry : entries) map[entry.key()] = entry.value();
  return map;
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
Tensor take_tensor(TensorProto& proto, Storage& storage) {
  const DType dtype = to_dtype(proto.data_type());
  const Dims shape(proto.dims().begin(), proto.dims().end());
  if (proto.data_location() == TensorProto::EXTERNAL) {
    return storage.external.read(dtype, shape, to_map(proto.external_data()));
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

SparseTensor take_sparse_tensor(::onnx::SparseTensorProto& proto, Storage& storage) {
  return {Dims(proto.dims().begin(), proto.dims().end()),
          take_tensor(*proto.mutable_values(), storage),
          take_tensor(*proto.mutable_indices(), storage)};
}

Tensor made_dense(const SparseTensor& sparse, Storage& storage) {
  storage.sparse_bytes += sparse.dense_bytes();
  require(storage.sparse_bytes <= kMaxSparseBytes,
          "the model's sparse tensors come to more than {} when dense", byte_size(kMaxSparseBytes));
  return sparse.dense();
}

GraphDef take_graph(::onnx::GraphProto& proto, Storage& storage);

Attribute take_attribute(AttributeProto& proto, Storage& storage) {
  if (!proto.ref_attr_name().empty()) return Reference{proto.ref_attr_name()};
  switch (proto.type()) {
    case AttributeProto::INT: return std::int64_t{proto.i()};
    case AttributeProto::FLOAT: return double{proto.f()};
    case AttributeProto::STRING: return proto.s();
    case AttributeProto::TENSOR: return take_tensor(*proto.mutable_t(), storage);
    case AttributeProto::SPARSE_TENSOR:
      return made_dense(take_sparse_tensor(*proto.mutable_sparse_tensor(), storage), storage);
    case AttributeProto::INTS: return Dims(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOATS:
      return std::vector<double>(proto.floats().begin(), proto.floats().end());
    case AttributeProto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case AttributeProto::GRAPH:
      return std::make_shared<const GraphDef>(take_graph(*proto.mutable_g(), storage));
    default: return Unreadable{AttributeProto::AttributeType_Name(proto.type())};
  }
}

NodeDef take_node(::onnx::NodeProto& proto, Storage& storage) {
  NodeDef node;
  node.domain = canonical_domain(proto.domain());
  node.op = proto.op_type();
  node.overload = proto.overload();
  node.inputs.assign(proto.input().begin(), proto.input().end());
  node.outputs.assign(proto.output().begin(), proto.output().end());
  node.source = source_of(proto.name(), node, to_map(proto.metadata_props()));
  for (AttributeProto& attribute : *proto.mutable_attribute()) {
    try {
      const Attribute& taken = node.attributes[attribute.name()] =
          take_attribute(attribute, storage);
      if (const auto* graph = std::get_if<std::shared_ptr<const GraphDef>>(&taken)) {
        node.captures.merge(captures_of(**graph));
      }
    } catch (const Error& error) {
      fail("attribute {} of {}: {}", in_quotes(attribute.name()), node.source, error.what());
    }
  }
  return node;
}

template <class Protos>
std::vector<NodeDef> take_nodes(Protos& protos, Storage& storage) {
  std::vector<NodeDef> nodes;
  nodes.reserve(protos.size());
  for (auto& proto : protos) nodes.push_back(take_node(proto, storage));
  return in_running_order(std::move(nodes));
}

template <class Protos>
Opsets to_opsets(const Protos& protos) {
  Opsets opsets;
  for (const auto& opset : protos) opsets[canonical_domain(opset.domain())] = opset.version();
  return opsets;
}

DeclaredInput::Extent to_extent(const ::onnx::TensorShapeProto::Dimension& proto) {
  if (proto.has_dim_value() && proto.dim_value() >= 0) return proto.dim_value();
  return named_extent(proto.dim_param());
}

DeclaredInput to_input(const std::string& name, const ::onnx::TypeProto& proto) {
  require(proto.has_tensor_type(), "it is not a tensor, a sequence of tensors or an optional one");
  const auto& type = proto.tensor_type();
  DeclaredInput input = {name, to_dtype(type.elem_type()), std::nullopt};
  if (type.has_shape()) {
    std::ranges::transform(type.shape().dim(), std::back_inserter(input.shape.emplace()),
                           to_extent);
  }
  return input;
}

void add_input(Model& model, const ::onnx::ValueInfoProto& proto) {
  const ::onnx::TypeProto* type = &proto.type();
  if (type->has_optional_type()) {
    model.optional_inputs.insert(proto.name());
    type = &type->optional_type().elem_type();
  }
  if (type->has_sequence_type()) {
    model.sequence_inputs.insert(proto.name());
    type = &type->sequence_type().elem_type();
  }
  model.inputs.push_back(to_input(proto.name(), *type));
}

void declare(Model& model, const ::onnx::ValueInfoProto& proto) try {
  model.declared[proto.name()] = to_input(proto.name(), proto.type());
} catch (const Error& error) {
  log(LogLevel::Debug, "the declared type of {}: {}", in_quotes(proto.name()), error.what());
}

GraphDef take_graph(::onnx::GraphProto& proto, Storage& storage) {
  GraphDef graph;
  std::set<std::string> initialized;
  graph.nodes = take_nodes(*proto.mutable_node(), storage);
  const auto add_weight = [&](const std::string& name, const auto& add) {
    try {
      add(name);
    } catch (const Error& error) {
      fail("weight {}: {}", in_quotes(name), error.what());
    }
    initialized.insert(name);
  };
  for (auto& dense : *proto.mutable_initializer()) {
    add_weight(dense.name(), [&](const std::string& name) {
      graph.initializers.emplace_back(name, take_tensor(dense, storage));
    });
  }
  for (auto& entries : *proto.mutable_sparse_initializer()) {
    add_weight(std::string(entries.values().name()), [&](const std::string& name) {
      const SparseTensor sparse = take_sparse_tensor(entries, storage);
      if (sparse.pays_in(graph, name)) return sparse.add_to(graph, name);
      graph.initializers.emplace_back(name, made_dense(sparse, storage));
    });
  }
  for (const auto& input : proto.input()) {
    if (!initialized.contains(input.name())) graph.inputs.push_back(input.name());
    if (input.type().tensor_type().shape().dim_size() > 0) {
      graph.inputs_with_axes.insert(input.name());
    }
  }
  for (const auto& output : proto.output()) graph.outputs.push_back(output.name());
  return graph;
}

FunctionDef take_function(::onnx::FunctionProto& proto, Storage& storage) {
  FunctionDef function;
  function.body.inputs.assign(proto.input().begin(), proto.input().end());
  function.body.outputs.assign(proto.output().begin(), proto.output().end());
  function.body.nodes = take_nodes(*proto.mutable_node(), storage);
  function.opsets = to_opsets(proto.opset_import());
  function.attributes.insert(proto.attribute().begin(), proto.attribute().end());
  for (AttributeProto& attribute : *proto.mutable_attribute_proto()) {
    function.attributes.insert(attribute.name());
    function.defaults[attribute.name()] = take_attribute(attribute, storage);
  }
  return function;
}

}  // namespace

const FunctionDef* Model::function_of(const NodeDef& node) const {
  const auto found = functions.find({node.domain, node.op, node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

std::string full_name(const NodeDef& node) {
  return node.domain.empty() ? node.op : node.domain + "." + node.op;
}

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

std::int64_t type_code(const std::string& name) {
  TensorProto::DataType code = TensorProto::UNDEFINED;
  require(TensorProto::DataType_Parse(name, &code), "there is no element type {}", in_quotes(name));
  return code;
}

Model parse_model(std::string_view bytes, const std::optional<std::filesystem::path>& folder) {
  ::onnx::ModelProto proto;
  const bool fits = bytes.size() <= INT_MAX;
  if (!fits || !proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
      !proto.has_graph()) {
    refuse_lookalike(bytes);
    require(fits, "an ONNX file cannot exceed 2 GB; its weights must be external");
    fail("it is not an ONNX model, or it is damaged, cut short or nested too deep");
  }
  Storage storage = {ExternalData(folder)};
  Model model;
  model.ir_version = proto.ir_version();
  model.opsets = to_opsets(proto.opset_import());
  model.graph = take_graph(*proto.mutable_graph(), storage);
  const std::set<std::string> fed(model.graph.inputs.begin(), model.graph.inputs.end());
  for (const auto& input : proto.graph().input()) {
    try {
      if (fed.contains(input.name())) {
        add_input(model, input);
      } else if (input.type().tensor_type().elem_type() != TensorProto::UNDEFINED) {
        model.initialized_inputs.push_back(to_input(input.name(), input.type()));
      }
    } catch (const Error& error) {
      fail("input {}: {}", in_quotes(input.name()), error.what());
    }
  }
  for (const auto& output : proto.graph().output()) {
    std::ranges::transform(output.type().tensor_type().shape().dim(),
                           std::back_inserter(model.output_shapes[output.name()]), to_extent);
  }
  for (const auto* values :
       {&proto.graph().input(), &proto.graph().value_info(), &proto.graph().output()}) {
    for (const auto& value : *values) declare(model, value);
  }
  for (::onnx::FunctionProto& function : *proto.mutable_functions()) {
    try {
      const std::tuple key(canonical_domain(function.domain()), function.name(),
                           function.overload());
      require(model.functions.emplace(key, take_function(function, storage)).second,
              "it is defined twice");
    } catch (const Error& error) {
      fail("function {}: {}", in_quotes(function.name()), error.what());
    }
  }
  return model;
}

}  // namespace offramp::onnx
