#include "ops/sorting.h"

#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

Values top_k(Builder& b, Site& node) {
  node.ignore("sorted");  // Any order will do if it is 0.
  const Value* x = node.input(0);
  const Size k = node.opset() < 10 ? node.get<std::int64_t>("k") : node.size(node.input(1));
  const std::int64_t axis = to_axis(node.integer("axis", -1), x->rank());
  return b.apply(ops::TopK{axis, k, node.flag("largest", true)}, {x});
}

}  // namespace

void add_sorting(Importers& table) { table.add("TopK", top_k); }

}  // namespace offramp::onnx
