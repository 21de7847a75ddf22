#include "import/torch/assertions.h"

#include <utility>

#include "ops/control.h"

namespace offramp::torch {

void Assertions::add(Builder& b, const Value* condition, const std::string& message) {
  if (ops::known_truth(condition).value_or(false)) return;
  pending_.push_back({b.cast(condition, DType::Bool),
                      "an assertion of the model fails" + (message.empty() ? "" : ": " + message),
                      b.source()});
}

const Value* Assertions::guard(Builder& b, const Value* x) {
  const Source outer = b.source();
  for (const auto& [condition, complaint, source] : std::exchange(pending_, {})) {
    b.set_source(source);
    x = b.call(ops::Expect{complaint}, {x, condition});
  }
  b.set_source(outer);
  return x;
}

}  // namespace offramp::torch
