#include "ops/indexing.h"

#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

template <class Gather>
const Value* gather(Builder& b, Site& node) {
  const std::int64_t axis = to_axis(node.integer("axis", 0), node.input(0)->rank());
  return b.call(Gather{axis}, {node.input(0), node.input(1)});
}

}  // namespace

void add_indexing(Importers& table) {
  table.add("Gather", gather<ops::Gather>);
  table.add("GatherElements", gather<ops::GatherElements>);
}

}  // namespace offramp::onnx
