// Factorizes a batch of matrices. Given: Element, of 32 bits or more.

#include "factorization.h"

using Number = Element::Number;
using Matrix = offramp::factorization::Matrix<Number>;
using offramp::factorization::Alone;

/// A team of all the threads of a block, in which a warp takes a row.
struct Block {
  template <class Work>
  static INLINE void each(int begin, int end, Work work) {
    for (int index = begin + threadIdx.x; index < end; index += blockDim.x) work(index);
  }
  template <class Work>
  static INLINE void each_row(int begin, int end, Work work) {
    for (int row = begin + threadIdx.x / kWarp; row < end; row += blockDim.x / kWarp) work(row);
  }
  template <class Work>
  static INLINE void each_column(int begin, int end, Work work) {
    for (int column = begin + threadIdx.x % kWarp; column < end; column += kWarp) work(column);
  }

  static INLINE void wait() { __syncthreads(); }
  static INLINE bool any(bool condition) { return __syncthreads_or(condition); }
};

struct Matrices {
  int64 count;
  int64 rows;
  int64 columns;
  int64 width;
  int64 at_once;  ///< In a block. If there are several, each has a thread.
};

/// Matrices lie in shared memory if they fit, an odd number of elements apart.
template <void (*kAlone)(Matrix), void (*kTogether)(Matrix)>
INLINE void factorize(const Number* x, Number* out, Matrices all) {
  constexpr int kRoom = kMatrixBytes / sizeof(Number);
  __shared__ Number shared[kRoom];
  await_inputs();
  const int64 area = all.rows * all.width;
  const auto matrix_at = [&](Number* elements) {
    return Matrix{elements, int(all.rows), int(all.columns), int(all.width)};
  };
  for (int64 first = blockIdx.x * all.at_once; first < all.count; first += gridDim.x * all.at_once) {
    const Number* from = x + first * area;
    Number* to = out + first * area;
    if (area >= kRoom) {
      for (int64 at = threadIdx.x; at < area; at += blockDim.x) to[at] = from[at];
      __syncthreads();
      kTogether(matrix_at(to));
      continue;
    }
    const int count = min(all.at_once, all.count - first);
    const int size = area;
    const auto place = [&](int at) { return size % 2 == 0 ? at + at / size : at; };
    Block::each(0, count * size, [&](int at) { shared[place(at)] = from[at]; });
    __syncthreads();
    if (all.at_once == 1) {
      kTogether(matrix_at(shared));
    } else {
      Block::each(0, count, [&](int index) { kAlone(matrix_at(shared + index * (size | 1))); });
    }
    __syncthreads();
    Block::each(0, count * size, [&](int at) { to[at] = shared[place(at)]; });
    __syncthreads();
  }
}

#define FACTORIZATION(name)                                       \
  KERNEL(name##_matrices)(const Number* x, Number* out, Matrices all) { \
    using offramp::factorization::name;                           \
    factorize<name<Alone, Number>, name<Block, Number>>(x, out, all); \
  }

FACTORIZATION(lu)
FACTORIZATION(lu_in_order)
FACTORIZATION(solve)
FACTORIZATION(substitute)
FACTORIZATION(reflect)
FACTORIZATION(rotate)
