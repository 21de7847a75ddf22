#include "precision/packing/matrix.h"

#include <algorithm>

#include "tensor/elements.h"

namespace offramp::precision {

std::vector<Lanes> Matrix::strip(std::int64_t first) const {
  const std::int64_t length = depth();
  const std::int64_t count = std::min(kLanes, rows() - first);
  const std::int64_t width = bit_width(stored.dtype()) / 8;
  Tensor part(stored.dtype(), {count, length}, stored.data() + first * length * width);
  if (is_transposed) {
    part = Tensor(stored.dtype(), {length, count});
    const std::int64_t step = rows() * width;
    for (std::int64_t channel = 0; channel < length; ++channel) {
      std::copy_n(stored.data() + channel * step + first * width, count * width,
                  part.data() + channel * count * width);
    }
  }
  const Tensor floats = converted(part, DType::Float32);
  const std::int64_t lane_step = is_transposed ? 1 : length;
  std::vector<Lanes> channels(length);
  for (std::int64_t channel = 0; channel < length; ++channel) {
    const float* source = floats.data<float>() + channel * (is_transposed ? count : 1);
    for (std::int64_t lane = 0; lane < count; ++lane)
      channels[channel][lane] = source[lane * lane_step];
  }
  return channels;
}

}  // namespace offramp::precision
