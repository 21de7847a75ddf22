// Small stores and copies, which start sooner as kernels than on the copy engines.

INLINE void copy_range(const uint8* from, uint8* to, int64 bytes) {
  using Words = Chunk<uint32, 4>;
  const bool is_aligned = (uint64(from) | uint64(to)) % sizeof(Words) == 0;
  const int64 chunks = is_aligned ? bytes / sizeof(Words) : 0;
  FOR_EACH(at, chunks) reinterpret_cast<Words*>(to)[at] = reinterpret_cast<const Words*>(from)[at];
  const int64 done = chunks * sizeof(Words);
  FOR_EACH(at, bytes - done) to[done + at] = from[done + at];
}

KERNEL(copy_bytes)(const uint8* from, uint8* to, int64 bytes) {
  await_inputs();
  copy_range(from, to, bytes);
}

KERNEL(store_number)(int64* to, int64 number) {
  await_inputs();
  if (thread_number() == 0) *to = number;
}
