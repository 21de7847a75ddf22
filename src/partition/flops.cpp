#include "partition/flops.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/control.h"

namespace offramp {
namespace {

// It passes through every sum and product.
constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

class Counter {
 public:
  explicit Counter(const Bindings& sizes) : sizes_(sizes) {}

  double count(const Node& node) const {
    if (!node.bodies.empty()) return count_bodies(node);
    const Flops factors = node.op.flops(node);
    if (!factors) return kUnknown;
    double product = 1;
    for (const Size& factor : *factors) product *= extent(factor);
    return product;
  }

 private:
  double extent(const Size& size) const {
    if (size.is_constant()) return static_cast<double>(std::max<std::int64_t>(size.offset(), 0));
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
