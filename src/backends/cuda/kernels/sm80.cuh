// What sm80 adds to CUDA: copies that need no registers, and loads for the matrix unit. Addresses
// of 32 bits are in shared memory.

#pragma once

/// Starts to copy so many bytes, or to write zeros in their place.
template <int kBytes>
INLINE void fetch_bytes(uint32 to, const void* from, bool is_real) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(is_real ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes),
                 "r"(is_real ? kBytes : 0)
                 : "memory");
  }
}

INLINE void end_fetches() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for this thread's fetches, but for those of the last `kLater` calls of `end_fetches`.
template <int kLater>
INLINE void await_fetches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLater) : "memory");
}

/// Four matrices of 8 lines by 16 bytes, a word of each. Each lane gives the address of one line.
INLINE void read_matrices(uint32* to, uint32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address));
}
