// Stockham's fast Fourier transform, on two levels. A pass through global memory has a radix that
// fits a block, which transforms lines of that length by small radices in shared memory.
// Given: Element.
//
// A length with a large prime factor becomes a convolution with a chirp, which transforms of a
// larger power of two compute (Bluestein's algorithm). Between two conjugations, the forward
// transform is the inverse one.

#include "fourier_layout.h"

using Bits = Element::Bits;
using Number = Element::Number;

struct alignas(2 * sizeof(Number)) Complex {
  Number real;
  Number imaginary;

  INLINE Complex conjugate(bool wanted = true) const {
    return {real, wanted ? 0 - imaginary : imaginary};
  }

  INLINE Complex operator+(Complex other) const {
    return {real + other.real, imaginary + other.imaginary};
  }

  INLINE Complex operator-(Complex other) const {
    return {real - other.real, imaginary - other.imaginary};
  }

  INLINE Complex operator*(Complex other) const {
    return {real * other.real - imaginary * other.imaginary,
            real * other.imaginary + imaginary * other.real};
  }
};

constexpr int kRoom = kFourierBytes / sizeof(Complex);

/// `power` is below `order`. Within half a turn of 0, its ratio is rounded the least.
INLINE Complex root_of_unity(int64 power, int64 order) {
  const Number half_turns = Number(2 * power > order ? 2 * (order - power) : -2 * power) / order;
  Complex root;
  sincospi(half_turns, &root.imaginary, &root.real);
  return root;
}

INLINE Complex chirp(int64 index, int64 length) {
  return root_of_unity(index * index % (2 * length), 2 * length);
}

/// Divides numbers up to `kRoom` in a few instructions.
struct Divisor {
  int value;
  float inverse;

  INLINE Divisor(int given) : value(given), inverse(1.0F / given) {}
  INLINE int quotient(int x) const { return int((x + 0.5F) * inverse); }
};

/// Numbers the items of some lines, with either a line's items or the lines as neighbours.
struct Walk {
  bool crosses;
  Divisor inner;
  int count;

  INLINE Walk(int lines, int items, bool across)
      : crosses(across), inner(across ? lines : items), count(lines * items) {}

  INLINE int at(int line, int item) const {
    return crosses ? item * inner.value + line : line * inner.value + item;
  }

  template <class Work>
  INLINE void each(Work work) const {
    for (int index = threadIdx.x; index < count; index += kThreads) {
      const int outer = inner.quotient(index);
      const int rest = index - outer * inner.value;
      work(crosses ? rest : outer, crosses ? outer : rest);
    }
  }
};

/// The lines that a block holds.
struct Lines {
  int count;
  int length;
  Walk layout;
  const Complex* roots;

  /// A thread makes all four sums of a butterfly.
  INLINE void join_fours(const Complex* from, Complex* to, Divisor done) const {
    const int stride = length / 4;
    const int spacing = stride / done.value;
    Walk(count, stride, layout.crosses).each([&](int line, int item) {
      const int bin = item - done.quotient(item) * done.value;
      const auto term = [&](int r) {
        return from[layout.at(line, item + r * stride)] * roots[r * bin * spacing];
      };
      const Complex first = from[layout.at(line, item)];
      const Complex second = term(1);
      const Complex third = term(2);
      const Complex fourth = term(3);
      const Complex odd = second - fourth;
      const Complex turned = {odd.imaginary, -odd.real};
      const auto out = [&](int r) { return layout.at(line, (item - bin) * 4 + bin + r * done.value); };
      to[out(0)] = (first + third) + (second + fourth);
      to[out(1)] = (first - third) + turned;
      to[out(2)] = (first + third) - (second + fourth);
      to[out(3)] = (first - third) - turned;
    });
  }

  /// A thread makes one sum.
  INLINE void join(const Complex* from, Complex* to, Divisor done, int radix) const {
    const Divisor joined = done.value * radix;
    const int stride = length / radix;
    const int spacing = length / joined.value;
    layout.each([&](int line, int item) {
      const int group = joined.quotient(item);
      const int turn = (item - group * joined.value) * spacing;
      int index = (group - done.quotient(item)) * done.value + item;
      Complex sum = from[layout.at(line, index)];
      for (int power = turn; (index += stride) < length;) {
        sum = sum + from[layout.at(line, index)] * roots[power];
        power += power + turn < length ? turn : turn - length;
      }
      to[layout.at(line, item)] = sum;
    });
  }

  /// Returns the one of the two arrays that then holds the spectra.
  INLINE Complex* transform(Complex* from, Complex* to) const {
    for (int done = 1, radix = 4; done < length; done *= radix) {
      const int rest = length / done;
      if (radix == 4 && rest % 4 != 0) radix = 2;
      while (rest % radix != 0) ++radix;
      radix == 4 ? join_fours(from, to, done) : join(from, to, done, radix);
      __syncthreads();
      Complex* const next = to;
      to = from;
      from = next;
    }
    return from;
  }
};

INLINE Complex sample_of(const Bits* x, const Signals& signals, int64 signal, int64 index) {
  if (index >= signals.samples) return {0, 0};
  const Bits* parts = x + (signal * signals.samples + index) * signals.parts;
  Complex sample = {Element::decode(parts[0]), signals.parts == 2 ? Element::decode(parts[1]) : 0};
  sample = sample.conjugate(signals.inverse);
  return signals.size == signals.length ? sample : sample * chirp(index, signals.length);
}

INLINE Complex filter_at(const Signals& signals, int64 index) {
  const int64 distance = min(index, signals.size - index);
  if (distance >= signals.length) return {0, 0};
  return chirp(distance, signals.length).conjugate() * Complex{Number(1) / signals.size, 0};
}

INLINE void store_bin(Bits* out, const Signals& signals, int64 signal, int64 bin, Complex sum) {
  if (bin >= signals.bins) return;
  if (signals.size != signals.length) sum = sum.conjugate() * chirp(bin, signals.length);
  Bits* parts = out + (signal * signals.bins + bin) * 2;
  parts[0] = Element::encode(sum.real);
  // As in PyTorch, a real bin has exactly +0 here, and so an angle of pi if it is negative.
  const bool is_real = signals.parts == 1 && (bin == 0 || 2 * bin == signals.length);
  parts[1] = Element::encode(is_real ? 0 : sum.conjugate(signals.inverse).imaginary);
}

/// If the radix is the whole size, a line is a signal. Else a block's lines are neighbours in one.
KERNEL(fourier_pass)(const Bits* x, const Complex* from, const Complex* filter, Complex* to,
                     Bits* out, Signals signals, FourierPass pass) {
  __shared__ Complex roots[kRoom];
  __shared__ Complex drafts[2][kRoom];
  for (int power = threadIdx.x; power < pass.radix; power += kThreads) {
    roots[power] = root_of_unity(power, pass.radix);
  }
  await_inputs();
  const int64 stride = signals.size / pass.radix;
  const bool is_whole = stride == 1;
  const int64 run = is_whole ? signals.count : stride;
  const int64 groups_of_run = (run + pass.lines - 1) / pass.lines;
  const int64 groups = is_whole ? groups_of_run : groups_of_run * signals.count;
  for (int64 group = blockIdx.x; group < groups; group += gridDim.x) {
    const int64 owner = group / groups_of_run;
    const int64 first = group % groups_of_run * pass.lines;
    const int count = min(int64(pass.lines), run - first);
    const Lines lines = {count, pass.radix, Walk(count, pass.radix, !is_whole), roots};
    const auto signal_of = [&](int line) { return is_whole ? first + line : owner; };
    const auto start_of = [&](int line) { return is_whole ? 0U : uint32(first + line); };

    lines.layout.each([&](int line, int item) {
      const int64 index = start_of(line) + item * stride;
      Complex sample;
      if (pass.source == FourierSource::Operand) {
        sample = sample_of(x, signals, signal_of(line), index);
      } else if (pass.source == FourierSource::Filter) {
        sample = filter_at(signals, index);
      } else {
        sample = from[signal_of(line) * signals.size + index];
      }
      if (pass.source == FourierSource::FilteredDraft) sample = (sample * filter[index]).conjugate();
      if (pass.done > 1) {
        const int64 bin = start_of(line) % pass.done;
        sample = sample * root_of_unity(bin * item, int64(pass.done) * pass.radix);
      }
      drafts[0][lines.layout.at(line, item)] = sample;
    });
    __syncthreads();
    const Complex* spectra = lines.transform(drafts[0], drafts[1]);
    Walk(count, pass.radix, pass.done > 1).each([&](int line, int item) {
      const int64 bin = pass.done > 1 ? start_of(line) % pass.done : 0;
      const int64 index = (start_of(line) - bin) * pass.radix + bin + int64(item) * pass.done;
      const Complex sum = spectra[lines.layout.at(line, item)];
      if (pass.gives_result) return store_bin(out, signals, signal_of(line), index, sum);
      to[signal_of(line) * signals.size + index] = sum;
    });
    __syncthreads();
  }
}
