// A product by experts without matrix units, for any type of float and any GPU.

#include "routes.cuh"

/// `left(pair)` is the address of a row of the input, and `right(expert, column, step)` a weight.
/// `kByDepth` says that neighbours in memory are those of one step.
template <class Element, int kRows, int kColumns, int kThreads, bool kByDepth, class Routing,
          class Left, class Right, class Epilogue>
INLINE void plain_grouped_product(const Routing& routes, int columns, int depth, Left left,
                                  Right right, Epilogue epilogue) {
  using Number = typename Element::Number;
  constexpr int kChunks = kColumns / 8;
  constexpr int kStep = 32;
  constexpr int kOwnRows = kRows * kChunks / kThreads;
  constexpr int kLines = kThreads / kStep;
  __shared__ Number rows[kRows][kStep + 1], lines[kColumns][kStep + 1];

  release_successor();
  await_inputs();
  const RoutedTile tile = routes.tile(blockIdx.x, (columns + kColumns - 1) / kColumns);
  if (tile.rows == 0) return;
  const int first_column = tile.band * kColumns;

  const int line = threadIdx.x / kStep;
  const int lane = threadIdx.x % kStep;
  const typename Element::Bits* sources[kRows / kLines];
#pragma unroll
  for (int i = 0; i < kRows / kLines; ++i) sources[i] = left(routes.pair(tile, i * kLines + line));

  const int own_row = threadIdx.x / kChunks * kOwnRows;
  const int own_chunk = threadIdx.x % kChunks;
  Number sums[kOwnRows][8] = {};
  for (int start = 0; start < depth; start += kStep) {
    const bool is_inside = start + lane < depth;
#pragma unroll
    for (int i = 0; i < kRows / kLines; ++i) {
      rows[i * kLines + line][lane] = is_inside ? Element::decode(sources[i][start + lane]) : 0;
    }
    // The columns of a chunk lie apart, so that a warp reads from different banks.
#pragma unroll
    for (int i = 0; i < kColumns / kLines; ++i) {
      const int number = i * kThreads + threadIdx.x;
      const int column = kByDepth ? number % kColumns : number / kStep;
      const int step = kByDepth ? number / kColumns : lane;
      lines[column % 8 * kChunks + column / 8][step] =
          start + step < depth
              ? right(tile.expert, smaller(first_column + column, columns - 1), start + step)
              : 0;
    }
    __syncthreads();
    if (own_row < tile.rows) {
#pragma unroll 4
      for (int step = 0; step < kStep; ++step) {
#pragma unroll
        for (int i = 0; i < kOwnRows * 8; ++i) {
          sums[i / 8][i % 8] += rows[own_row + i / 8][step] * lines[i % 8 * kChunks + own_chunk][step];
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    if (own_row + i >= tile.rows) return;
    epilogue(routes.pair(tile, own_row + i), first_column / 8 + own_chunk)(sums[i]);
  }
}
