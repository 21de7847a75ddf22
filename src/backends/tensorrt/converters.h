#pragma once

#include <functional>
#include <map>

#include "backends/backend.h"
#include "backends/tensorrt/helpers.h"

namespace offramp::tensorrt {

/// The most axes that a TensorRT tensor has.
inline constexpr std::int64_t kMaxRank = 8;

/// The converter of each operator, with the check that says which nodes it takes.
class Converters {
 public:
  /// Which element types reach the check.
  enum class Takes {
    ArithmeticTypes,  ///< float32, float16, bfloat16, int32, int64 and bool.
    StorageTypes,     ///< Those, and the narrow ones that TensorRT can only hold and cast.
  };

  template <class T>
  void add(Support (*check)(const T&, const Node&),
           NetTensors (*convert)(const T&, const Node&, Net&),
           Takes takes = Takes::ArithmeticTypes) {
    entries_[T::name] = {
        [check](const Node& node) { return check ? check(*node.op.as<T>(), node) : accepted(); },
        [convert](const Node& node, Net& net) { return convert(*node.op.as<T>(), node, net); },
        takes};
  }

  /// For a converter with no limits of its own.
  template <class T>
  void add(NetTensors (*convert)(const T&, const Node&, Net&)) {
    add<T>(nullptr, convert);
  }

  bool has(std::string_view op) const { return entries_.contains(op); }
  Support check(const Node& node) const;

  /// Every node of the region must have passed `check`.
  Conversion convert(const Graph& region, bool is_refittable = false) const;

  /// Adds the layers of a body, whose inputs are `arguments`, and returns its outputs.
  NetTensors convert(const Graph& body, const NetTensors& arguments, Net& net) const;

 private:
  void convert_nodes(const Graph& graph, bool is_body, Net& net) const;

  struct Entry {
    std::function<Support(const Node&)> check;
    std::function<NetTensors(const Node&, Net&)> convert;
    Takes takes = Takes::ArithmeticTypes;
  };

  std::map<std::string_view, Entry> entries_;
};

const Converters& converters();

/// Declines a node whose first operand is not of floats.
Support floats_only(const Node& node);

void add_activation(Converters& table);
void add_control(Converters& table);
void add_elementwise(Converters& table);
void add_indexing(Converters& table);
void add_linear(Converters& table);
void add_movement(Converters& table);
void add_normalization(Converters& table);
void add_quantization(Converters& table);
void add_reduction(Converters& table);
void add_regions(Converters& table);
void add_sampling(Converters& table);
void add_sizes(Converters& table);
void add_sorting(Converters& table);
void add_window(Converters& table);

}  // namespace offramp::tensorrt
