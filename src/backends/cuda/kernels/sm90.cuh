// What sm90 adds to CUDA: barriers in shared memory, the copy engine for tiles, clusters, and a
// matrix unit that four warps drive together. Addresses of 32 bits are in shared memory.

#pragma once

#include "sm90_layout.h"

constexpr int kRowBytes = offramp::cuda::Sm90::kRowBytes;

struct alignas(64) TensorMap {
  uint64 opaque[16];
};

/// The block's dynamic shared memory, from where the swizzle's pattern starts.
INLINE uint32 aligned_shared_memory() {
  extern __shared__ uint8 unaligned[];
  constexpr uint32 kSlack = offramp::cuda::Sm90::kAlignment - 1;
  return (uint32(__cvta_generic_to_shared(unaligned)) + kSlack) & ~kSlack;
}

template <class T>
INLINE T& shared_at(uint32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// Clusters

INLINE uint32 in_block(uint32 address, uint32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

INLINE void synchronize_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Barriers

INLINE void create_barrier(uint32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

INLINE void arrive(uint32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE void arrive_in_block(uint32 barrier, uint32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank)));
}

/// Arrives too.
INLINE void expect_bytes(uint32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

INLINE void wait_for(uint32 barrier, uint32 phase) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "@!done bra again; }" ::"r"(barrier),
      "r"(phase)
      : "memory");
}

/// The barriers of stages that are filled and emptied in turn. Turns count from 0 and never wrap.
template <int kCount>
struct Ring {
  static constexpr int kBytes = 16 * kCount;
  uint32 barriers;

  static INLINE int stage(uint32 turn) { return turn % kCount; }
  INLINE uint32 full(uint32 turn) const { return barriers + 8 * stage(turn); }
  INLINE uint32 empty(uint32 turn) const { return full(turn) + 8 * kCount; }

  INLINE void create(int readers) const {
    for (int turn = 0; turn < kCount; ++turn) {
      create_barrier(full(turn), 1);
      create_barrier(empty(turn), readers);
    }
  }
  INLINE void wait_until_full(uint32 turn) const { wait_for(full(turn), turn / kCount & 1); }
  INLINE void wait_until_empty(uint32 turn) const { wait_for(empty(turn), ~(turn / kCount) & 1); }
};

// Groups of four warps. Those that take turns use the block's barriers from 1 on.

INLINE bool is_first_lane() { return threadIdx.x % 32 == 0; }
INLINE int own_group() { return __shfl_sync(~0U, threadIdx.x / 128, 0); }

INLINE void await_turn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory"); }

INLINE void give_turn(int group) {
  asm volatile("bar.arrive %0, 256;" ::"r"(1 + group) : "memory");
}

INLINE void synchronize_group(int group) {
  asm volatile("bar.sync %0, 128;" ::"r"(8 + group) : "memory");
}

/// The group that loads gives its registers to the `kOthers`, which take them.
template <int kOthers>
INLINE void give_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kOthers == 2 ? 40 : 32));
}

template <int kOthers>
INLINE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kOthers == 2 ? 232 : 160));
}

// The copy engine. A box is placed from its innermost axis on, and is zero beyond the tensor.

INLINE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

#define LOAD_BOX(rank, options, place, ...)                                                     \
  asm volatile("cp.async.bulk.tensor." #rank "d.shared::cluster.global.mbarrier::complete_tx::" \
               "bytes" options " [%0], [%1, {" place ";" ::"r"(to),                             \
               "l"(&map), "r"(barrier), __VA_ARGS__                                             \
               : "memory")

INLINE void load_box(uint32 to, const TensorMap& map, uint32 barrier, int a, int b) {
  LOAD_BOX(2, "", "%3, %4}], [%2]", "r"(a), "r"(b));
}

INLINE void load_box(uint32 to, const TensorMap& map, uint32 barrier, int a, int b, int c) {
  LOAD_BOX(3, "", "%3, %4, %5}], [%2]", "r"(a), "r"(b), "r"(c));
}

INLINE void load_box(uint32 to, const TensorMap& map, uint32 barrier, int a, int b, int c, int d) {
  LOAD_BOX(4, "", "%3, %4, %5, %6}], [%2]", "r"(a), "r"(b), "r"(c), "r"(d));
}

/// Of five axes, whole in the middle three. With `kForPair` it lands in both blocks of a cluster.
template <bool kForPair>
INLINE void load_shuffled_box(uint32 to, const TensorMap& map, uint32 barrier, int a, int e) {
  if constexpr (kForPair) {
    LOAD_BOX(5, ".multicast::cluster", "%3, 0, 0, 0, %4}], [%2], %5", "r"(a), "r"(e),
             "h"(uint16(3)));
  } else {
    LOAD_BOX(5, "", "%3, 0, 0, 0, %4}], [%2]", "r"(a), "r"(e));
  }
}

/// The same for what nothing else will read, which so is the first to leave the L2 cache.
INLINE void stream_shuffled_box(uint32 to, const TensorMap& map, uint32 barrier, int a, int e) {
  uint64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  LOAD_BOX(5, ".L2::cache_hint", "%3, 0, 0, 0, %4}], [%2], %5", "r"(a), "r"(e), "l"(policy));
}

#undef LOAD_BOX

/// Into the L2 cache.
INLINE void prefetch_box(const TensorMap& map, int a, int b, int c, int d) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(a), "r"(b), "r"(c), "r"(d));
}

/// Lets the copy engine and the matrix unit see what this thread has stored in shared memory.
INLINE void publish_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void store_box(const TensorMap& map, uint32 from, int a, int b) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(from), "r"(a), "r"(b)
      : "memory");
}

/// Until all but the last `kPending` boxes that this thread stored have left shared memory.
template <int kPending>
INLINE void await_stored_boxes() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// The matrix unit. "gemm/wgmma.h" writes the instructions that multiply.

/// Describes swizzled rows to it. Adding 1 moves 16 bytes on. A transposed operand that is wider
/// than a row goes on `panel_bytes` later.
INLINE uint64 operand_at(uint32 address, uint32 panel_bytes = 16) {
  return (address & 0x3ffff) >> 4 | uint64(panel_bytes >> 4) << 16 | 64ULL << 32 | 1ULL << 62;
}

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Until all but the last `kPending` that were committed are done.
template <int kPending>
INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving the uses of the matrix unit's registers across this point.
INLINE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
INLINE void pin(int32& x) { asm volatile("" : "+r"(x)::"memory"); }
INLINE void pin(uint32& x) { asm volatile("" : "+r"(x)::"memory"); }

template <class T, int kCount>
INLINE void pin(T (&all)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) pin(all[i]);
}

/// Among four neighbouring lanes, word `i` of lane `j` becomes word `j` of lane `i`.
INLINE void transpose_among_four(uint32 (&words)[4]) {
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool is_upper = threadIdx.x & distance;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if (low & distance) continue;
      uint32 &first = words[low], &second = words[low + distance];
      const uint32 taken = __shfl_xor_sync(~0U, is_upper ? first : second, distance);
      first = is_upper ? taken : first;
      second = is_upper ? second : taken;
    }
  }
}
