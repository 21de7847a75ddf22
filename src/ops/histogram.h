#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

namespace offramp::ops {

/// How many elements lie in each of `bins` equal parts of a range, as int64. The last part has the
/// upper end too. Elements outside the range, and NaN, are not counted.
struct Histogram {
  static constexpr std::string_view name = "histogram";
  std::int64_t bins = 1;
  double low = 0;
  double high = 1;
  OFFRAMP_FIELDS(bins, low, high);

  Flops flops(const Node& node) const { return node.input(0)->shape(); }

  Types infer(Operands& in) const {
    in.expect_count(1);
    require(in[0].dtype != DType::Bool, "a histogram is not defined on bool");
    require(bins > 0 && low < high, "there are no {} bins from {} to {}", bins, low, high);
    return {{DType::Int64, {bins}}};
  }

  Values decompose(Builder& b, const Values& in) const;
};

using HistogramOps = OpList<Histogram>;

/// The same over the range of the elements, which must be finite. If all are equal, it reaches 1
/// beyond them.
const Value* histogram_of_range(Builder& b, const Value* x, std::int64_t bins);

}  // namespace offramp::ops
