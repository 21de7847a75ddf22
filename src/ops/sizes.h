#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

// The bridges between sizes and tensors. Every other operator takes sizes as fields.

namespace offramp::ops {

/// Sizes as a tensor: what is left of shape arithmetic when it cannot be folded away.
struct Sizes {
  static constexpr std::string_view name = "sizes";
  Shape values;
  Dims shape;
  DType dtype = DType::Int64;
  OFFRAMP_FIELDS(values, shape, dtype);

  Types infer(Operands& in) const {
    in.expect_count(0);
    require(dtype == DType::Int64 || dtype == DType::Int32 || dtype == DType::Bool,
            "sizes cannot be {}", dtype);
    require(element_count(shape) == std::ssize(values), "{} do not fill {}", values, shape);
    return {{dtype, to_shape(shape)}};
  }
};

/// Makes each element of a tensor a symbol, for shapes that depend on data. It has no results.
struct ReadSizes {
  static constexpr std::string_view name = "read_sizes";
  std::vector<NewSize> sizes;
  OFFRAMP_FIELDS(sizes);

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_indices(0);
    in.equal(product(in[0].shape), std::ssize(sizes), "the counts of elements and of sizes");
    return {};
  }
};

/// 0, 1, 2 and so on, `count` of them.
struct Iota {
  static constexpr std::string_view name = "iota";
  Size count;
  OFFRAMP_FIELDS(count);

  Types infer(Operands& in) const {
    in.expect_count(0);
    in.at_most(0, count, "the length of a range");
    return {{DType::Int64, {count}}};
  }
};

using SizeOps = OpList<Sizes, ReadSizes, Iota>;

}  // namespace offramp::ops
