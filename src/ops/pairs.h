#pragma once

#include "ops/builder.h"

// A complex tensor is a real one with one more axis, which holds each element's real and imaginary
// part. Operands stretch as in NumPy.

namespace offramp::ops::pairs {

/// From parts that lack the last axis.
const Value* join(Builder& b, const Value* real, const Value* imaginary);
const Value* from_real(Builder& b, const Value* x);

const Value* real_part(Builder& b, const Value* x);
const Value* imaginary_part(Builder& b, const Value* x);

const Value* conjugate(Builder& b, const Value* x);

/// Whether this is the node that `conjugate` adds, given its operands but the first.
bool is_conjugation(const Op& op, const Values& other_operands);

const Value* multiply(Builder& b, const Value* left, const Value* right);

/// ([..., M, K, parts], [..., K, N, 2]), as one product of real matrices. A real operand on the
/// left has 1 part.
const Value* matmul(Builder& b, const Value* left, const Value* right);

}  // namespace offramp::ops::pairs
