#include "ops/indexing.h"

#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

template <class Gather>
const Value* gather(Builder& b, Site& node) {
  const std::int64_t axis = to_axis(node.integer("axis", 0), node.input(0)->rank());
  return b.call(Gather{axis}, {node.input(0), node.input(1)});
}

const Value* gather_nd(Builder& b, Site& node) {
  return b.call(ops::GatherNd{node.integer("batch_dims", 0)}, node.inputs());
}

ops::ScatterKind scatter_kind(Site& node) {
  const std::string name = node.text("reduction", "none");
  return name == "none" ? ops::ScatterKind::Replace : parse_enum<ops::ScatterKind>(name);
}

const Value* scatter_elements(Builder& b, Site& node) {
  const std::int64_t axis = to_axis(node.integer("axis", 0), node.input(0)->rank());
  return b.call(ops::ScatterElements{axis, scatter_kind(node)}, node.inputs());
}

const Value* scatter_nd(Builder& b, Site& node) {
  return b.call(ops::ScatterNd{scatter_kind(node)}, node.inputs());
}

const Value* tensor_scatter(Builder& b, Site& node) {
  const Value* cache = node.input(0);
  const std::int64_t axis = to_axis(node.integer("axis", -2), cache->rank());
  const std::string mode = node.text("mode", "linear");
  require(mode == "linear" || mode == "circular", "the mode {} is not linear or circular",
          in_quotes(mode));
  const Value* starts = node.optional_input(2);
  if (starts == nullptr) starts = b.full({cache->shape()[0]}, 0, DType::Int64);
  return ops::write_at(b, cache, node.input(1), starts, axis, mode == "circular");
}

const Value* one_hot(Builder& b, Site& node) {
  const Value* indices = b.cast(node.input(0), DType::Int64);
  const Size depth = node.size(b.cast(node.input(1), DType::Int64));
  if (node.opset() >= 11) {
    indices = b.select(b.less(indices, 0), b.add(indices, b.size(depth)), indices);
  }
  const std::int64_t axis = to_axis(node.integer("axis", -1), indices->rank() + 1);
  const Value* values = b.reshape(node.input(2), {2});
  const Value* off = b.slice(values, 0, 0, 1);
  const Value* on = b.slice(values, 0, 1, 1);
  return b.select(ops::one_hot(b, indices, depth, axis), on, off);
}

const Value* trilu(Builder& b, Site& node) {
  const Value* given = node.optional_input(1);
  const Value* diagonal = given != nullptr ? b.reshape(given, {}) : b.size(0);
  const auto triangle = node.flag("upper", true) ? ops::upper_triangle : ops::lower_triangle;
  return triangle(b, node.input(0), diagonal);
}

}  // namespace

void add_indexing(Importers& table) {
  table.add("Gather", gather<ops::Gather>);
  table.add("GatherElements", gather<ops::GatherElements>);
  table.add("GatherND", gather_nd);
  table.add("OneHot", one_hot);
  table.add("Scatter", scatter_elements);
  table.add("ScatterElements", scatter_elements);
  table.add("ScatterND", scatter_nd);
  table.add("TensorScatter", tensor_scatter);
  table.add("Trilu", trilu);
}

}  // namespace offramp::onnx
