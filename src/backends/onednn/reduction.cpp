#include "ops/reduction.h"

#include "backends/onednn/copy.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/vectors.h"
#include "support/parallel.h"

namespace offramp::onednn {
namespace {

// How many running totals are kept side by side.
constexpr std::int64_t kLanes = 64;

/// Dense memory as [outer, length, inner], to be reduced along the middle.
struct Blocks {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};

/// Nothing unless the reduced axes are neighbours in that order.
std::optional<Blocks> blocks_of(const Dims& shape, const Axes& order, const Axes& reduced) {
  Blocks blocks;
  for (const std::int64_t axis : order) {
    if (shape[axis] == 1) continue;
    if (std::ranges::count(reduced, axis) == 0) {
      (blocks.length == 1 ? blocks.outer : blocks.inner) *= shape[axis];
    } else if (blocks.inner == 1) {
      blocks.length *= shape[axis];
    } else {
      return std::nullopt;
    }
  }
  return blocks;
}

template <class Total, class Combine>
struct Reduction {
  Blocks blocks;
  Total identity;
  Combine combine;
  Total divisor = 1;

  void gather(Total* totals, const float* x, std::int64_t count) const {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) totals[i] = combine(totals[i], x[i]);
  }

  void reduce_row(const float* x, float* y) const {
    std::array<Total, kLanes> totals;
    totals.fill(identity);
    for (std::int64_t start = 0; start < blocks.length; start += kLanes) {
      gather(totals.data(), x + start, std::min(kLanes, blocks.length - start));
    }
    Total total = identity;
    for (std::int64_t i = 0; i < std::min(kLanes, blocks.length); ++i) {
      total = combine(total, totals[i]);
    }
    *y = static_cast<float>(total / divisor);
  }

  void reduce_columns(const float* x, float* y, std::int64_t count) const {
    std::array<Total, kLanes> totals;
    totals.fill(identity);
    for (std::int64_t row = 0; row < blocks.length; ++row) {
      gather(totals.data(), x + row * blocks.inner, count);
    }
    for (std::int64_t i = 0; i < count; ++i) y[i] = static_cast<float>(totals[i] / divisor);
  }

  void run(const float* x, float* y) const {
    const std::int64_t strips = (blocks.inner + kLanes - 1) / kLanes;
    const std::int64_t cost = 2 * blocks.length * std::min(blocks.inner, kLanes);
    parallel_for(blocks.outer * strips, cost, [&](std::int64_t begin, std::int64_t end) {
      vectorized([&] {
        for (std::int64_t strip = begin; strip < end; ++strip) {
          const std::int64_t block = strip / strips * blocks.inner;
          const std::int64_t column = strip % strips * kLanes;
          const float* source = x + block * blocks.length + column;
          if (blocks.inner == 1) {
            reduce_row(source, y + block);
          } else {
            reduce_columns(source, y + block + column, std::min(kLanes, blocks.inner - column));
          }
        }
      });
    });
  }
};

void add(const ops::Reduce& op, const Node& node, Planner& planner) {
  Plan& plan = planner.plan();
  const View given = planner.view(node.input(0));
  Axes order = given.order();
  if (!blocks_of(given.shape, order, op.axes)) {
    std::ranges::stable_partition(
        order, [&](std::int64_t axis) { return std::ranges::count(op.axes, axis) == 0; });
  }
  const Blocks blocks = blocks_of(given.shape, order, op.axes).value_or(Blocks());
  const View x = arranged(plan, given, order);
  const View y = plan.allocate(planner.shape(node.output()), order);
  const auto reduce = [&]<class Total, class Combine>(Total identity, Combine combine,
                                                      Total divisor = 1) {
    const Reduction<Total, Combine> reduction = {blocks, identity, combine, divisor};
    plan.add({x, y}, [=](const Memory& memory) { reduction.run(memory[x], memory[y]); });
    planner.define_rounded(node.output(), y);
  };
  switch (op.kind) {
    using enum ops::ReduceKind;
    case Sum: return reduce(0.0, std::plus<double>());
    case Mean: return reduce(0.0, std::plus<double>(), static_cast<double>(blocks.length));
    case Product: return reduce(1.0, std::multiplies<double>());
    case Min: return reduce(kInfinity, [](float a, float b) { return smaller(a, b); });
    case Max: return reduce(-kInfinity, [](float a, float b) { return larger(a, b); });
  }
}

}  // namespace

void define_reduction(Operators& table) { table.define<ops::Reduce>(gives_floats, add); }

}  // namespace offramp::onednn
