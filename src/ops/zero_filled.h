#pragma once

#include "ops/builder.h"

namespace offramp::ops {

/// `x` with zeros after its last axis, up to that extent. More back ends take this than a `Pad`.
inline const Value* zero_filled(Builder& b, const Value* x, const Size& extent) {
  Shape rest = x->shape();
  rest.back() = extent - rest.back();
  return rest.back() == 0 ? x : b.concat({x, b.full(rest, 0, x->dtype())}, x->rank() - 1);
}

}  // namespace offramp::ops
