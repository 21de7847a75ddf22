#include "ops/window.h"

#include "backends/reference/kernels.h"
#include "backends/reference/linear.h"
#include "backends/reference/strides.h"

namespace offramp::reference {
namespace {

/// Where each element of each window lies in one channel of the input.
struct Taps {
  static constexpr std::int64_t kPadding = -1;
  static constexpr std::int64_t kOverhang = -2;

  std::int64_t per_window = 1;
  std::int64_t windows = 1;
  std::int64_t plane = 1;  ///< The elements in one channel of the input.
  Dims offsets = {0};      ///< [per_window, windows]

  template <class Window>
  Taps(const Window& op, const Call& call, const Dims& kernel) {
    const Dims result = call.output_shape();
    for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
      const std::int64_t extent = call.shape()[axis + 2];
      const auto sliding = ops::window_axis(op, axis, kernel[axis]).evaluate(call.sizes());
      add_axis(kernel[axis], result[axis + 2], extent, [&](std::int64_t tap, std::int64_t window) {
        const std::int64_t at = sliding.place(window, tap);
        if (at >= extent + sliding.after) return kOverhang;
        return at < 0 || at >= extent ? kPadding : at;
      });
    }
  }

 private:
  template <class Locate>
  void add_axis(std::int64_t taps, std::int64_t count, std::int64_t extent, const Locate& locate) {
    Dims grown;
    grown.reserve(element_count(Dims{per_window, taps, windows, count}));
    for (std::int64_t tap = 0; tap < per_window * taps; ++tap) {
      for (std::int64_t window = 0; window < windows * count; ++window) {
        const std::int64_t outer = offsets[tap / taps * windows + window / count];
        const std::int64_t inner = locate(tap % taps, window % count);
        grown.push_back(outer < 0 || inner < 0 ? std::min(outer, inner) : outer * extent + inner);
      }
    }
    offsets = std::move(grown);
    per_window *= taps;
    windows *= count;
    plane *= extent;
  }
};

void run(const ops::Convolution& op, Call& call) {
  const Dims& weights_shape = call.shape(1);
  const Taps taps(op, call, Dims(weights_shape.begin() + 2, weights_shape.end()));
  const std::int64_t filters = weights_shape[0] / op.groups;
  const std::int64_t channels = weights_shape[1];
  const std::int64_t depth = channels * taps.per_window;
  with_number_type(call.dtype(), [&]<Number T>() {
    const T* x = call.read<T>(0);
    const T* weights = call.read<T>(1);
    const T* bias = call.inputs().size() == 3 ? call.read<T>(2) : nullptr;
    T* out = call.write<T>();
    std::vector<T> patches(depth * taps.windows);
    for (std::int64_t block = 0; block < call.shape()[0] * op.groups; ++block) {
      T* patch = patches.data();
      for (std::int64_t channel = 0; channel < channels; ++channel, x += taps.plane) {
        for (const std::int64_t offset : taps.offsets) *patch++ = offset < 0 ? 0 : x[offset];
      }
      const std::int64_t first = block % op.groups * filters;
      multiply_matrices(weights + first * depth, patches.data(), out, filters, depth, taps.windows);
      for (std::int64_t filter = 0; filter < filters; ++filter, out += taps.windows) {
        if (bias == nullptr) continue;
        for (std::int64_t i = 0; i < taps.windows; ++i) out[i] = plus(out[i], bias[first + filter]);
      }
    }
  });
}

template <Number T>
T pool_window(const ops::Pool& op, const Taps& taps, const T* x, std::int64_t window, T floor) {
  T largest = floor;
  double sum = 0;
  std::int64_t count = 0;
  for (std::int64_t tap = 0; tap < taps.per_window; ++tap) {
    const std::int64_t offset = taps.offsets[tap * taps.windows + window];
    if (offset >= 0 || (offset == Taps::kPadding && op.count_padding)) ++count;
    if (offset < 0) continue;
    largest = larger(largest, x[offset]);
    sum += static_cast<double>(x[offset]);
  }
  return op.kind == ops::PoolKind::Max ? largest : static_cast<T>(sum / static_cast<double>(count));
}

void run(const ops::Pool& op, Call& call) {
  const Taps taps(op, call, op.kernel);
  with_number_type(call.dtype(), [&]<Number T>() {
    const T* x = call.read<T>(0);
    T* out = call.write<T>();
    const T floor = lowest<T>(call.dtype());
    const std::int64_t results = call.shape()[0] * call.shape()[1] * taps.windows;
    parallel_for(results, taps.per_window, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        out[i] = pool_window(op, taps, x + i / taps.windows * taps.plane, i % taps.windows, floor);
      }
    });
  });
}

}  // namespace

void add_window(Kernels& kernels) {
  kernels.add<ops::Convolution>(run);
  kernels.add<ops::Pool>(run);
}

}  // namespace offramp::reference
