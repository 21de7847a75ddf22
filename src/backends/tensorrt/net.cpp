#include "backends/tensorrt/net.h"

#include <algorithm>

#include "backends/tensorrt/converters/coded_floats.h"
#include "ops/linear.h"
#include "ops/window.h"
#include "support/log.h"
#include "tensor/elements.h"

namespace offramp::tensorrt {
namespace {

using Operation = layers::ElementWiseOperation;

// Up to this size, arrays are the same if their contents are. Above it, if their addresses are.
constexpr std::size_t kMaxComparedBytes = 256;

// TensorRT takes strings of under 4096 bytes, and a layer's metadata joins two of these.
constexpr std::size_t kMaxTextBytes = 2000;

Type shape_type(std::int64_t count) { return {DType::Int64, {count}}; }

/// What an engine's input or output of that type is to TensorRT.
DType bound_dtype(DType dtype) { return is_coded_float(dtype) ? DType::UInt8 : dtype; }

Binding binding_of(const std::string& name, const NetTensor& tensor) {
  Binding binding = {name, tensor.id, tensor.dtype(), {}, {}};
  for (const Size& extent : tensor.shape()) {
    binding.shape.push_back(extent.is_constant() ? extent.constant() : -1);
    binding.sizes.push_back(to_text(extent));
  }
  return binding;
}

/// TensorRT takes C strings, and the layer list travels as JSON.
std::string printable(std::string text) {
  text.resize(std::min(text.size(), kMaxTextBytes));
  std::ranges::replace_if(text, [](unsigned char c) { return c < 0x20 || c >= 0x7f; }, '_');
  return text;
}

/// Whether training may change it. Exporters store a model's literals as weights of rank 0, and
/// TensorRT fuses less around a number that it may not read.
bool is_learnt(const Constant& array) {
  using enum DType;
  const DType dtype = array.tensor.dtype();
  if (dtype != Float32 && dtype != Float16 && dtype != BFloat16) return false;
  if (!array.origin || array.tensor.element_count() == 0) return false;
  std::set<const Origin*> seen;
  std::vector<const Origin*> steps;
  collect_origins(*array.origin, seen, steps);
  return std::ranges::any_of(steps, [](const Origin* step) {
    return step->weight && is_float(step->type.dtype) && step->type.rank() > 0;
  });
}

/// TensorRT drops the layers that no output needs, and its refitter would not know their weights.
void unmark_unread(Network& network) {
  std::set<TensorId> read;
  for (const Binding& output : network.outputs) read.insert(output.tensor);
  const auto is_read = [&](TensorId tensor) { return read.contains(tensor); };
  std::set<layers::WeightsId> used;
  // NOLINTNEXTLINE(modernize-loop-convert): <ranges> is slow to compile.
  for (auto position = network.layers.rbegin(); position != network.layers.rend(); ++position) {
    const Layer& layer = *position;
    // These act on a loop or a conditional, whoever reads them.
    const bool steers = layer.outputs.empty() ||
                        std::holds_alternative<layers::Recurrence>(layer.settings) ||
                        std::holds_alternative<layers::LastValue>(layer.settings);
    if (!steers && std::ranges::none_of(layer.outputs, is_read)) continue;
    read.insert(layer.inputs.begin(), layer.inputs.end());
    if (const auto* constant = std::get_if<layers::Constant>(&layer.settings)) {
      used.insert(constant->weights);
    } else if (const auto* convolution = std::get_if<layers::Convolution>(&layer.settings)) {
      used.insert({convolution->kernel, convolution->bias});
    }
  }
  std::erase_if(network.refittable, [&](layers::WeightsId id) { return !used.contains(id); });
}

}  // namespace

Type held_type(Type type) {
  if (bound_dtype(type.dtype) == DType::UInt8) type.dtype = DType::Int32;
  return type;
}

bool is_product(const Node& node) { return node.op.role(1) == Role::Weight; }

std::string layer_stem(const Node& node) {
  const Source& source = node.source;
  const std::string name = source.name.empty() ? node.op.label() : source.name;
  return printable(source.module.empty() ? name : fmt::format("{}: {}", source.module, name));
}

Net::Net(const Graph& region, bool is_refittable) : region_(region), is_refittable_(is_refittable) {
  for (const Value* input : region.inputs()) values_[input] = add_input(input->name, input->type);
  for (const std::string& symbol : region.free_symbols()) {
    if (symbol_sources_.contains(symbol)) continue;
    add_input("size of " + symbol, {DType::Int32, {0, Size::symbol(symbol)}});
  }
}

NetTensor Net::add_input(const std::string& name, const Type& type) {
  NetTensor tensor = {tensor_count_++, {bound_dtype(type.dtype), type.shape}};
  this->name(tensor, name);
  conversion_.network.inputs.push_back(binding_of(tensor_names_.at(tensor.id), tensor));
  conversion_.input_shapes.push_back(type.shape);
  for (std::int64_t axis = 0; axis < type.rank(); ++axis) {
    if (const auto symbol = type.shape[axis].as_symbol()) {
      symbol_sources_.try_emplace(*symbol, tensor, axis);
    }
  }
  return tensor;
}

bool Net::name(const NetTensor& tensor, const std::string& name) {
  if (const auto named = tensor_names_.find(tensor.id); named != tensor_names_.end()) {
    log(LogLevel::Debug, "tensorrt: not renaming the tensor {} to {}", in_quotes(named->second),
        in_quotes(name));
    return false;
  }
  std::string unique = printable(name);
  const auto is_taken = [&](const auto& entry) { return entry.second == unique; };
  while (unique.empty() || std::ranges::any_of(tensor_names_, is_taken)) unique += '_';
  tensor_names_[tensor.id] = unique;
  return true;
}

void Net::enter(const Node& node) {
  const auto follows = [&](const Value* x) { return follows_a_product(x); };
  if (is_product(node) || std::ranges::any_of(node.inputs, follows)) {
    after_products_.insert(node.outputs.begin(), node.outputs.end());
  }
  node_ = &node;
  layer_name_ = layer_stem(node);
  metadata_ =
      printable(fmt::format("{}({}) -> {}", node.op.label(), fmt::join(types_of(node.inputs), ", "),
                            fmt::join(types_of(node.outputs), ", ")));
  log(LogLevel::Debug, "tensorrt: converting {}: {}", layer_name_, metadata_);
}

void Net::define(const Value* value, const NetTensor& tensor) {
  const Type type = held_type(value->type);
  invariant(tensor.dtype() == type.dtype && tensor.rank() == type.rank(),
            "a converter gives its node's result type");
  values_[value] = {tensor.id, type};
}

NetTensor Net::tensor(const Value* value) {
  const DType dtype = held_type(value->type).dtype;
  if (value->constant && value->dtype() == dtype) return constant_layer(*value->constant);
  if (value->constant && !values_.contains(value)) {
    const Tensor& given = value->constant->tensor;
    const Tensor codes(bound_dtype(given.dtype()), given.shape(), given.data());
    values_[value] = constant(converted(codes, dtype));
  }
  NetTensor& held = values_.at(value);
  return held = through_float(held, dtype);
}

// TensorRT casts uint8 only to and from floats.
NetTensor Net::through_float(const NetTensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const NetTensor real = add(layers::Cast{DType::Float32}, {x}, Type{DType::Float32, x.shape()});
  return add(layers::Cast{dtype}, {real}, Type{dtype, x.shape()});
}

Conversion Net::finish() && {
  metadata_.clear();
  for (const Output& output : region_.outputs()) {
    layer_name_ = printable(output.name);
    NetTensor result = through_float(tensor(output.value), bound_dtype(output.value->dtype()));
    // An input cannot be an output too, nor can one tensor be two.
    if (!name(result, output.name)) {
      result = add(layers::Identity(), {result}, result.type);
      name(result, output.name);
    }
    conversion_.network.outputs.push_back(binding_of(tensor_names_.at(result.id), result));
  }
  if (is_refittable_) unmark_unread(conversion_.network);
  return std::move(conversion_);
}

NetTensors Net::add(layers::Settings settings, const NetTensors& inputs, const Types& results) {
  std::vector<Layer>& layers = conversion_.network.layers;
  const auto kind = std::visit([](const auto& layer) { return layer.kind; }, settings);
  if (kind == layers::MatrixMultiply::kind || kind == layers::Convolution::kind) {
    // TF32 holds what was widened from 16 bits.
    conversion_.multiplies_float32 |=
        results[0].dtype == DType::Float32 &&
        !(node_ != nullptr && is_product(*node_) && node_->output()->dtype() != DType::Float32);
  }
  // TensorRT needs every name to differ.
  const std::string name = fmt::format("{} ({} {})", layer_name_, kind, layers.size());
  Layer layer = {std::move(settings), name, fmt::format("{}: {}", name, metadata_), {}, {}};
  for (const NetTensor& input : inputs) layer.inputs.push_back(input.id);
  NetTensors outputs;
  for (const Type& type : results) {
    layer.outputs.push_back(tensor_count_);
    outputs.push_back({tensor_count_++, type});
  }
  layers.push_back(std::move(layer));
  return outputs;
}

NetTensor Net::add(layers::Settings settings, const NetTensors& inputs, const Type& result) {
  return add(std::move(settings), inputs, Types{result}).front();
}

layers::WeightsId Net::weights(const Constant& array) {
  const Tensor& data = array.tensor;
  const bool is_refittable = is_refittable_ && is_learnt(array);
  std::string key = fmt::format("{} {} ", data.dtype(), data.element_count());
  if (is_refittable) key.insert(0, "refittable ");
  if (data.byte_count() <= kMaxComparedBytes && is_refittable) {
    key += fmt::to_string(fmt::ptr(refittable_.emplace_back(array).origin.get()));
  } else if (data.byte_count() <= kMaxComparedBytes) {
    key += bytes_of(data);
  } else {
    key += fmt::to_string(fmt::ptr(data.data()));
  }
  std::vector<Tensor>& stored = conversion_.network.weights;
  const auto [entry, is_new] = weights_.try_emplace(key, std::ssize(stored));
  if (is_new) stored.push_back(data);
  if (is_new && is_refittable) conversion_.network.refittable.push_back(entry->second);
  return entry->second;
}

NetTensor Net::constant(const Tensor& data) { return constant_layer({data}); }

NetTensor Net::constant_layer(const Constant& array) {
  const Tensor& data = array.tensor;
  const layers::Constant layer = {data.shape(), weights(array)};
  NetTensor& tensor = reusable_[fmt::format("constant {} {}", layer.weights, layer.shape)];
  if (tensor.id == kNoTensor) tensor = add(layer, {}, type_of(data));
  return tensor;
}

NetTensor Net::sizes(std::span<const Size> values) {
  const auto count = std::ssize(values);
  if (is_static(values)) return constant(make_tensor(DType::Int64, {count}, evaluate(values)));
  if (count == 1) return size(values[0]);
  NetTensor& tensor = reusable_[fmt::format("sizes {}", fmt::join(values, ", "))];
  if (tensor.id == kNoTensor) {
    NetTensors parts;
    for (const Size& value : values) parts.push_back(size(value));
    tensor = add(layers::Concatenation{0}, parts, shape_type(count));
  }
  return tensor;
}

NetTensor Net::combine(Operation operation, const NetTensor& x, const NetTensor& y) {
  return x.id == kNoTensor ? y : add(layers::ElementWise{operation}, {x, y}, shape_type(1));
}

NetTensor Net::size(const Size& value) {
  if (value.is_constant()) return sizes({&value, 1});
  NetTensor& sum = reusable_["size " + to_text(value)];
  if (sum.id != kNoTensor) return sum;
  for (const Size::Term& term : value.terms()) {
    NetTensor product;
    for (const auto& part : term.factors)
      product = combine(Operation::Prod, product, factor(*part));
    if (term.coefficient != 1) product = combine(Operation::Prod, product, size(term.coefficient));
    sum = combine(Operation::Sum, sum, product);
  }
  if (value.offset() != 0) sum = combine(Operation::Sum, sum, size(value.offset()));
  return sum;
}

NetTensor Net::factor(const Size::Factor& factor) {
  using Kind = Size::Factor::Kind;
  NetTensor& tensor = reusable_["factor " + factor.text];
  if (tensor.id != kNoTensor) return tensor;
  if (factor.kind == Kind::Symbol) {
    const auto& [input, axis] = symbol_sources_.at(factor.text);
    const NetTensor shape = add(layers::ShapeOf(), {input}, shape_type(input.rank()));
    return tensor = add(layers::Gather(), {shape, size(axis)}, shape_type(1));
  }
  const NetTensor left = size(factor.left);
  const Operation extreme = factor.kind == Kind::Min ? Operation::Min : Operation::Max;
  return tensor = combine(factor.kind == Kind::FloorDiv ? Operation::FloorDiv : extreme, left,
                          size(factor.right));
}

}  // namespace offramp::tensorrt
