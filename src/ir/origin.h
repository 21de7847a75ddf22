#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/op.h"

namespace offramp {

/// How a constant came from the model's weights: a recipe that can be replayed on other weights.
/// It is one of a named weight, a literal, or an operator applied to other origins.
struct Origin {
  Type type;

  std::optional<std::string> weight = std::nullopt;

  std::optional<Tensor> literal = std::nullopt;

  std::optional<Op> op = std::nullopt;
  std::vector<std::shared_ptr<const Origin>> inputs = {};
  std::size_t output = 0;  ///< Which of the operator's results this is.
};

/// Shares an origin such that releasing a long chain of them does not recurse.
std::shared_ptr<const Origin> make_origin(Origin origin);

/// Appends `root` and all that it is made from, each after its inputs, leaving out those in `seen`.
void collect_origins(const Origin& root, std::set<const Origin*>& seen,
                     std::vector<const Origin*>& order);

/// A value that is known while compiling.
struct Constant {
  Tensor tensor;
  std::shared_ptr<const Origin> origin = nullptr;  ///< Null if no weight went into it.

  static Constant weight(std::string name, Tensor tensor);
};

}  // namespace offramp
