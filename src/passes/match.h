#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "ops/elementwise.h"
#include "ops/reduction.h"

// Patterns say what a value must be made of, in the terms in which one would write the formula:
//
//   const Value* x = nullptr;
//   double factor = 0;
//   if (binary(Mul, unary(Exp, any(x)), number(factor))(y)) ...
//
// A pattern sets the variables that it was given as it goes, from left to right. They must outlive
// it, and mean something only if the whole pattern has matched.

namespace offramp::match {

using Test = std::function<bool(const Value*)>;

class Pattern {
 public:
  explicit Pattern(Test test) : test_(std::move(test)) {}

  bool operator()(const Value* x) const { return test_(x); }

  /// The left one is tried first.
  friend Pattern operator||(Pattern left, Pattern right);
  friend Pattern operator&&(Pattern left, Pattern right);

 private:
  Test test_;
};

inline Pattern where(Test test) { return Pattern(std::move(test)); }

Pattern any();
Pattern any(const Value*& found);

Pattern exactly(const Value* wanted);

/// The value that an earlier part of the pattern found, perhaps cast to another float type.
Pattern again(const Value* const& found);

Pattern constant();
Pattern of_type(DType dtype);

/// A constant with one element.
Pattern number(double& found);
Pattern equals(double wanted);

/// Looks through any casts between floats of 16 bits or more.
Pattern through_casts(Pattern source);

/// The result of a node whose first operands match these.
Pattern made_from(std::vector<Pattern> operands);

template <class T, std::same_as<Pattern>... Operands>
Pattern op(Operands... operands) {
  return where([](const Value* x) { return produced_by<T>(x) != nullptr; }) &&
         made_from({std::move(operands)...});
}

template <class T, std::same_as<Pattern>... Operands>
Pattern op(const T*& fields, Operands... operands) {
  return where([&fields](const Value* x) { return (fields = produced_by<T>(x)) != nullptr; }) &&
         made_from({std::move(operands)...});
}

Pattern unary(ops::UnaryKind kind, Pattern operand);
Pattern compare(ops::CompareKind kind, Pattern left, Pattern right);
Pattern reduce(ops::ReduceKind kind, Axes& axes, Pattern operand);

/// If the order of the operands does not matter to that kind, the other is tried too.
Pattern binary(ops::BinaryKind kind, Pattern left, Pattern right);

/// A float that is multiplied or divided by a number.
Pattern scaled(const Pattern& operand, double& factor);

}  // namespace offramp::match
