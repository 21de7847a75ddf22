#include <algorithm>

#include "backends/indices.h"
#include "backends/onednn/copy.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/stored_weights.h"
#include "backends/onednn/vectors.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/reduction.h"
#include "support/parallel.h"

namespace offramp::onednn {
namespace {

/// Dense data as [outer, extent, inner], from whose middle axis rows are picked.
struct Picking {
  View data;
  View indices;
  std::int64_t extent = 0;
  std::int64_t inner = 1;
  bool wraps = true;

  /// Where each picked row starts within its block of the data.
  Dims offsets(const Memory& memory) const {
    Dims found(indices.count());
    for (std::size_t place = 0; place < found.size(); ++place) {
      const std::int64_t index = indices.dtype == DType::Int32
                                     ? memory.as<std::int32_t>(indices)[place]
                                     : memory.as<std::int64_t>(indices)[place];
      found[place] = checked_index(index, extent, wraps) * inner;
    }
    return found;
  }

  /// Calls `fill` with the start of a block of the data, the number of a row in it, and the
  /// result's row.
  template <class Fill>
  void for_each_row(const View& result, std::int64_t rows, const Memory& memory,
                    const Fill& fill) const {
    parallel_for(result.count() / inner, 2 * inner, [&](std::int64_t begin, std::int64_t end) {
      vectorized([&] {
        std::int64_t block = begin / rows * extent * inner;
        float* y = memory[result] + begin * inner;
        for (std::int64_t left = end - begin, row = begin % rows; left > 0; --left, y += inner) {
          fill(block, row, y);
          if (++row < rows) continue;
          row = 0;
          block += extent * inner;
        }
      });
    });
  }

  void pick(const View& result, const Memory& memory) const {
    const Dims starts = offsets(memory);
    const std::int64_t width = bit_width(data.dtype) / 8;
    std::byte* x = memory.bytes(data);
    for_each_row(result, std::ssize(starts), memory,
                 [&](std::int64_t block, std::int64_t row, float* y) {
                   if (inner == 1 && data.dtype == DType::Float32)
                     return void(*y = memory[data][block + starts[row]]);
                   convert(x + (block + starts[row]) * width, data.dtype,
                           reinterpret_cast<std::byte*>(y), DType::Float32, inner);
                 });
  }

  /// Sums the rows along the first axis of the indices, each times its weight.
  void blend(const View& weights, const View& result, const Memory& memory) const {
    const Dims starts = offsets(memory);
    const std::int64_t rows = indices.count() / indices.shape[0];
    const float* x = memory[data];
    const float* shares = memory[weights];
    for_each_row(result, rows, memory, [&](std::int64_t block, std::int64_t row, float* y) {
      const std::int64_t count = inner;
      for (std::int64_t tap = row; tap < std::ssize(starts); tap += rows) {
        const float* source = x + block + starts[tap];
        const float share = shares[tap];
        const bool is_first = tap == row;
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i) y[i] = (is_first ? 0 : y[i]) + source[i] * share;
      }
    });
  }
};

/// The product and the sum that follow a gather in an interpolation.
struct Blend {
  const Node* product = nullptr;
  const Node* sum = nullptr;
  const Value* weights = nullptr;
};

std::optional<Blend> find_blend(const ops::Gather& op, const Node& node, const Planner& planner) {
  // A longer sum needs more precision.
  constexpr std::int64_t kMostTaps = 16;
  const Node* product = planner.only_reader(node.output());
  const Node* sum = product != nullptr ? planner.only_reader(product->output()) : nullptr;
  const Dims taps = planner.shape(node.input(1));
  if (sum == nullptr || node.output()->dtype() != DType::Float32 || taps.empty() ||
      taps[0] > kMostTaps)
    return std::nullopt;
  const auto* binary = product->op.as<ops::Binary>();
  const auto* reduce = sum->op.as<ops::Reduce>();
  if (binary == nullptr || binary->kind != ops::BinaryKind::Mul || reduce == nullptr ||
      reduce->kind != ops::ReduceKind::Sum || reduce->axes != Axes{op.axis}) {
    return std::nullopt;
  }
  const Value* weights = product->input(product->input(0) == node.output() ? 1 : 0);
  Dims along_indices(weights->rank(), 1);
  std::ranges::copy(taps, along_indices.begin() + op.axis);
  if (!planner.has(weights) || planner.shape(weights) != along_indices) return std::nullopt;
  return Blend{product, sum, weights};
}

/// The order of the data, with the axes of the indices in place of `axis`.
Axes order_of_result(const Axes& order, std::int64_t axis, std::int64_t index_axes) {
  Axes result;
  for (const std::int64_t each : order) {
    if (each != axis) {
      result.push_back(each < axis ? each : each + index_axes - 1);
    } else {
      std::ranges::copy(axes_between(axis, axis + index_axes), std::back_inserter(result));
    }
  }
  return result;
}

Support check(const ops::Gather& /*op*/, const Node& node) {
  const DType dtype = node.output()->dtype();
  if (node.input(1)->dtype() != DType::Int32 && node.input(1)->dtype() != DType::Int64)
    return declined("it takes indices of int32 and int64");
  return fits_floats(dtype) ? accepted() : check_float(dtype);
}

/// Only the rows that are picked are expanded.
void add_lookup(const ops::Gather& op, const Node& node, const StoredWeights& table,
                Planner& planner) {
  const Picking rows = {{}, planner.stored(node.input(1)), table.codes->shape()[0], 1, op.wraps};
  const View y = planner.plan().allocate(planner.shape(node.output()));
  planner.plan().add({rows.indices, y}, [=](const Memory& memory) {
    const Dims picked = rows.offsets(memory);
    parallel_for(std::ssize(picked), table.depth, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row)
        table.expand(picked[row], picked[row] + 1, memory[y] + row * table.depth);
    });
  });
  planner.define_rounded(node.output(), y);
}

void add(const ops::Gather& op, const Node& node, Planner& planner) {
  const std::optional<StoredWeights> table = StoredWeights::of(node.input(0));
  if (table && table->scales != nullptr && op.axis == 0 && node.input(0)->rank() == 2)
    return add_lookup(op, node, *table, planner);
  Plan& plan = planner.plan();
  const View given = planner.stored(node.input(0));
  const Axes order = given.order();
  Picking picking = {arranged(plan, given, order), planner.stored(node.input(1)),
                     given.shape[op.axis], 1, op.wraps};
  for (auto axis = order.rbegin(); *axis != op.axis; ++axis) picking.inner *= given.shape[*axis];
  const Axes laid = order_of_result(order, op.axis, node.input(1)->rank());

  if (const std::optional<Blend> blend = find_blend(op, node, planner)) {
    const View weights = arranged(plan, planner.view(blend->weights));
    const View y = plan.allocate(planner.shape(blend->sum->output()), laid);
    plan.attribute({&node, blend->product, blend->sum});
    plan.add({picking.data, picking.indices, weights, y},
             [=](const Memory& memory) { picking.blend(weights, y, memory); });
    for (const Node* joined : {blend->product, blend->sum}) planner.define(joined->output(), y);
    return;
  }
  const View y = plan.allocate(planner.shape(node.output()), laid);
  plan.add({picking.data, picking.indices, y},
           [=](const Memory& memory) { picking.pick(y, memory); });
  planner.define(node.output(), y);
}

}  // namespace

void define_gather(Operators& table) { table.define<ops::Gather>(check, add); }

}  // namespace offramp::onednn
