#pragma once

#include <map>

#include "backends/onednn/planner.h"

namespace offramp::onednn {

/// For each operator, why a node is not taken, and how it joins a plan.
class Operators {
 public:
  /// `add` sees only nodes that have bodies, or whose results have elements.
  template <class T>
  void define(Support (*check)(const T&, const Node&),
              void (*add)(const T&, const Node&, Planner&)) {
    entries_[T::name] = {
        [check](const Node& node) { return check(*node.op.as<T>(), node); },
        [add](const Node& node, Planner& planner) { add(*node.op.as<T>(), node, planner); }};
  }

  Support check(const Node& node) const {
    const auto found = entries_.find(node.op.name());
    if (found == entries_.end()) return declined("it has no kernel for {}", node.op.label());
    return found->second.check(node);
  }

  void add(const Node& node, Planner& planner) const {
    entries_.at(node.op.name()).add(node, planner);
  }

 private:
  struct Entry {
    std::function<Support(const Node&)> check;
    std::function<void(const Node&, Planner&)> add;
  };

  std::map<std::string_view, Entry> entries_;
};

const Operators& operator_table();

void define_attention(Operators& table);
void define_byte_products(Operators& table);
void define_control(Operators& table);
void define_elementwise(Operators& table);
void define_experts(Operators& table);
void define_gather(Operators& table);
void define_movement(Operators& table);
void define_paged_attention(Operators& table);
void define_pooling(Operators& table);
void define_products(Operators& table);
void define_quantization(Operators& table);
void define_reduction(Operators& table);
void define_rows(Operators& table);

/// What a reshape, a transpose, a broadcast or a slice makes of `x`. Nothing if it has to copy.
std::optional<View> viewed(const Node& node, const View& x, const Planner& planner);

inline bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }

inline Support check_float(DType dtype) {
  if (dtype == DType::Float32 || dtype == DType::Float16 || dtype == DType::BFloat16) {
    return accepted();
  }
  return declined("it takes float32, float16 and bfloat16, not {}", dtype);
}

/// The check of an operator that has no other limit.
template <class T>
Support gives_floats(const T& /*op*/, const Node& node) {
  return check_float(node.output()->dtype());
}

/// Whether float32 holds every element of that type.
inline bool fits_floats(DType dtype) {
  return check_float(dtype) || is_byte(dtype) || dtype == DType::Bool;
}

/// What a `Dequantize` of activations computes.
Formula dequantized(const Node& node, Planner& planner);

/// What casts a float32 to that type and back. Null for float32.
Operation rounding_to(DType dtype);

}  // namespace offramp::onednn
