#include "backends/onednn/copy.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/vectors.h"
#include "ops/window.h"
#include "support/parallel.h"

// oneDNN's pooling drops NaN, turns minus infinity into a number, and counts an overhang.

namespace offramp::onednn {
namespace {

constexpr std::int64_t kSpatialAxes = 3;

/// One window on one axis.
struct Reach {
  std::int64_t offset = 0;  ///< Of its first element within the input.
  std::int64_t step = 0;
  std::int64_t inside = 1;   ///< How many of its elements lie within the input.
  std::int64_t counted = 1;  ///< And how many an average divides by.
};

using Windows = std::array<std::vector<Reach>, kSpatialAxes>;

std::vector<Reach> reaches_on(std::size_t axis, const ops::Pool& op, const View& x, const View& y,
                              const Bindings& sizes) {
  const std::int64_t extent = x.shape[axis + 2];
  const std::int64_t stride = x.strides[axis + 2];
  const auto sliding = ops::window_axis(op, axis).evaluate(sizes);
  std::vector<Reach> reaches;
  for (std::int64_t window = 0; window < y.shape[axis + 2]; ++window) {
    const std::int64_t skipped = sliding.taps_before(window, 0);
    const std::int64_t inside = sliding.taps_before(window, extent) - skipped;
    reaches.push_back(
        {sliding.place(window, skipped) * stride, sliding.dilation * stride, inside,
         op.count_padding ? sliding.taps_before(window, extent + sliding.after) : inside});
  }
  return reaches;
}

template <class Combine>
void fold_window(const float* x, const std::array<Reach, kSpatialAxes>& window, float* y,
                 std::int64_t channels, Combine combine) {
  const auto& [depth, height, width] = window;
  const std::int64_t corner = depth.offset + height.offset + width.offset;
  for (std::int64_t layer = 0; layer < depth.inside; ++layer) {
    for (std::int64_t row = 0; row < height.inside; ++row) {
      for (std::int64_t column = 0; column < width.inside; ++column) {
        const float* tap =
            x + corner + layer * depth.step + row * height.step + column * width.step;
#pragma omp simd
        for (std::int64_t i = 0; i < channels; ++i) y[i] = combine(y[i], tap[i]);
      }
    }
  }
}

void pool_window(ops::PoolKind kind, const float* x, const std::array<Reach, kSpatialAxes>& window,
                 float* y, std::int64_t channels) {
  std::fill_n(y, channels, kind == ops::PoolKind::Max ? -kInfinity : 0);
  if (kind == ops::PoolKind::Max) {
    return fold_window(x, window, y, channels, [](float a, float b) { return larger(a, b); });
  }
  fold_window(x, window, y, channels, std::plus());
  const auto count = static_cast<float>(window[0].counted * window[1].counted * window[2].counted);
#pragma omp simd
  for (std::int64_t i = 0; i < channels; ++i) y[i] /= count;
}

Support check(const ops::Pool& op, const Node& node) {
  const DType dtype = node.output()->dtype();
  if (std::ssize(op.kernel) <= kSpatialAxes)
    return is_byte(dtype) && op.kind == ops::PoolKind::Max ? accepted() : check_float(dtype);
  return declined("the rank is {}, and it takes {}", node.output()->rank(), kSpatialAxes + 2);
}

void add(const ops::Pool& op, const Node& node, Planner& planner) {
  const Axes order = channels_last(node.output()->rank());
  const View x = arranged(planner.plan(), planner.view(node.input(0)), order);
  const View y = planner.plan().allocate(planner.shape(node.output()), order);
  Windows windows = {{{Reach()}, {Reach()}, {Reach()}}};
  for (std::size_t axis = 0; axis < op.kernel.size(); ++axis) {
    windows[axis] = reaches_on(axis, op, x, y, planner.sizes());
  }
  const std::int64_t channels = y.shape[1];
  const std::int64_t cost = channels * std::min(element_count(op.kernel), x.count());
  planner.plan().add({x, y}, [=, kind = op.kind](const Memory& memory) {
    parallel_for(y.count() / channels, cost, [&](std::int64_t begin, std::int64_t end) {
      vectorized([&] {
        for (std::int64_t position = begin; position < end; ++position) {
          std::array<Reach, kSpatialAxes> window;
          std::int64_t rest = position;
          for (std::size_t axis = kSpatialAxes; axis-- > 0;) {
            window[axis] = windows[axis][rest % std::ssize(windows[axis])];
            rest /= std::ssize(windows[axis]);
          }
          pool_window(kind, memory[x] + rest * x.strides[0], window,
                      memory[y] + position * channels, channels);
        }
      });
    });
  });
  planner.define_rounded(node.output(), y);
}

}  // namespace

void define_pooling(Operators& table) { table.define<ops::Pool>(check, add); }

}  // namespace offramp::onednn
