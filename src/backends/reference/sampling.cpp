#include "ops/sampling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/reference/arithmetic.h"
#include "backends/reference/kernels.h"
#include "support/parallel.h"

// Both operators on regions treat rows and columns alike, and differ in what a bin reads along one
// side of a box and in how they combine that.

namespace offramp::reference {
namespace {

template <class T>
struct Tap {
  std::int64_t index;
  T weight;
};

template <class T>
using Taps = std::vector<Tap<T>>;

/// One side of a box, scaled to the image.
template <class T>
struct Side {
  T start;
  T end;
  std::int64_t bins;
  std::int64_t extent;
};

template <class T>
Taps<T> read_by_bin(const ops::RoiAlign& op, const Side<T>& side, std::int64_t bin) {
  const T start = op.half_pixel ? side.start - T{0.5} : side.start;
  const T length = op.half_pixel ? (side.end - T{0.5}) - start : std::max<T>(side.end - start, 1);
  const T width = length / static_cast<T>(side.bins);
  const T samples = op.samples > 0 ? static_cast<T>(op.samples) : std::ceil(width);
  require(samples <= ops::RoiAlign::kMaxSamples, "a region is too large: its side is {}", length);

  const T share = op.maximum ? 1 : 1 / samples;
  const auto last = static_cast<T>(side.extent - 1);
  Taps<T> taps;
  bool misses = false;
  for (std::int64_t sample = 0; static_cast<T>(sample) < samples; ++sample) {
    T at =
        start + static_cast<T>(bin) * width + (static_cast<T>(sample) + T{0.5}) * width / samples;
    if (at >= -1 && at <= last + 1) {
      at = std::clamp<T>(at, 0, last);
      const auto low = std::min(static_cast<std::int64_t>(at), side.extent - 1);
      const T part = at - static_cast<T>(low);
      taps.push_back({low, (1 - part) * share});
      taps.push_back({std::min(low + 1, side.extent - 1), part * share});
    } else if (!std::exchange(misses, true)) {
      taps.push_back({0, 0});
    }
  }
  return taps;
}

template <class T>
Taps<T> read_by_bin(const ops::RoiPool& /*op*/, const Side<T>& side, std::int64_t bin) {
  const T start = std::round(side.start);
  const T width = std::max<T>(std::round(side.end) - start + 1, 1) / static_cast<T>(side.bins);
  const auto clipped = [&](T offset) {
    // In this order, NaN becomes 0.
    return static_cast<std::int64_t>(std::max<T>(0, std::min<T>(start + offset, kMaxExtent)));
  };
  const std::int64_t end = clipped(std::ceil(static_cast<T>(bin + 1) * width));
  Taps<T> taps;
  for (std::int64_t index = clipped(std::floor(static_cast<T>(bin) * width));
       index < std::min(end, side.extent); ++index) {
    taps.push_back({index, 1});
  }
  return taps;
}

template <class T>
T combine(const T* plane, std::int64_t width, const Taps<T>& rows, const Taps<T>& columns,
          bool maximum) {
  T result = maximum && !rows.empty() && !columns.empty() ? -INFINITY : 0;
  for (const Tap<T>& row : rows) {
    for (const Tap<T>& column : columns) {
      const T term = row.weight * column.weight * plane[row.index * width + column.index];
      result = maximum ? larger(result, term) : result + term;
    }
  }
  return result;
}

template <class T, class Op>
void pool_regions(const Op& op, Call& call, bool maximum) {
  const Dims& shape = call.shape();
  const T* x = call.read<T>(0);
  const T* boxes = call.read<T>(1);
  const std::int64_t* images = call.read<std::int64_t>(2);
  T* out = call.write<T>();
  const auto scale = static_cast<T>(op.scale);
  const std::int64_t per_box = shape[1] * op.bins[0] * op.bins[1];
  parallel_for(call.shape(2)[0], per_box * 16, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t box = begin; box < end; ++box) {
      require(images[box] >= 0 && images[box] < shape[0], "a region lies in image {} of {}",
              images[box], shape[0]);
      std::array<std::vector<Taps<T>>, 2> taps;
      for (const std::int64_t axis : {0, 1}) {
        const T* ends = boxes + box * 4 + (1 - axis);
        const Side<T> side = {ends[0] * scale, ends[2] * scale, op.bins[axis], shape[axis + 2]};
        for (std::int64_t bin = 0; bin < side.bins; ++bin) {
          taps[axis].push_back(read_by_bin(op, side, bin));
        }
      }
      T* next = out + box * per_box;
      for (std::int64_t channel = 0; channel < shape[1]; ++channel) {
        const T* plane = x + (images[box] * shape[1] + channel) * shape[2] * shape[3];
        for (const Taps<T>& rows : taps[0]) {
          for (const Taps<T>& columns : taps[1]) {
            *next++ = combine(plane, shape[3], rows, columns, maximum);
          }
        }
      }
    }
  });
}

void run(const ops::RoiAlign& op, Call& call) {
  with_float_type(call.dtype(), [&]<Number T>() { pool_regions<T>(op, call, op.maximum); });
}

void run(const ops::RoiPool& op, Call& call) {
  with_float_type(call.dtype(), [&]<Number T>() { pool_regions<T>(op, call, true); });
}

}  // namespace

void add_sampling(Kernels& kernels) {
  kernels.add<ops::RoiAlign>(run);
  kernels.add<ops::RoiPool>(run);
}

}  // namespace offramp::reference
