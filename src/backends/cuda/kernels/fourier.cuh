// Stockham's fast Fourier transform in float64, with one pass for each factor of the length.
// Given: Element.

using Bits = Element::Bits;

struct alignas(16) Complex {
  double real;
  double imaginary;
};

KERNEL find_roots(Complex* roots, int64 length, int64 inverse) {
  await_inputs();
  FOR_EACH(power, length) {
    double sine;
    double cosine;
    sincospi(2.0 * power / length, &sine, &cosine);
    roots[power] = {cosine, inverse ? sine : -sine};
  }
}

struct Signals {
  int64 count;
  int64 samples;
  int64 parts;
  int64 length;
  int64 bins;
};

/// Joins transforms of the length `done`, `radix` at a time. The first pass reads `x` instead of
/// `from`, and the last writes `out` instead of `to`.
KERNEL join_transforms(const Bits* x, const Complex* from, const Complex* roots, Complex* to,
                       Bits* out, Signals signals, int64 done, int64 radix) {
  await_inputs();
  const int64 length = signals.length;
  const int64 joined = done * radix;
  const int64 results = joined == length ? signals.bins : length;
  FOR_EACH(at, signals.count * results) {
    const int64 signal = at / results;
    const int64 bin = at % results;
    const auto sample = [&](int64 index) -> Complex {
      if (done > 1) return from[signal * length + index];
      if (index >= signals.samples) return {0, 0};
      const Bits* parts = x + (signal * signals.samples + index) * signals.parts;
      return {Element::decode(parts[0]), signals.parts == 2 ? Element::decode(parts[1]) : 0};
    };
    const int64 turn = bin % joined * (length / joined);
    const int64 stride = length / radix;
    Complex sum = {0, 0};
    int64 power = 0;
    for (int64 index = bin / joined * done + bin % done; index < length; index += stride) {
      const Complex term = sample(index);
      const Complex root = roots[power];
      sum.real += term.real * root.real - term.imaginary * root.imaginary;
      sum.imaginary += term.real * root.imaginary + term.imaginary * root.real;
      power += power + turn < length ? turn : turn - length;
    }
    if (joined < length) {
      to[at] = sum;
    } else {
      out[2 * at] = Element::encode(sum.real);
      out[2 * at + 1] = Element::encode(sum.imaginary);
    }
  }
}
