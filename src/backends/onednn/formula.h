#pragma once

#include <functional>

#include "backends/onednn/plan.h"

namespace offramp::onednn {

/// One elementwise function over `count` neighbours. The result may be one of the operands.
using Operation =
    std::function<void(const float* const* operands, float* result, std::int64_t count)>;

/// A tree of elementwise operations that has not been computed yet. Its leaves are views,
/// which are dense unless they hold floats.
struct Formula {
  static constexpr std::size_t kMaxOperands = 3;

  /// How many terms an operand may have.
  static constexpr std::size_t kMaxTerms = 20;

  Operation operation = nullptr;
  std::vector<Formula> operands = {};
  View leaf = {};
  const Node* node = nullptr;

  std::size_t terms() const;

  /// Those that it computes, in order.
  std::vector<const Node*> nodes() const;
};

/// Computes an operation's whole tree in one pass over memory, a block at a time. The result lies
/// as its operands do, in a type that holds its values.
View compute(Plan& plan, const Formula& formula, const Dims& shape, DType dtype = DType::Float32);

}  // namespace offramp::onednn
