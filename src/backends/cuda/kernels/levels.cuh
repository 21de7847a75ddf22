// Codes of 4 bits that stand for any 16 floats of 16 bits. Their bytes are picked from registers.

template <uint32... kLevels>
struct Levels {
  using Number = float;

  /// The byte at `shift` of four levels, from `first` on.
  static constexpr uint32 plane(int first, int shift) {
    constexpr uint32 kAll[] = {kLevels...};
    uint32 bytes = 0;
    for (int i = 0; i < 4; ++i) bytes |= (kAll[first + i] >> shift & 0xff) << 8 * i;
    return bytes;
  }

  /// That byte for each of the four lowest codes.
  template <int kShift>
  static INLINE uint32 bytes(uint32 codes) {
    constexpr uint32 kPlanes[] = {plane(0, kShift), plane(4, kShift), plane(8, kShift),
                                  plane(12, kShift)};
    const uint32 within_half = codes & 0x7777;
    return __byte_perm(__byte_perm(kPlanes[0], kPlanes[1], within_half),
                       __byte_perm(kPlanes[2], kPlanes[3], within_half),
                       0x3210 | (codes & 0x8888) >> 1);
  }

  /// The levels of the codes with that number in each half of the word.
  static INLINE uint32 pair(uint32 word, int number) {
    const uint32 interleave = number < 2 ? 0x5140 : 0x7362;
    const uint32 first = __byte_perm(bytes<0>(word), bytes<8>(word), interleave);
    const uint32 second = __byte_perm(bytes<0>(word >> 16), bytes<8>(word >> 16), interleave);
    return __byte_perm(first, second, number % 2 == 0 ? 0x5410 : 0x7632);
  }
};

template <class Code>
constexpr bool kHasLevels = false;
template <uint32... kLevels>
constexpr bool kHasLevels<Levels<kLevels...>> = true;
