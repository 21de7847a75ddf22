#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

// A negative index counts from the end. One out of range is an error on the CPU.

namespace offramp::ops {

/// (data, indices): `axis` of the data is replaced by all the axes of the indices.
struct Gather {
  static constexpr std::string_view name = "gather";
  std::int64_t axis = 0;
  OFFRAMP_FIELDS(axis);

  Types infer(Operands& in) const {
    in.expect_count(2);
    in.expect_axis(axis);
    in.expect_indices(1);
    Shape shape = in[0].shape;
    shape.insert(shape.erase(shape.begin() + axis), in[1].shape.begin(), in[1].shape.end());
    return {{in[0].dtype, shape}};
  }
};

/// (data, indices) of one rank: each index replaces its own position's coordinate on `axis`.
struct GatherElements {
  static constexpr std::string_view name = "gather_elements";
  std::int64_t axis = 0;
  OFFRAMP_FIELDS(axis);

  Types infer(Operands& in) const {
    in.expect_count(2);
    in.expect_axis(axis);
    in.expect_indices(1);
    in.expect_rank(1, in[0].rank());
    for (std::int64_t other = 0; other < in[0].rank(); ++other) {
      if (other != axis) in.at_most(in[1].shape[other], in[0].shape[other], "an extent of indices");
    }
    return {{in[0].dtype, in[1].shape}};
  }
};

using IndexingOps = OpList<Gather, GatherElements>;

}  // namespace offramp::ops
