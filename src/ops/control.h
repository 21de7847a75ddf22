#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

namespace offramp::ops {

/// (condition, captures...) with two bodies, each of which takes the captures.
struct If {
  static constexpr std::string_view name = "if";
  Types results;
  std::vector<NewSize> sizes;  ///< The extents of `results` that depend on the branch taken.
  OFFRAMP_FIELDS(results, sizes);

  Types infer(Operands& in) const {
    in.expect_type(0, {DType::Bool, {}});
    require(in.bodies().size() == 2, "it needs two bodies");
    for (const auto& body : in.bodies()) {
      in.expect_count(body->inputs().size() + 1);
      for (std::size_t index = 1; index < in.size(); ++index) {
        in.expect_type(index, body->inputs()[index - 1]->type);
      }
      const auto alike = [](const Type& one, const Type& other) {
        return one.dtype == other.dtype && one.rank() == other.rank();
      };
      require(std::ranges::equal(body->output_types(), results, alike),
              "a branch gives {} where {} is needed", body->output_types(), results);
    }
    return results;
  }
};

/// Work that Offramp cannot see into. Only a back end that knows `function` can take it.
struct Opaque {
  static constexpr std::string_view name = "opaque";
  std::string function;
  Types results;
  OFFRAMP_FIELDS(function, results);

  std::string label() const { return function; }
  Types infer(Operands& /*in*/) const { return results; }
};

using ControlOps = OpList<If, Opaque>;

}  // namespace offramp::ops
