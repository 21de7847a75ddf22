#pragma once

#include "import/onnx/model.h"

namespace offramp::onnx {

class SparseTensor {
 public:
  /// The indices are either coordinates, or positions in the flattened tensor.
  SparseTensor(Dims shape, Tensor values, const Tensor& indices);

  std::size_t dense_bytes() const;
  Tensor dense() const;

  /// Whether it is a matrix with few entries, which the graph only multiplies by.
  bool pays_in(const GraphDef& graph, const std::string& name) const;

  /// As its entries, and nodes that scatter those, which a product by it then does without.
  void add_to(GraphDef& graph, const std::string& name) const;

 private:
  Dims shape_;
  Tensor values_;
  Dims positions_;
};

}  // namespace offramp::onnx
