#include "import/onnx/sparse.h"

#include <algorithm>

#include "tensor/elements.h"

namespace offramp::onnx {

SparseTensor::SparseTensor(Dims shape, Tensor values, const Tensor& indices)
    : shape_(std::move(shape)), values_(std::move(values)) {
  const std::int64_t count = element_count(shape_);
  const Dims extents = indices.shape().size() == 1 ? Dims{count} : shape_;
  require(bit_width(values_.dtype()) >= 8, "a sparse tensor cannot hold {}", values_.dtype());
  require(indices.dtype() == DType::Int64, "its indices must be int64, but are {}",
          indices.dtype());
  require(indices.element_count() == values_.element_count() * std::ssize(extents),
          "it has {}, but indices of the shape {}", counted(values_.element_count(), "value"),
          indices.shape());
  const Dims coordinates = elements<std::int64_t>(indices);
  auto coordinate = coordinates.begin();
  positions_.resize(values_.element_count());
  for (std::int64_t& position : positions_) {
    for (const std::int64_t extent : extents) {
      require(*coordinate >= 0 && *coordinate < extent, "an index lies outside the shape {}",
              shape_);
      position = position * extent + *coordinate++;
    }
  }
}

std::size_t SparseTensor::dense_bytes() const { return byte_count(values_.dtype(), shape_); }

Tensor SparseTensor::dense() const {
  const std::int64_t width = bit_width(values_.dtype()) / 8;
  Tensor result(values_.dtype(), shape_);
  std::fill_n(result.data(), result.byte_count(), std::byte{0});
  for (std::int64_t index = 0; index < std::ssize(positions_); ++index) {
    std::copy_n(values_.data() + index * width, width, result.data() + positions_[index] * width);
  }
  return result;
}

bool SparseTensor::pays_in(const GraphDef& graph, const std::string& name) const {
  // A dense product does about this many terms in the time of one that is gathered.
  constexpr std::int64_t kAdvantage = 32;
  const auto only_multiplies = [&](const NodeDef& node) {
    const bool multiplies = node.domain.empty() && (node.op == "MatMul" || node.op == "Gemm");
    return !node.captures.contains(name) &&
           (multiplies || std::ranges::count(node.inputs, name) == 0);
  };
  return shape_.size() == 2 && is_float(values_.dtype()) && !positions_.empty() &&
         std::ssize(positions_) * kAdvantage <= element_count(shape_) &&
         std::ranges::adjacent_find(positions_, std::greater_equal()) == positions_.end() &&
         std::ranges::all_of(graph.nodes, only_multiplies);
}

void SparseTensor::add_to(GraphDef& graph, const std::string& name) const {
  Dims coordinates;
  for (const std::int64_t position : positions_) {
    coordinates.insert(coordinates.end(), {position / shape_[1], position % shape_[1]});
  }
  const std::int64_t count = std::ssize(positions_);
  graph.initializers.emplace_back(name + ":indices",
                                  make_tensor(DType::Int64, {count, 2}, coordinates));
  graph.initializers.emplace_back(name + ":values", values_.reshaped({count}));
  const auto node = [&](const char* op, const char* suffix, std::vector<std::string> inputs) {
    NodeDef made;
    made.op = op;
    made.source = Source{.name = name + suffix, .op = op};
    made.inputs = std::move(inputs);
    made.outputs = {name + suffix};
    return made;
  };
  std::vector nodes = {
      node("Constant", ":shape", {}), node("ConstantOfShape", ":zeros", {name + ":shape"}),
      node("ScatterND", "", {name + ":zeros", name + ":indices", name + ":values"})};
  nodes[0].attributes["value"] = make_tensor(DType::Int64, {2}, shape_);
  nodes[1].attributes["value"] = make_tensor<double>(values_.dtype(), {1}, {0});
  graph.nodes.insert(graph.nodes.begin(), nodes.begin(), nodes.end());
}

}  // namespace offramp::onnx
