#include "ops/signal.h"

#include <numbers>

#include "ops/indexing.h"
#include "ops/interpolation.h"
#include "ops/movement.h"

namespace offramp::ops {
namespace {

/// How often each bin of a one-sided spectrum occurs in the whole one, as a column.
const Value* multiplicities(Builder& b, const Size& bins, const Size& length, DType dtype) {
  const Value* bin = b.iota(bins);
  const Value* is_middle = b.equal(b.add(bin, bin), b.size(length));
  const Value* is_single = b.binary(BinaryKind::Or, b.equal(bin, 0), is_middle);
  return b.unsqueeze(b.sub(2, b.cast(is_single, dtype)), {1});
}

DType generating_type(DType dtype) { return dtype == DType::Float64 ? dtype : DType::Float32; }

}  // namespace

const Value* fourier_sums(Builder& b, const Value* signal, const Size& length, bool inverse,
                          Halved halved) {
  require(signal->rank() >= 2 && is_float(signal->dtype()), "{} is not a signal", signal->type);
  const std::int64_t axis = signal->rank() - 2;
  const Size half = floor_div(length, 2) + 1;
  const bool to_real = halved == Halved::Operand;
  const Size used = b.symbols().simplify(min(signal->shape()[axis], to_real ? half : length));
  const Value* x = b.slice(b.widen(signal), axis, 0, used);
  if (to_real) x = b.mul(x, multiplicities(b, used, length, x->dtype()));

  const Value* y = b.call(Dft{length, halved == Halved::Result ? half : length, inverse}, {x});
  return to_real ? b.slice(y, axis + 1, 0, 1) : y;
}

const Value* fourier_transform(Builder& b, const Value* signal, const Size& length, bool inverse,
                               bool one_sided) {
  const Halved spectrum = inverse ? Halved::Operand : Halved::Result;
  const Value* y = fourier_sums(b, signal, length, inverse, one_sided ? spectrum : Halved::Neither);
  if (inverse) y = b.div(y, real_size(b, length, y->dtype()));
  return b.cast(y, signal->dtype());
}

const Value* frames(Builder& b, const Value* signal, const Size& length, const Size& step) {
  using enum Requirement::Relation;
  require(signal->rank() == 3, "the signal must have rank 3, but is {}", signal->type);
  const Size& samples = signal->shape()[1];
  b.symbols().require({1, AtMost, step, "the step between frames"});
  b.symbols().require({length, AtMost, samples, "the length of a frame"});
  const Value* starts = b.mul(b.iota(floor_div(samples - length, step) + 1), b.size(step));
  return b.call(Gather{1}, {signal, b.add(b.unsqueeze(starts, {1}), b.iota(length))});
}

// A frame is cut into pieces of one step, and row k gets piece k of every frame. Read back in rows
// that are one piece shorter, row k has moved on by k pieces, so the sums are those of the columns.
const Value* overlap_add(Builder& b, const Value* x, const Size& step) {
  const Size batch = x->shape()[0];
  const Size count = x->shape()[1];
  const Size length = x->shape()[2];
  const Size pieces = ceil_div(length, step);
  const Size width = (count + pieces - 1) * step;
  x = pad(b, x, {0, 0, 0}, {0, pieces, pieces * step - length});
  x = b.swap_axes(b.reshape(x, {batch, count + pieces, pieces, step}), 1, 2);
  x = b.slice(b.reshape(x, {batch, pieces * (width + step)}), 1, 0, pieces * width);
  x = b.reduce(ReduceKind::Sum, b.reshape(x, {batch, pieces, width}), {1});
  return b.slice(b.squeeze(x, {1}), 1, 0, (count - 1) * step + length);
}

const Value* cosine_window(Builder& b, std::span<const double> terms, const Size& length,
                           bool periodic, DType dtype) {
  const DType real = generating_type(dtype);
  const Size period = max(periodic ? length : length - 1, 1);
  const Value* turns = b.div(b.cast(b.iota(length), real), real_size(b, period, real));
  const Value* window = b.scalar(terms[0], real);
  for (std::size_t k = 1; k < terms.size(); ++k) {
    const Value* angles = b.mul(turns, 2 * std::numbers::pi * static_cast<double>(k));
    window = b.add(window, b.mul(b.unary(UnaryKind::Cos, angles), terms[k]));
  }
  return b.cast(window, dtype);
}

const Value* mel_filters(Builder& b, const Size& bands, const Size& dft_length,
                         const Value* sample_rate, const Value* lowest, const Value* highest,
                         DType dtype) {
  // The corners are rounded down to whole bins, so they are found in float64. Mels are a multiple
  // of these logarithms, and the factor cancels.
  constexpr DType kExact = DType::Float64;
  constexpr double kBreak = 700;
  const auto pitch = [&](const Value* hertz) {
    return b.unary(UnaryKind::Log, b.add(b.div(b.cast(hertz, kExact), kBreak), 1));
  };
  const Size count = bands + 2;
  const Value* step = b.div(b.sub(pitch(highest), pitch(lowest)), real_size(b, count, kExact));
  const Value* pitches = b.add(pitch(lowest), b.mul(b.cast(b.iota(count), kExact), step));
  const Value* hertz = b.mul(b.sub(b.unary(UnaryKind::Exp, pitches), 1), kBreak);
  const Value* corners = b.mul(hertz, real_size(b, dft_length + 1, kExact));
  corners = b.unary(UnaryKind::Floor, b.div(corners, b.cast(sample_rate, kExact)));

  const DType real = generating_type(dtype);
  const auto corner = [&](std::int64_t first) {
    return b.cast(b.slice(corners, 0, first, bands), real);
  };
  const Value* bin = b.unsqueeze(b.cast(b.iota(floor_div(dft_length, 2) + 1), real), {1});
  const Value* peak = corner(1);
  const Value* width = b.select(b.less(bin, peak), b.sub(peak, corner(0)), b.sub(corner(2), peak));
  const Value* distance = b.unary(UnaryKind::Abs, b.sub(bin, peak));
  width = b.max(width, 1);
  return b.cast(b.div(b.max(b.sub(width, distance), 0), width), dtype);
}

}  // namespace offramp::ops
