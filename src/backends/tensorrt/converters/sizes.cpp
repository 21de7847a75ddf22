#include "ops/sizes.h"

#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {
namespace {

NetTensors convert(const ops::Sizes& op, const Node& /*node*/, Net& net) {
  return {cast(net, reshape(net, net.sizes(op.values), net.result().shape), op.dtype)};
}

NetTensors convert(const ops::Iota& op, const Node& /*node*/, Net& net) {
  return {iota(net, op.count)};
}

}  // namespace

void add_sizes(Converters& table) {
  table.add<ops::Sizes>(convert);
  table.add<ops::Iota>(convert);
}

}  // namespace offramp::tensorrt
