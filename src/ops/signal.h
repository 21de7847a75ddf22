#pragma once

#include <span>

#include "ir/operands.h"
#include "ops/operators.h"

// A signal ends in two axes: its samples, and their parts, of which a real one has 1 and a complex
// one 2.

namespace offramp::ops {

/// The first `bins` sums of a discrete Fourier transform of `length` samples, as a complex signal.
/// A shorter signal ends in zeros. Neither direction divides by the length.
struct Dft {
  static constexpr std::string_view name = "dft";
  Size length;
  Size bins;
  bool inverse = false;
  OFFRAMP_FIELDS(length, bins, inverse);

  bool is_batch_axis(std::int64_t place, std::int64_t rank) const { return place < rank - 2; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_float(0);
    Type result = in[0];
    require(result.rank() >= 2 && (result.shape.back() == 1 || result.shape.back() == 2),
            "a signal's last extent must be 1 or 2, but it is {}", result);
    in.at_most(1, length, "the length of a Fourier transform");
    in.at_most(result.shape.end()[-2], length, "the samples of a Fourier transform");
    in.at_most(0, bins, "the bins of a Fourier transform");
    in.at_most(bins, length, "the bins of a Fourier transform");
    result.shape.end()[-2] = bins;
    result.shape.back() = 2;
    return {result};
  }

  /// Into products by small matrices, which take some n log n steps at any length.
  Values decompose(Builder& b, const Values& in) const;
};

/// At most `count` factors of `length`, as equal as may be. Nothing if it has a larger prime.
std::optional<Dims> even_factors(std::int64_t length, std::int64_t largest_prime,
                                 std::size_t count);

/// The side of a transform that holds only the first half of its elements, since the other is real.
enum class Halved { Neither, Operand, Result };

/// The sums of the transform of a signal that is cut or padded to `length`, in 32 bits or more.
const Value* fourier_sums(Builder& b, const Value* signal, const Size& length, bool inverse,
                          Halved halved);

/// As those, but in the signal's type, and the inverse divides by the length. With `one_sided`, the
/// spectrum is halved.
const Value* fourier_transform(Builder& b, const Value* signal, const Size& length, bool inverse,
                               bool one_sided);

/// [batch, samples, parts] as [batch, frames, length, parts], with the frames `step` apart.
const Value* frames(Builder& b, const Value* signal, const Size& length, const Size& step);

/// The reverse of that for real frames [batch, frames, length]: [batch, samples] of their sums.
const Value* overlap_add(Builder& b, const Value* x, const Size& step);

/// The window whose element n is the sum over k of `terms[k] * cos(2 pi k n / period)`.
const Value* cosine_window(Builder& b, std::span<const double> terms, const Size& length,
                           bool periodic, DType dtype);

/// Triangular filters between two frequencies, even on the mel scale: [spectrum bins, bands].
/// The last three operands are numbers of rank 0, in hertz.
const Value* mel_filters(Builder& b, const Size& bands, const Size& dft_length,
                         const Value* sample_rate, const Value* lowest, const Value* highest,
                         DType dtype);

using SignalOps = OpList<Dft>;

}  // namespace offramp::ops
