// Turns the codes of packed weights into pairs of 16-bit floats.
//
// A word of `kBits`-bit codes holds 16 / kBits pairs. Each half of the word has one code of each.

template <class Element>
constexpr bool kIsBFloat16 = false;
template <>
constexpr bool kIsBFloat16<BFloat16> = true;

template <class Element, class Code, int kBits>
struct Unpacker {
  static constexpr int kExponent = kIsBFloat16<Element> ? 8 : 5;
  static constexpr int kMantissa = 15 - kExponent;
  static constexpr int kBias = (1 << kExponent) / 2 - 1;
  static constexpr uint32 kBoth = 0x10001;
  static constexpr uint32 kSigns = 0x8000 * kBoth;
  static constexpr uint32 kTopBit = kBoth << (kBits - 1);
  static constexpr bool kIsSigned = typename Code::Number(-1) < 0;

  static constexpr uint32 power_of_two(int power) { return ((kBias + power) << kMantissa) * kBoth; }

  static INLINE uint32 multiply_add(uint32 x, uint32 y, uint32 z) {
    if constexpr (kIsBFloat16<Element>) {
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
    } else {
      asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
    }
    return x;
  }

  static INLINE uint32 product(uint32 x, uint32 y) { return multiply_add(x, y, kSigns); }
  static INLINE uint32 difference(uint32 x, uint32 y) {
    return multiply_add(y, power_of_two(0) | kSigns, x);
  }

  /// `(x & mask) ^ flips`, which the compiler would make two instructions of.
  static INLINE uint32 masked(uint32 x, uint32 mask, uint32 flips) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(flips));
    return x;
  }

  /// The lowest code of each half, plus a constant. An integer that is written into the last places
  /// of `kWhole` adds its own value.
  static INLINE uint32 biased(uint32 codes) {
    constexpr uint32 kWhole = power_of_two(kMantissa);
    if constexpr (kBits <= kMantissa) {
      return masked(codes, ((1 << kBits) - 1) * kBoth, kWhole ^ (kIsSigned ? kTopBit : 0));
    } else {
      // The top bit falls in the exponent, where it doubles what is subtracted.
      return difference(masked(codes, kTopBit - kBoth, kWhole),
                        masked(codes, kTopBit, kWhole ^ (kIsSigned ? 0 : kTopBit)));
    }
  }

  /// One of a word's pairs, less its zero point. That is exact.
  template <bool kHasZeroPoint>
  static INLINE uint32 centred(uint32 word, int number, uint8 zero_point) {
    if constexpr (kHasLevels<Code>) {
      return Code::pair(word, number);
    } else if constexpr (kIsFloat<typename Code::Number>) {
      // With its exponent in the last places of the wider one, a code is a far smaller number.
      constexpr int kOwnExponent = kBits / 2;
      constexpr int kSpare = kExponent - kOwnExponent;
      constexpr uint32 kMagnitude = (kTopBit - kBoth) << (16 - kBits - kSpare);
      const uint32 top = word << (16 - kBits - number * kBits);
      const uint32 small = masked(top >> kSpare, kMagnitude, top & kSigns);
      return product(small, power_of_two(kBias - (1 << kOwnExponent) / 2 + 1));
    } else {
      const uint32 codes = biased(word >> number * kBits);
      constexpr bool kIsCentred = kBits > kMantissa && kIsSigned && !kHasZeroPoint;
      return kIsCentred ? codes : difference(codes, biased(zero_point * kBoth));
    }
  }

  static INLINE uint32 scaled(uint32 pair, uint16 scale) { return product(pair, scale * kBoth); }
};
