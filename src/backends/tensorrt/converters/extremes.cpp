#include "backends/tensorrt/converters/extremes.h"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "tensor/elements.h"

namespace offramp::tensorrt {

bool may_be_nan(const Value* x) {
  while (is_float(x->dtype()) &&
         (produced_by<ops::Cast>(x) || produced_by<ops::Reshape>(x) ||
          produced_by<ops::Transpose>(x) || produced_by<ops::Broadcast>(x))) {
    x = x->producer->input(0);
  }
  const auto is_nan = [](float value) { return std::isnan(value); };
  return is_float(x->dtype()) &&
         (!x->constant || std::ranges::any_of(elements<float>(x->constant->tensor), is_nan));
}

NetTensor is_nan(Net& net, const NetTensor& x) {
  return unary(net, layers::UnaryOperation::Isnan, x);
}

NetTensor with_nan_of(Net& net, const NetTensor& x, const NetTensor& result) {
  return select(net, is_nan(net, x), x, result);
}

NetTensor with_nan_from(Net& net, const NetTensor& x, const NetTensor& result,
                        const std::function<NetTensor(const NetTensor&)>& largest) {
  const NetTensor marks = largest(cast(net, is_nan(net, x), x.dtype()));
  const NetTensor is_marked = elementwise(net, Operation::Greater, marks, 0);
  return select(net, is_marked, scalar(net, NAN, x.dtype()), result);
}

}  // namespace offramp::tensorrt
