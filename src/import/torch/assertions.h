#pragma once

#include <string>
#include <vector>

#include "ops/builder.h"

namespace offramp::torch {

/// What a model asserts of its data.
class Assertions {
 public:
  void add(Builder& b, const Value* condition, const std::string& message);

  /// What is required of the length of a selection goes unchecked if no result needs that
  /// selection, as in `check(x[mask].numel() == n)`. This asserts it of the mask instead.
  void add_unused_counts(Builder& b, const Values& results);

  /// `x`, once they have all been found to hold. They are then forgotten.
  const Value* guard(Builder& b, const Value* x);

 private:
  struct Assertion {
    const Value* condition;
    std::string complaint;
    Source source;
  };

  std::vector<Assertion> pending_;
};

}  // namespace offramp::torch
