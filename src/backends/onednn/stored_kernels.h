#pragma once

// The kernels of `StoredWeights` and `StoredRows`. A file for each set of instructions includes
// this after it has chosen its target, and gives it a type `Simd`, which has:
//
//   Floats, kWidth, kColumns   a vector, its lanes, and how many columns a tile has
//   sum                        of a vector's lanes
//   from_float16, ...          a vector from the elements of each type at an address
//   Nibbles                    looks the 4-bit codes at an address up in 16 values, less a zero
//                              point and times a scale.
//                              If `kMixesNibbles`, the lanes are in another order: `mixed` does
//                              the same to floats, and `in_order` undoes it.
//
// `stored_weights.h` must be included before the target is chosen, or the rest of the library
// might be linked to inline functions with those instructions.

#include "backends/onednn/stored_weights.h"

namespace offramp::onednn {

template <class T>
[[gnu::always_inline]] inline T unaligned(const void* address) {
  T value;
  __builtin_memcpy(&value, address, sizeof value);
  return value;
}

/// Takes E4M3 codes whose signs were extended to 16 bits. The results are too small by the factor.
template <class Words>
[[gnu::always_inline]] inline Words float8_as_float16(Words codes) {
  const Words finite = codes << 7 & 0xbf80;
  // Only a NaN carries into the highest bit of the exponent.
  return finite | ((finite + 0x80) & 0x4000);
}
inline constexpr float kFloat8Factor = 256;

template <class Simd>
class KernelsWith {
  using Floats = typename Simd::Floats;
  static constexpr std::int64_t kWidth = Simd::kWidth;
  static constexpr int kColumns = Simd::kColumns;
  static constexpr int kRowsAtOnce = 3;  // Of a tile whose weights come from memory.

  static Floats load(const void* address) { return unaligned<Floats>(address); }

  static void store(float* address, Floats floats) {
    __builtin_memcpy(address, &floats, sizeof floats);
  }

  template <std::int64_t Bytes>
  static void prefetch(const std::uint8_t* address) {
    constexpr std::int64_t kLine = 64;
#pragma GCC unroll 8
    for (std::int64_t line = 0; line < Bytes; line += kLine)
      __builtin_prefetch(address + line, 0, 2);
  }

  /// Some neighbouring columns. Their blocks are numbered from the first one's first.
  struct Panel {
    const std::uint8_t* codes = nullptr;
    std::int64_t depth = 0;
    std::int64_t block_size = 0;
    std::int64_t blocks = 1;  ///< In a column.
    const float* scales = nullptr;
    const float* zero_points = nullptr;
    const float* values = nullptr;  ///< What each code of 4 bits stands for.
  };

  // A reader is opened for one block, and gives the weights at an address in it.

  template <int Bits, Floats (*Convert)(const void*)>
  struct FloatReader {
    static constexpr int kBits = Bits;
    void open(const Panel& /*panel*/, std::int64_t /*block*/) {}
    Floats operator()(const std::uint8_t* codes) const { return Convert(codes); }
  };

  template <Floats (*Convert)(const void*)>
  struct ByteReader {
    static constexpr int kBits = 8;
    Floats scale;
    Floats offset;

    void open(const Panel& panel, std::int64_t block) {
      scale = panel.scales[block] - Floats();
      offset = scale * -panel.zero_points[block];
    }
    Floats operator()(const std::uint8_t* codes) const { return Convert(codes) * scale + offset; }
  };

  struct NibbleReader : Simd::Nibbles {
    static constexpr int kBits = 4;

    void open(const Panel& panel, std::int64_t block) {
      this->set(panel.values, panel.zero_points[block], panel.scales[block]);
    }
  };

  template <class Reader>
  static constexpr bool kMixes = Reader::kBits == 4 && Simd::kMixesNibbles;

  /// Calls `function<Reader>()`.
  template <class Function>
  static void with_reader(DType codes, const Function& function) {
    switch (codes) {
      case DType::Float32: return function.template operator()<FloatReader<32, load>>();
      case DType::Float16:
        return function.template operator()<FloatReader<16, Simd::from_float16>>();
      case DType::BFloat16:
        return function.template operator()<FloatReader<16, Simd::from_bfloat16>>();
      case DType::Int8: return function.template operator()<ByteReader<Simd::from_int8>>();
      case DType::UInt8: return function.template operator()<ByteReader<Simd::from_uint8>>();
      case DType::Float8E4M3: return function.template operator()<ByteReader<Simd::from_float8>>();
      default: return function.template operator()<NibbleReader>();
    }
  }

  template <class Reader>
  static Floats read_in_order(const Reader& reader, const std::uint8_t* codes) {
    if constexpr (kMixes<Reader>) return Simd::in_order(reader(codes));
    return reader(codes);
  }

  /// For codes that stand for themselves.
  static Panel unscaled(const std::uint8_t* codes, std::int64_t depth) {
    static constexpr std::array<float, 6> kOnes = {1, 1, 1, 1, 1, 1};
    static constexpr std::array<float, kColumns> kZeros = {};
    static_assert(kColumns <= kOnes.size());
    return {codes, depth, depth, 1, kOnes.data(), kZeros.data()};
  }

  /// Makes panels, each of which lasts until the next.
  class Panels {
   public:
    explicit Panels(const StoredWeights& weights)
        : weights_(weights),
          bits_(bit_width(weights.codes->dtype())),
          blocks_(weights.depth / weights.block_size),
          values_(bits_ == 4 ? weights.values.data() : nullptr),
          scales_(kColumns * blocks_ + kWidth),
          zero_points_(scales_.size()) {}

    Panel at(std::int64_t first, std::int64_t columns) {
      const auto floats_of = [&](const Tensor* numbers, std::vector<float>& room) {
        return numbers != nullptr ? widen(*numbers, first * blocks_, columns * blocks_, room.data())
                                  : room.data();
      };
      return {weights_.codes->data<std::uint8_t>() + first * weights_.depth * bits_ / 8,
              weights_.depth,
              weights_.block_size,
              blocks_,
              floats_of(weights_.scales, scales_),
              floats_of(weights_.zero_points, zero_points_),
              values_};
    }

   private:
    /// Returns where in `room` the first is.
    const float* widen(const Tensor& numbers, std::int64_t first, std::int64_t count,
                       float* room) const {
      constexpr std::int64_t kLead = 512;
      Panel plain = unscaled(nullptr, 0);
      plain.values = values_;
      const std::int64_t start = first / 2 * 2;
      with_reader(numbers.dtype(), [&]<class Reader>() {
        Reader reader;
        reader.open(plain, 0);
        for (std::int64_t at = start; at < first + count; at += kWidth) {
          const std::uint8_t* source = numbers.data<std::uint8_t>() + at * Reader::kBits / 8;
          prefetch<1>(source + kLead);
          std::array<std::uint8_t, kWidth * Reader::kBits / 8> last = {};
          if (const std::int64_t left = numbers.element_count() - at; left < kWidth) {
            __builtin_memcpy(last.data(), source, (left * Reader::kBits + 7) / 8);
            source = last.data();
          }
          store(room + (at - start), read_in_order(reader, source));
        }
      });
      return room + (first - start);
    }

    const StoredWeights& weights_;
    int bits_;
    std::int64_t blocks_;
    const float* values_;
    std::vector<float> scales_;
    std::vector<float> zero_points_;
  };

  /// Where a tile's input and its result lie.
  struct Operands {
    const float* x;
    std::int64_t x_step;
    float* y;
    std::int64_t y_step;
    bool adds = false;

    /// How many bytes beyond what it reads a tile fetches. Several short rows at once are more than
    /// the processor's own prefetching can follow.
    std::int64_t lead = 0;
  };

  // The loops over a tile are unrolled, so that its sums are in registers.
  // NOLINTBEGIN(modernize-avoid-c-arrays)

  /// `BlockSize` is the panel's, or 0 for any.
  template <class Reader, int Rows, int Columns, bool kIsFromMemory, int BlockSize = 0>
  [[gnu::noinline]] static void multiply_tile(const Panel& panel, const Operands& at) {
    constexpr std::int64_t kBytes = kWidth * Reader::kBits / 8;
    const std::int64_t row_bytes = panel.depth * Reader::kBits / 8;
    const std::uint8_t* codes = panel.codes;
    const std::uint8_t* ahead = codes + at.lead;
    const float* x = at.x;
    Floats sums[Rows][Columns] = {};
    for (std::int64_t block = 0; block < panel.blocks; ++block) {
      Reader readers[Columns];
#pragma GCC unroll 8
      for (int column = 0; column < Columns; ++column)
        readers[column].open(panel, column * panel.blocks + block);
      const std::int64_t steps = (BlockSize > 0 ? BlockSize : panel.block_size) / kWidth;
#pragma GCC unroll 4
      for (std::int64_t step = 0; step < steps; ++step, x += kWidth, codes += kBytes) {
        if constexpr (kIsFromMemory) {
          prefetch<Columns * kBytes>(ahead);
          ahead += Columns * kBytes;
        }
        Floats inputs[Rows];
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) inputs[row] = load(x + row * at.x_step);
#pragma GCC unroll 8
        for (int column = 0; column < Columns; ++column) {
          const Floats weights = readers[column](codes + column * row_bytes);
#pragma GCC unroll 8
          for (int row = 0; row < Rows; ++row) sums[row][column] += inputs[row] * weights;
        }
      }
    }
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      float* y = at.y + row * at.y_step;
#pragma GCC unroll 8
      for (int column = 0; column < Columns; ++column) {
        y[column] = Simd::sum(sums[row][column]) + (at.adds ? y[column] : 0);
      }
    }
  }

  /// Adds `count` stored rows, weighed by `at.x`, to `Vectors` vectors of `Rows` of the `rows` at
  /// most.
  template <class Reader, int Rows, int Vectors>
  static void mix_tile(const Panel& panel, std::int64_t count, std::int64_t rows,
                       const Operands& at) {
    if constexpr (Rows > 1) {
      if (rows < Rows) return mix_tile<Reader, Rows - 1, Vectors>(panel, count, rows, at);
    }
    constexpr std::int64_t kBytes = kWidth * Reader::kBits / 8;
    Reader reader;
    reader.open(panel, 0);
    Floats sums[Rows][Vectors] = {};
    for (std::int64_t index = 0; index < count; ++index) {
      const std::uint8_t* codes = panel.codes + index * (panel.depth * Reader::kBits / 8);
      prefetch<Vectors * kBytes>(codes + at.lead);
#pragma GCC unroll 8
      for (int vector = 0; vector < Vectors; ++vector) {
        const Floats values = reader(codes + vector * kBytes);
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row)
          sums[row][vector] += at.x[row * at.x_step + index] * values;
      }
    }
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
      for (int vector = 0; vector < Vectors; ++vector) {
        float* y = at.y + row * at.y_step + vector * kWidth;
        store(y, load(y) + sums[row][vector]);
      }
    }
  }

  // NOLINTEND(modernize-avoid-c-arrays)

  /// Takes `Rows` of the `rows` at most. `columns` is 1 or kColumns.
  template <class Reader, int Rows, bool kIsFromMemory>
  static void multiply_panel(const Panel& panel, std::int64_t rows, std::int64_t columns,
                             const Operands& at) {
    if constexpr (Rows > 1) {
      if (rows < Rows)
        return multiply_panel<Reader, Rows - 1, kIsFromMemory>(panel, rows, columns, at);
    }
    if (columns == 1) return multiply_tile<Reader, Rows, 1, kIsFromMemory>(panel, at);
    if constexpr (Reader::kBits == 4) {
      constexpr int kUsualBlock = 64;
      if (panel.block_size == kUsualBlock)
        return multiply_tile<Reader, Rows, kColumns, kIsFromMemory, kUsualBlock>(panel, at);
    }
    multiply_tile<Reader, Rows, kColumns, kIsFromMemory>(panel, at);
  }

  template <class Reader>
  static void multiply_rows(const Panel& panel, std::int64_t rows, std::int64_t columns,
                            Operands at) {
    for (std::int64_t row = 0; row < rows; row += kRowsAtOnce) {
      multiply_panel<Reader, kRowsAtOnce, true>(panel, rows - row, columns, at);
      at.x += kRowsAtOnce * at.x_step;
      at.y += kRowsAtOnce * at.y_step;
    }
  }

  /// Writes `length` weights of each column, from `start` on.
  template <class Reader>
  static void unpack(const Panel& panel, std::int64_t columns, std::int64_t start,
                     std::int64_t length, float* floats) {
    for (std::int64_t column = 0; column < columns; ++column) {
      const std::uint8_t* codes = panel.codes + column * panel.depth * Reader::kBits / 8;
      for (std::int64_t at = start, block = start / panel.block_size; at < start + length;
           ++block) {
        Reader reader;
        reader.open(panel, column * panel.blocks + block);
        const std::int64_t end = std::min((block + 1) * panel.block_size, start + length);
        for (; at < end; at += kWidth, floats += kWidth) {
          const std::uint8_t* source = codes + at / 2 * (Reader::kBits / 4);
          prefetch<1>(source + kColumns * panel.depth * Reader::kBits / 8);
          store(floats, read_in_order(reader, source));
        }
      }
    }
  }

  static std::int64_t columns_from(std::int64_t first, std::int64_t end) {
    return end - first >= kColumns ? kColumns : 1;
  }

  template <class Reader>
  static void multiply_few(const StoredWeights& weights, std::int64_t begin, std::int64_t end,
                           std::int64_t rows, Operands at) {
    constexpr std::int64_t kLead = 2048;
    at.lead = kColumns * weights.depth * Reader::kBits / 8 + kLead;
    Tensor mixed;
    if constexpr (kMixes<Reader>) {
      mixed = Tensor(DType::Float32, {rows, weights.depth});
      for (std::int64_t index = 0; index < mixed.element_count(); index += kWidth) {
        store(mixed.data<float>() + index, Simd::mixed(load(at.x + index)));
      }
      at.x = mixed.data<float>();
    }
    Panels panels(weights);
    for (std::int64_t columns = 0; begin < end; begin += columns, at.y += columns) {
      columns = columns_from(begin, end);
      multiply_rows<Reader>(panels.at(begin, columns), rows, columns, at);
    }
  }

  /// A panel's floats stay in the first cache, while the input passes from the second.
  template <class Reader>
  static void multiply_many(const StoredWeights& weights, std::int64_t begin, std::int64_t end,
                            std::int64_t rows, const Operands& at) {
    constexpr int kRows = 4;
    constexpr std::int64_t kLongest = 1024;
    constexpr std::int64_t kGrain = StoredWeights::kGrain;
    const std::int64_t parts = (weights.depth + kLongest - 1) / kLongest;
    const std::int64_t part = (weights.depth / kGrain + parts - 1) / parts * kGrain;
    alignas(64) std::array<float, kColumns * kLongest> floats;
    Panels panels(weights);
    for (std::int64_t start = 0; start < weights.depth; start += part) {
      const std::int64_t length = std::min(part, weights.depth - start);
      const Panel unpacked = {reinterpret_cast<const std::uint8_t*>(floats.data()), length, length};
      for (std::int64_t first = begin, columns = 0; first < end; first += columns) {
        columns = columns_from(first, end);
        unpack<Reader>(panels.at(first, columns), columns, start, length, floats.data());
        for (std::int64_t row = 0; row < rows; row += kRows) {
          multiply_panel<FloatReader<32, load>, kRows, false>(
              unpacked, rows - row, columns,
              {at.x + row * at.x_step + start, at.x_step, at.y + row * at.y_step + first - begin,
               at.y_step, start > 0});
        }
      }
    }
  }

  static void multiply(const StoredWeights& weights, std::int64_t begin, std::int64_t end,
                       const float* x, std::int64_t rows, float* y, std::int64_t y_step) {
    const Operands at = {x, weights.depth, y, y_step};
    with_reader(weights.codes->dtype(), [&]<class Reader>() {
      if (rows <= StoredWeights::kFewRows)
        return multiply_few<Reader>(weights, begin, end, rows, at);
      multiply_many<Reader>(weights, begin, end, rows, at);
    });
  }

  static void expand(const StoredWeights& weights, std::int64_t begin, std::int64_t end, float* y) {
    with_reader(weights.codes->dtype(), [&]<class Reader>() {
      Panels panels(weights);
      for (; begin < end; ++begin, y += weights.depth) {
        unpack<Reader>(panels.at(begin, 1), 1, 0, weights.depth, y);
      }
    });
  }

  /// Calls `visit<Reader>(panel, count, before, lead)` for each run, while the next is fetched.
  template <class Visit>
  static void for_each_run(const StoredRows& stored, const Visit& visit) {
    with_reader(stored.dtype, [&]<class Reader>() {
      if constexpr (Reader::kBits >= 8) {
        for (std::int64_t index = 0, before = 0; index < std::ssize(stored.runs); ++index) {
          const auto [data, count] = stored.runs[index];
          const std::int64_t lead =
              index + 1 < std::ssize(stored.runs) ? stored.runs[index + 1].data - data : 0;
          visit.template operator()<Reader>(unscaled(data, stored.depth), count, before, lead);
          before += count;
        }
      }
    });
  }

  static void score(const StoredRows& stored, Matrix x, std::int64_t rows, Matrix y) {
    for_each_run(stored, [&]<class Reader>(Panel panel, std::int64_t count, std::int64_t before,
                                           std::int64_t lead) {
      for (std::int64_t first = 0, columns = 0; first < count; first += columns) {
        columns = columns_from(first, count);
        multiply_rows<Reader>(panel, rows, columns,
                              {x.data, x.step, y.data + before + first, y.step, false, lead});
        panel.codes += columns * stored.depth * Reader::kBits / 8;
      }
    });
  }

  static void mix(const StoredRows& stored, Matrix x, std::int64_t rows, Matrix y) {
    constexpr int kVectors = 4;
    for_each_run(stored, [&]<class Reader>(Panel panel, std::int64_t count, std::int64_t before,
                                           std::int64_t lead) {
      for (std::int64_t channel = 0, width = 0; channel < stored.depth; channel += width) {
        width = stored.depth - channel >= kVectors * kWidth ? kVectors * kWidth : kWidth;
        const auto tile = width == kWidth ? mix_tile<Reader, kRowsAtOnce, 1>
                                          : mix_tile<Reader, kRowsAtOnce, kVectors>;
        for (std::int64_t row = 0; row < rows; row += kRowsAtOnce) {
          tile(panel, count, rows - row,
               {x.data + row * x.step + before, x.step, y.data + row * y.step + channel, y.step,
                true, lead});
        }
        panel.codes += width * Reader::kBits / 8;
      }
    });
  }

 public:
  static constexpr StoredKernels kAll = {multiply, expand, score, mix};
};

}  // namespace offramp::onednn
