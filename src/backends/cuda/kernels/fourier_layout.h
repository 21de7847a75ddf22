// What the Fourier transform's kernel is told.

#pragma once

namespace offramp::cuda::routines {

/// Of each of a block's three arrays of complex numbers.
constexpr int kFourierBytes = 16 * 1024;

struct Signals {
  long long count;
  long long samples;
  long long parts;
  long long length;
  long long size;  ///< Of the transforms that are done. If it is not the length, they convolve.
  long long bins;
  long long inverse;
};

/// What a pass reads. Only a convolution has a filter, and multiplies by its spectrum.
enum class FourierSource { Operand, Filter, Draft, FilteredDraft };

/// One trip through global memory, which joins transforms of the length `done`, `radix` at a time.
struct FourierPass {
  unsigned done;
  int radix;
  int lines;  ///< How many of those joins a block does at once.
  FourierSource source;
  bool gives_result;
};

}  // namespace offramp::cuda::routines
