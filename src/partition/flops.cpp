#include "partition/flops.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/attention.h"
#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "ops/selection.h"
#include "ops/sizes.h"
#include "ops/window.h"
#include "passes/patterns.h"

namespace offramp {
namespace {

using passes::is_one_of;

// It passes through every sum and product.
constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

bool only_moves_data(const Node& node) {
  using namespace ops;  // NOLINT(google-build-using-namespace)
  return is_one_of<Reshape, Transpose, Broadcast, Slice, Concat, Pad, Gather, GatherElements,
                   GatherNd, ScatterElements, ScatterNd, Sizes, ReadSizes, Iota, Cast, BitCast,
                   Expect>(node);
}

class Counter {
 public:
  explicit Counter(const Bindings& sizes) : sizes_(sizes) {}

  double count(const Node& node) const {
    if (is_one_of<ops::Opaque, ops::NonMaxSuppression>(node)) return kUnknown;
    if (!node.bodies.empty()) return count_bodies(node);
    if (node.outputs.empty() || only_moves_data(node)) return 0;
    const double results = elements(node.output());
    if (is_one_of<ops::MatMul, ops::ByteMatMul>(node)) {
      return 2 * results * extent(node.input(0)->shape().back());
    }
    if (node.op.as<ops::Convolution>()) return 2 * results * elements(node.input(1), 1);
    if (node.op.as<ops::Deconvolution>()) {
      return 2 * elements(node.input(0)) * elements(node.input(1), 1);
    }
    if (node.op.as<ops::Attention>()) {
      return 2 * (elements(node.input(0)) + results) * extent(node.input(1)->shape()[2]);
    }
    if (const auto* pool = node.op.as<ops::Pool>()) {
      return results * elements(to_shape(pool->kernel));
    }
    const bool counts_operand = is_one_of<ops::Reduce, ops::NonZero, ops::Unique>(node);
    return counts_operand ? elements(node.input(0)) : results;
  }

 private:
  double extent(const Size& size) const {
    std::set<std::string> names;
    size.collect_symbols(names);
    if (!std::ranges::all_of(names, [&](auto& name) { return sizes_.contains(name); })) {
      return kUnknown;
    }
    try {
      return static_cast<double>(std::max<std::int64_t>(size.evaluate(sizes_), 0));
    } catch (const Error&) {
      return kUnknown;  // The typical sizes make no sense here.
    }
  }

  double elements(std::span<const Size> shape) const {
    double product = 1;
    for (const Size& size : shape) product *= extent(size);
    return product;
  }

  double elements(const Value* value, std::size_t first_axis = 0) const {
    return elements(std::span(value->shape()).subspan(first_axis));
  }

  double count_bodies(const Node& node) const {
    std::vector<double> sums;
    for (const auto& body : node.bodies) {
      double& sum = sums.emplace_back(0);
      for (const Node& inner : body->nodes()) sum += count(inner);
    }
    if (node.op.as<ops::If>()) return sums[0] == sums[1] ? sums[0] : kUnknown;
    const auto* loop = node.op.as<ops::Loop>();
    return sums[0] == 0 ? 0 : sums[0] * (loop != nullptr ? extent(loop->count) : kUnknown);
  }

  const Bindings& sizes_;
};

}  // namespace

std::optional<double> count_flops(const Node& node, const Bindings& sizes) {
  // Sums of these must stay finite, since JSON has no infinity.
  constexpr double kMost = 1e30;
  const double flops = Counter(sizes).count(node);
  return std::isnan(flops) ? std::nullopt : std::optional(std::min(flops, kMost));
}

}  // namespace offramp
