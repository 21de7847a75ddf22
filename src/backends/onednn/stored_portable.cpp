#include <bit>

#include "backends/onednn/stored_kernels.h"
#include "tensor/minifloat.h"

namespace offramp::onednn {
namespace {

/// Four floats, as SSE and Neon have. It converts an element at a time.
struct Portable {
  using Floats [[gnu::vector_size(16)]] = float;
  static constexpr std::int64_t kWidth = 4;
  static constexpr int kColumns = 3;
  static constexpr bool kMixesNibbles = false;

  static float sum(Floats x) { return (x[0] + x[2]) + (x[1] + x[3]); }

  template <class Code>
  static Floats each(const void* at, const auto& convert) {
    const auto codes = unaligned<std::array<Code, kWidth>>(at);
    return Floats{convert(codes[0]), convert(codes[1]), convert(codes[2]), convert(codes[3])};
  }

  template <class Code, DType Type>
  static Floats looked_up(const void* at) {
    static const std::vector<float> kValues = [] {
      std::vector<float> values(1 << bit_width(Type));
      for (std::size_t bits = 0; bits < values.size(); ++bits) {
        values[bits] = static_cast<float>(Minifloat::of(Type).decode(bits));
      }
      return values;
    }();
    return each<Code>(at, [](Code code) { return kValues[code]; });
  }

  static Floats from_float16(const void* at) {
    return looked_up<std::uint16_t, DType::Float16>(at);
  }
  static Floats from_float8(const void* at) {
    return looked_up<std::uint8_t, DType::Float8E4M3>(at);
  }
  static Floats from_bfloat16(const void* at) {
    return each<std::uint16_t>(at,
                               [](std::uint32_t code) { return std::bit_cast<float>(code << 16); });
  }
  static Floats from_int8(const void* at) {
    return each<std::int8_t>(at, [](float code) { return code; });
  }
  static Floats from_uint8(const void* at) {
    return each<std::uint8_t>(at, [](float code) { return code; });
  }

  struct Nibbles {
    std::array<float, 16> table;

    void set(const float* values, float zero, float scale) {
      for (std::size_t code = 0; code < table.size(); ++code)
        table[code] = (values[code] - zero) * scale;
    }
    Floats operator()(const std::uint8_t* at) const {
      return Floats{table[at[0] & 15], table[at[0] >> 4], table[at[1] & 15], table[at[1] >> 4]};
    }
  };
};

}  // namespace

const StoredKernels kStoredPortable = KernelsWith<Portable>::kAll;

}  // namespace offramp::onednn
