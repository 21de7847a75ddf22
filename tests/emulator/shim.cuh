// CUDA's dialect for the host's compiler. It includes no standard header, which would take longer
// to compile than a kernel does.

#include "interface.h"

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

// Nothing else in a module lacks an initial value, so its .bss section is its shared memory.
#define __shared__ static
extern "C" char __bss_start[] __attribute__((visibility("hidden")));
extern "C" char _end[] __attribute__((visibility("hidden")));

namespace offramp::emulator {

static Machine* machine __attribute__((section(".data")));

template <class T>
T meet(Meeting meeting, unsigned lanes, T value, unsigned source) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = machine->meet(meeting, lanes, bits, source);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

inline unsigned lane() { return machine->thread.x % 32; }

template <class T>
constexpr bool kIsPointer = false;
template <class T>
constexpr bool kIsPointer<T*> = true;

template <auto kKernel>
struct Entry;

template <class... Parameters, void (*kKernel)(Parameters...)>
struct Entry<kKernel> {
  static constexpr bool kPointers[] = {kIsPointer<Parameters>..., false};

  template <unsigned... kIndex>
  struct Caller {
    static void call(void* const* arguments) {
      kKernel(*static_cast<Parameters*>(arguments[kIndex])...);
    }
  };

  static Module module() {
    constexpr unsigned kCount = sizeof...(Parameters);
    return {&machine, Caller<__integer_pack(kCount)...>::call, kCount, kPointers, __bss_start,
            _end};
  }
};

}  // namespace offramp::emulator

namespace emulator = offramp::emulator;

#define threadIdx (emulator::machine->thread)
#define blockIdx (emulator::machine->block)
#define blockDim (emulator::machine->threads)
#define gridDim (emulator::machine->blocks)
#define memcpy __builtin_memcpy
#define memset __builtin_memset
#define printf __builtin_printf
#define __trap __builtin_trap

using size_t = decltype(sizeof 0);
constexpr int warpSize = 32;

inline int __syncthreads_count(bool condition) {
  return emulator::machine->meet(emulator::Meeting::Barrier, 0, condition, 0);
}
inline int __syncthreads_or(bool condition) { return __syncthreads_count(condition) > 0; }
inline int __syncthreads_and(bool condition) { return __syncthreads_count(!condition) == 0; }
inline void __syncthreads() { __syncthreads_count(false); }
extern "C" void cudaGraphSetConditional(unsigned long long condition, unsigned value) {
  *reinterpret_cast<unsigned*>(condition) = value;
}

inline void __threadfence() {}
inline void __threadfence_block() {}

inline unsigned __ballot_sync(unsigned lanes, bool condition) {
  return emulator::machine->meet(emulator::Meeting::Ballot, lanes, condition, 0);
}
inline int __any_sync(unsigned lanes, bool condition) {
  return __ballot_sync(lanes, condition) != 0;
}
inline int __all_sync(unsigned lanes, bool condition) { return !__any_sync(lanes, !condition); }
inline void __syncwarp(unsigned lanes = ~0U) { __ballot_sync(lanes, false); }
inline unsigned __match_any_sync(unsigned lanes, unsigned long long value) {
  return emulator::machine->meet(emulator::Meeting::Match, lanes, value, 0);
}

template <class T>
T __shfl_sync(unsigned lanes, T value, unsigned source, unsigned width = 32) {
  source = emulator::lane() / width * width + source % width;
  return emulator::meet(emulator::Meeting::Shuffle, lanes, value, source);
}

template <class T>
T __shfl_up_sync(unsigned lanes, T value, unsigned distance, unsigned width = 32) {
  const unsigned own = emulator::lane() % width;
  return __shfl_sync(lanes, value, own >= distance ? own - distance : own, width);
}

template <class T>
T __shfl_down_sync(unsigned lanes, T value, unsigned distance, unsigned width = 32) {
  const unsigned own = emulator::lane() % width;
  return __shfl_sync(lanes, value, own + distance < width ? own + distance : own, width);
}

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, unsigned bits, unsigned width = 32) {
  const unsigned own = emulator::lane();
  return __shfl_sync(lanes, value, (own ^ bits) / width > own / width ? own : own ^ bits);
}

// Threads take turns, so every access is atomic.
#define ATOMIC(name, result)    \
  template <class T, class U>   \
  T name(T* address, U given) { \
    const T old = *address;     \
    const T value = given;      \
    *address = result;          \
    return old;                 \
  }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicExch, value)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicInc, old >= value ? 0 : old + 1)
ATOMIC(atomicAnd, (old & value))
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)
#undef ATOMIC

template <class T, class U, class V>
T atomicCAS(T* address, U expected, V value) {
  const T old = *address;
  if (old == T(expected)) *address = value;
  return old;
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class T>
T __ldcg(const T* address) {
  return *address;
}

#include "shim_math.cuh"
