/// An unsigned integer that rises with `x`, and is as wide. The two zeros get one key, and so do
/// all NaNs, which are the largest.
template <class Key, class Number>
INLINE Key rising_key(Number x) {
  constexpr Key kSign = Key(1) << (8 * sizeof(Key) - 1);
  const Key key = bit_cast<Key>(x);
  if constexpr (Number(0.5) != 0) return x != x ? ~Key(0) : x < 0 ? ~key : key | kSign;
  return Number(-1) < 0 ? key ^ kSign : key;
}
