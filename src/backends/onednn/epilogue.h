#pragma once

#include "backends/onednn/byte_layer.h"
#include "backends/onednn/planner.h"

namespace offramp::onednn {

/// A convolution or a product, and the nodes after it that its primitive computes too.
///
/// Only hard-swish and SiLU become post-ops. oneDNN's ReLU and clamp turn NaN into zero, and its
/// GELU turns infinity into NaN.
class Epilogue {
 public:
  Epilogue(const Node& product, Planner& planner) : planner_(planner), nodes_{&product} {}

  /// Takes in the addition of a constant row, and returns that row. Null if none follows.
  const Value* take_bias();

  /// Takes in an activation, if one follows.
  void take_activation(Setup& setup);

  /// Takes in a `Quantize`, if one follows, and returns the type in which the result lies.
  DType take_quantize(Setup& setup);

  /// Adds the primitive, whose DNNL_ARG_DST is the result of the last node.
  void finish(const dnnl::primitive_desc_base& primitive, const std::map<int, View>& arguments);

 private:
  const Value* result() const { return nodes_.back()->output(); }

  bool take_gate(const std::vector<const Node*>& gate);
  bool take_hard_swish(const Node* first, dnnl::post_ops& post_ops);
  bool take_silu(const Node* first, dnnl::post_ops& post_ops);

  Planner& planner_;
  std::vector<const Node*> nodes_;
};

}  // namespace offramp::onednn
