#pragma once

#include <utility>
#include <vector>

#include "backends/backend.h"
#include "tensor/elements.h"

namespace offramp::reference {

/// One run of one node, as its kernel sees it. The kernel computes in a Number, or moves whole
/// bytes, and the conversions from and to the node's own element types happen here.
/// A kernel must ask for each of its outputs once, even an empty one.
class Call {
 public:
  Call(const Node& node, Frame& frame) : node_(node), frame_(frame) {}

  const Node& node() const { return node_; }
  std::span<const Tensor> inputs() const { return frame_.inputs; }
  const Tensor& input(std::size_t index) const { return frame_.inputs[index]; }
  DType dtype(std::size_t index = 0) const { return input(index).dtype(); }
  const Dims& shape(std::size_t index = 0) const { return input(index).shape(); }
  Dims output_shape(std::size_t index = 0) const { return evaluate(node_.output(index)->shape()); }

  const Bindings& sizes() const { return frame_.sizes; }
  Dims evaluate(const Shape& sizes) const { return offramp::evaluate(sizes, frame_.sizes); }

  /// Gives a size that depends on data its value, before asking for an output that has it.
  void define(const NewSize& size, std::int64_t value) { frame_.sizes[size.name] = value; }

  template <Number T>
  const T* read(std::size_t index) {
    return kept_.emplace_back(converted(input(index), dtype_of<T>())).template data<T>();
  }

  template <Number T>
  T* write(std::size_t index = 0) {
    return output_as(index, dtype_of<T>()).template data<T>();
  }

  /// The tensor with at least one byte to an element, for kernels that only move elements.
  Tensor read_bytes(std::size_t index) const;
  Tensor write_bytes(std::size_t index = 0);

  /// The output in its own type.
  Tensor output(std::size_t index = 0) const { return frame_.output(index); }

  /// Stores what was written in another type.
  void finish();

 private:
  Tensor output_as(std::size_t index, DType dtype);

  const Node& node_;
  Frame& frame_;
  std::vector<Tensor> kept_;
  std::vector<std::pair<Tensor, Tensor>> pending_;  // A draft, and the output it stands for.
};

}  // namespace offramp::reference
