#include "backends/tensorrt/converters.h"

#include <algorithm>
#include <array>

#include "backends/tensorrt/converters/coded_floats.h"
#include "backends/tensorrt/fences.h"
#include "ops/elementwise.h"

namespace offramp::tensorrt {
namespace {

constexpr std::array kArithmeticTypes = {DType::Float32, DType::Float16, DType::BFloat16,
                                         DType::Int32,   DType::Int64,   DType::Bool};
constexpr std::array kStorageTypes = {DType::Int8, DType::UInt8, DType::Float8E4M3, DType::Int4,
                                      DType::Float4E2M1};

Support check_type(const Node& node, const Type& type, Converters::Takes takes) {
  if (type.rank() > kMaxRank) {
    return declined("the rank is {}, and TensorRT takes at most {}", type.rank(), kMaxRank);
  }
  if (std::ranges::count(kArithmeticTypes, type.dtype) > 0) return accepted();
  if (is_coded_float(type.dtype) && node.op.as<ops::Cast>()) return accepted();
  if (std::ranges::count(kStorageTypes, type.dtype) == 0) {
    return declined("TensorRT has no {}", type.dtype);
  }
  if (takes == Converters::Takes::StorageTypes) return accepted();
  return declined("TensorRT has no {} on {}", node.op.label(), type.dtype);
}

Converters all_families() {
  Converters table;
  add_activation(table);
  add_control(table);
  add_elementwise(table);
  add_indexing(table);
  add_linear(table);
  add_movement(table);
  add_normalization(table);
  add_quantization(table);
  add_reduction(table);
  add_regions(table);
  add_sampling(table);
  add_sizes(table);
  add_sorting(table);
  add_window(table);
  return table;
}

}  // namespace

Support Converters::check(const Node& node) const {
  if (!node.defined_symbols().empty()) return declined("it finds sizes that depend on the data");
  const auto entry = entries_.find(node.op.name());
  if (entry == entries_.end()) return declined("there is no converter for {}", node.op.label());
  for (const Values* values : {&node.inputs, &node.outputs}) {
    for (const Value* value : *values) {
      if (Support support = check_type(node, value->type, entry->second.takes); !support)
        return support;
    }
  }
  return entry->second.check(node);
}

void Converters::convert_nodes(const Graph& graph, bool is_body, Net& net) const {
  const Fences fences = find_fences(graph, is_body);
  for (const Node& node : graph.nodes()) {
    net.enter(node);
    // Later readers get the fenced tensor too. Two fences on one tensor would be merged.
    for (const Value* input : fences.before.contains(&node) ? node.inputs : Values()) {
      if (!input->constant) net.define(input, fence(net, net.tensor(input)));
    }
    NetTensors results = entries_.at(node.op.name()).convert(node, net);
    if (fences.after.contains(&node)) results[0] = fence(net, results[0]);
    for (std::size_t index = 0; index < node.outputs.size(); ++index) {
      net.define(node.outputs[index], results.at(index));
    }
  }
}

Conversion Converters::convert(const Graph& region, bool is_refittable) const {
  Net net(region, is_refittable);
  convert_nodes(region, /*is_body=*/false, net);
  return std::move(net).finish();
}

NetTensors Converters::convert(const Graph& body, const NetTensors& arguments, Net& net) const {
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    net.define(body.inputs().at(index), arguments[index]);
  }
  convert_nodes(body, /*is_body=*/true, net);
  NetTensors results;
  for (const Output& output : body.outputs()) results.push_back(net.tensor(output.value));
  return results;
}

const Converters& converters() {
  static const Converters& table = *new Converters(all_families());
  return table;
}

Support floats_only(const Node& node) {
  const DType dtype = node.input(0)->dtype();
  return is_float(dtype) ? accepted()
                         : declined("TensorRT has no {} on {}", node.op.label(), dtype);
}

}  // namespace offramp::tensorrt
