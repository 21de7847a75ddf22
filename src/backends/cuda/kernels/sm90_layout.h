// The shared memory of sm90, as kernels and their generators both see it.

#pragma once

namespace offramp::cuda {

struct Sm90 {
  static constexpr int kSharedBytes = 228 << 10;    ///< Of a multiprocessor.
  static constexpr int kReservedBytes = 1 << 10;    ///< The driver's, for each block.
  static constexpr int kRowBytes = 128;             ///< Of a box that the copy engine lays down.
  static constexpr int kAlignment = 8 * kRowBytes;  ///< After which its swizzle repeats.
};

}  // namespace offramp::cuda
