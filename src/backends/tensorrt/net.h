#pragma once

#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "backends/tensorrt/network.h"
#include "ir/graph.h"

namespace offramp::tensorrt {

/// A tensor of the network being written, with its symbolic type.
struct NetTensor {
  TensorId id = kNoTensor;
  Type type = {};

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
  std::int64_t rank() const { return type.rank(); }
};

using NetTensors = std::vector<NetTensor>;

/// TensorRT allows uint8 only at a network's edge, so such values are held as int32 within it.
Type held_type(Type type);

/// A matrix product, a convolution or a deconvolution.
bool is_product(const Node& node);

/// What the names of a node's layers begin with: "module: node".
std::string layer_stem(const Node& node);

/// A region as a layer list.
struct Conversion {
  Network network;

  /// The symbolic shape of each of the network's inputs. The region's own come first. Each one
  /// after them is empty, and only there to carry a symbol in its shape.
  std::vector<Shape> input_shapes;

  bool multiplies_float32 = false;  ///< It has a layer that TF32 would change.
};

/// The conversion context: it maps a region's values to tensors, and writes named layers.
/// Constants and sizes stay compile-time values until a converter asks for them as tensors.
class Net {
 public:
  explicit Net(const Graph& region, bool is_refittable = false);

  /// The layers added from now on are named after `node` and describe it in their metadata.
  void enter(const Node& node);
  void define(const Value* value, const NetTensor& tensor);
  Conversion finish() &&;

  NetTensor tensor(const Value* value);
  NetTensor input(std::size_t index) { return tensor(node_->input(index)); }

  /// The type of the current node's result.
  Type result(std::size_t index = 0) const { return held_type(node_->output(index)->type); }

  /// Whether a product lies between the value and the inputs of its graph.
  bool follows_a_product(const Value* value) const { return after_products_.contains(value); }

  const Symbols& symbols() const { return region_.symbols(); }

  NetTensors add(layers::Settings settings, const NetTensors& inputs, const Types& results);
  NetTensor add(layers::Settings settings, const NetTensors& inputs, const Type& result);

  /// The position that the next layer will have.
  layers::LayerId next_layer() const { return std::ssize(conversion_.network.layers); }

  /// Each array is stored once, however often it is used, and lives until the build ends.
  layers::WeightsId weights(const Constant& array);
  NetTensor constant(const Tensor& data);

  /// A shape tensor: int64, with one element for each size.
  NetTensor sizes(std::span<const Size> values);

  /// Makes `tensor` a binding's. One that has a name keeps it, and false is returned.
  bool name(const NetTensor& tensor, const std::string& name);

 private:
  NetTensor add_input(const std::string& name, const Type& type);
  NetTensor constant_layer(const Constant& array);
  NetTensor through_float(const NetTensor& x, DType dtype);
  NetTensor size(const Size& value);
  NetTensor factor(const Size::Factor& factor);
  NetTensor combine(layers::ElementWiseOperation operation, const NetTensor& x, const NetTensor& y);

  const Graph& region_;
  bool is_refittable_;
  std::vector<Constant> refittable_;  // Kept, since their addresses are keys.
  Conversion conversion_;
  const Node* node_ = nullptr;
  std::unordered_set<const Value*> after_products_;
  std::string layer_name_;
  std::string metadata_;
  TensorId tensor_count_ = 0;
  std::unordered_map<const Value*, NetTensor> values_;
  std::map<TensorId, std::string> tensor_names_;
  std::map<std::string, std::pair<NetTensor, std::int64_t>> symbol_sources_;  // Input and axis.
  std::map<std::string, layers::WeightsId> weights_;
  std::map<std::string, NetTensor> reusable_;  // Constants and shape tensors, by their text.
};

}  // namespace offramp::tensorrt
