#pragma once

#include "import/torch/importers.h"

// A graph holds a complex tensor as pairs of reals (ops/pairs.h). An importer sees a stand-in for
// those, which has the shape that PyTorch gives the tensor and the type of its parts. Its builder
// turns each node on a stand-in into nodes on the pairs. So an importer that is written for reals
// serves complex tensors too, and needs these functions only where it must tell the two apart.

namespace offramp::torch {

bool is_complex(const Value* x);

/// A real tensor gets imaginary parts of 0.
const Value* to_pairs(Builder& b, const Value* x);

/// Only in a call that has a complex operand or result.
const Value* from_pairs(Builder& b, const Value* pairs);

/// These give a real tensor back as it is.
const Value* real_part(Builder& b, const Value* x);
const Value* conjugate(Builder& b, const Value* x);

/// |x|^2, which is real.
const Value* squared_magnitude(Builder& b, const Value* x);

/// Makes the stand-ins of one call, and translates the nodes that read them.
class ComplexBuilder {
 public:
  /// `complex_results` says which of the call's results are complex.
  ComplexBuilder(Builder& around, std::vector<bool> complex_results);
  ComplexBuilder(const ComplexBuilder&) = delete;
  ComplexBuilder& operator=(const ComplexBuilder&) = delete;

  Builder& builder() { return builder_; }

 private:
  Values translate(const Node& node);
  Values call_function(const Node& node);

  Builder& around_;
  std::vector<bool> complex_results_;
  Graph stand_ins_;
  Builder builder_;
};

}  // namespace offramp::torch
