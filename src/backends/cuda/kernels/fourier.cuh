// Stockham's fast Fourier transform in float64, with one pass for each factor of the length.
// Given: Element.
//
// A length with a large prime factor becomes a convolution with a chirp, which transforms of a
// larger power of two compute (Bluestein's algorithm). Between two conjugations, the forward
// transform is the inverse one.

using Bits = Element::Bits;

struct alignas(16) Complex {
  double real;
  double imaginary;

  INLINE Complex conjugate(bool wanted = true) const {
    return {real, wanted ? -imaginary : imaginary};
  }

  INLINE Complex operator*(Complex other) const {
    return {real * other.real - imaginary * other.imaginary,
            real * other.imaginary + imaginary * other.real};
  }
};

INLINE Complex root_of_unity(int64 power, int64 order) {
  Complex root;
  sincospi(-2.0 * (power % order) / order, &root.imaginary, &root.real);
  return root;
}

struct Signals {
  int64 count;
  int64 samples;
  int64 parts;
  int64 length;
  int64 size;  ///< Of the transforms that are done.
  int64 bins;
  int64 inverse;

  INLINE bool convolves() const { return size != length; }
  INLINE Complex chirp(int64 index) const { return root_of_unity(index * index, 2 * length); }
};

/// For a convolution, its filter is one more signal.
KERNEL(load_signals)(const Bits* x, Complex* to, Complex* roots, Signals signals) {
  await_inputs();
  const int64 size = signals.size;
  FOR_EACH(power, size) roots[power] = root_of_unity(power, size);
  FOR_EACH(at, (signals.count + signals.convolves()) * size) {
    const int64 signal = at / size;
    const int64 index = at % size;
    Complex sample = {0, 0};
    if (signal == signals.count) {
      const int64 distance = min(index, size - index);
      if (distance < signals.length)
        sample = signals.chirp(distance).conjugate() * Complex{1.0 / size, 0};
    } else if (index < signals.samples) {
      const Bits* parts = x + (signal * signals.samples + index) * signals.parts;
      sample = {Element::decode(parts[0]), signals.parts == 2 ? Element::decode(parts[1]) : 0};
      sample = sample.conjugate(signals.inverse);
      if (signals.convolves()) sample = sample * signals.chirp(index);
    }
    to[at] = sample;
  }
}

/// Joins transforms of the length `done`, `radix` at a time.
KERNEL(join_transforms)(const Complex* from, const Complex* roots, Complex* to, int64 count,
                        int64 size, int64 done, int64 radix) {
  await_inputs();
  const int64 joined = done * radix;
  const int64 stride = size / radix;
  FOR_EACH(at, count * size) {
    const int64 bin = at % size;
    const int64 turn = bin % joined * (size / joined);
    Complex sum = {0, 0};
    int64 power = 0;
    for (int64 index = bin / joined * done + bin % done; index < size; index += stride) {
      const Complex term = from[at - bin + index] * roots[power];
      sum = {sum.real + term.real, sum.imaginary + term.imaginary};
      power += power + turn < size ? turn : turn - size;
    }
    to[at] = sum;
  }
}

KERNEL(filter_spectra)(Complex* spectra, Signals signals) {
  await_inputs();
  const int64 total = signals.count * signals.size;
  FOR_EACH(at, total) spectra[at] = (spectra[at] * spectra[total + at % signals.size]).conjugate();
}

KERNEL(store_bins)(const Complex* from, Bits* out, Signals signals) {
  await_inputs();
  FOR_EACH(at, signals.count * signals.bins) {
    const int64 bin = at % signals.bins;
    Complex sum = from[at / signals.bins * signals.size + bin];
    if (signals.convolves()) sum = sum.conjugate() * signals.chirp(bin);
    out[2 * at] = Element::encode(sum.real);
    out[2 * at + 1] = Element::encode(sum.conjugate(signals.inverse).imaginary);
  }
}
