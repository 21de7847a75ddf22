#pragma once

#include <map>

#include "ops/builder.h"

namespace offramp::onnx {

/// Slices of slices make size expressions that double at each step. This cuts such a chain with a
/// symbol, which the program finds when it runs. It serves one graph.
class LongSizes {
 public:
  /// Whether an extent of `x`, or a size that it holds, is long.
  static bool are_in(const Value* x);

  /// `x` with a symbol for each of them.
  const Value* named(Builder& b, const Value* x);

 private:
  Size name(Builder& b, const Size& natural);

  std::map<std::string, Size> symbols_;
};

}  // namespace offramp::onnx
