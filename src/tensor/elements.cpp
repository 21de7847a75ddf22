#include "tensor/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/error.h"
#include "support/parallel.h"
#include "tensor/minifloat.h"

namespace offramp {
namespace {

constexpr std::int64_t kWorthSharing = 1 << 17;  // Elements, among threads.

template <class To, class From>
To convert(From value) {
  if constexpr (std::floating_point<From> && std::integral<To> && !std::same_as<To, bool>) {
    // C++ leaves a float outside the integer's range undefined.
    constexpr auto kTwoTo63 = static_cast<From>(std::numeric_limits<std::int64_t>::max());
    if (std::isnan(value)) return 0;
    if (value >= 2 * kTwoTo63) return std::numeric_limits<To>::max();
    if (value >= kTwoTo63) return static_cast<To>(static_cast<std::uint64_t>(value));
    return static_cast<To>(static_cast<std::int64_t>(std::max(value, -kTwoTo63)));
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `function<T>()` if C++ has a type T for `dtype`, and returns whether it did.
template <class Function>
bool with_native_type(DType dtype, const Function& function) {
  const auto call = [&]<class T>(T) {
    function.template operator()<T>();
    return true;
  };
  switch (dtype) {
    case DType::Int8: return call(std::int8_t{});
    case DType::Int16: return call(std::int16_t{});
    case DType::Int32: return call(std::int32_t{});
    case DType::Int64: return call(std::int64_t{});
    case DType::UInt8: return call(std::uint8_t{});
    case DType::UInt16: return call(std::uint16_t{});
    case DType::UInt32: return call(std::uint32_t{});
    case DType::UInt64: return call(std::uint64_t{});
    case DType::Float32: return call(float{});
    case DType::Float64: return call(double{});
    default: return false;
  }
}

// Between float32 and the 16-bit floats, these give what Minifloat does, in loops that vectorise.

constexpr std::uint32_t kInfinity = 0x7f800000;
constexpr std::uint32_t kQuietNan = 0x7fc00000;
constexpr std::uint32_t kSign = 0x80000000;
constexpr std::uint32_t kFloat16Rebias = (127 - 15) << 23;

/// A choice that the compiler cannot turn into a branch.
std::uint32_t choose(bool condition, std::uint32_t if_true, std::uint32_t if_false) {
  const std::uint32_t mask = condition ? ~0U : 0;
  return (if_true & mask) | (if_false & ~mask);
}

std::uint32_t without_lowest_bits(std::uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1U)) >> count;
}

constexpr auto kFromFloat16 = [](std::uint32_t code) {
  const std::uint32_t size = code & 0x7fffU;
  const float tiny = static_cast<float>(static_cast<std::int32_t>(size)) * 0x1p-24F;
  const std::uint32_t finite =
      choose(size < 0x400, std::bit_cast<std::uint32_t>(tiny), (size << 13) + kFloat16Rebias);
  const std::uint32_t special = choose(size == 0x7c00, kInfinity, kQuietNan);
  return (code << 16 & kSign) | choose(size < 0x7c00, finite, special);
};

constexpr auto kToFloat16 = [](std::uint32_t bits) {
  const std::uint32_t size = bits & ~kSign;
  // The last place of a half is that of the smallest float16.
  const std::uint32_t tiny = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) -
                             std::bit_cast<std::uint32_t>(0.5F);
  const std::uint32_t normal = std::min(without_lowest_bits(size - kFloat16Rebias, 13), 0x7c00U);
  const std::uint32_t number = choose(size < std::bit_cast<std::uint32_t>(0x1p-14F), tiny, normal);
  return (bits & kSign) >> 16 | choose(size > kInfinity, 0x7e00, number);
};

std::uint32_t with_plain_nan(std::uint32_t bits) {
  return choose((bits & ~kSign) > kInfinity, (bits & kSign) | kQuietNan, bits);
}

constexpr auto kFromBFloat16 = [](std::uint32_t code) { return with_plain_nan(code << 16); };
constexpr auto kToBFloat16 = [](std::uint32_t bits) {
  return without_lowest_bits(with_plain_nan(bits), 16);
};

template <class From, class To, class Function>
void transform(const Tensor& from, const Tensor& to, const Function& function) {
  const From* source = from.data<From>();
  const auto convert_part = [&](std::int64_t begin, std::int64_t end) {
    std::transform(source + begin, source + end, to.data<To>() + begin, function);
  };
  if (from.element_count() < kWorthSharing) return convert_part(0, from.element_count());
  parallel_for(from.element_count(), 1, convert_part);
}

/// Returns whether one is float32 and the other a float of 16 bits.
bool convert_halves(const Tensor& from, const Tensor& to) {
  const auto decode = [&](auto function) {
    transform<std::uint16_t, float>(
        from, to, [=](std::uint16_t code) { return std::bit_cast<float>(function(code)); });
    return true;
  };
  const auto encode = [&](auto function) {
    transform<float, std::uint16_t>(
        from, to, [=](float value) { return function(std::bit_cast<std::uint32_t>(value)); });
    return true;
  };
  if (to.dtype() == DType::Float32) {
    if (from.dtype() == DType::Float16) return decode(kFromFloat16);
    if (from.dtype() == DType::BFloat16) return decode(kFromBFloat16);
  } else if (from.dtype() == DType::Float32) {
    if (to.dtype() == DType::Float16) return encode(kToFloat16);
    if (to.dtype() == DType::BFloat16) return encode(kToBFloat16);
  }
  return false;
}

template <Number T>
void widen(const Tensor& from, const Tensor& to) {
  const DType dtype = from.dtype();
  if (with_native_type(dtype,
                       [&]<class From>() { transform<From, T>(from, to, convert<T, From>); })) {
    return;
  }
  const int bits = bit_width(dtype);
  const Tensor codes = bits < 8 ? unpacked(from) : from;
  if (is_float(dtype)) {
    const auto decode = [&format = Minifloat::of(dtype)](std::uint32_t code) {
      return convert<T>(format.decode(code));
    };
    if (bits == 16) return transform<std::uint16_t, T>(codes, to, decode);
    return transform<std::uint8_t, T>(codes, to, decode);
  }
  const int sign = is_signed_integer(dtype) ? 1 << (bits - 1) : 0;
  transform<std::uint8_t, T>(codes, to, [&](int code) {
    return static_cast<T>(dtype == DType::Bool ? int{code != 0} : (code ^ sign) - sign);
  });
}

template <Number T>
void narrow(const Tensor& from, const Tensor& to) {
  const DType dtype = to.dtype();
  if (with_native_type(dtype, [&]<class To>() { transform<T, To>(from, to, convert<To, T>); })) {
    return;
  }
  if (dtype == DType::Bool) return transform<T, std::uint8_t>(from, to, convert<bool, T>);
  const int bits = bit_width(dtype);
  const Tensor codes = bits < 8 ? Tensor(DType::UInt8, to.shape()) : to;
  if (is_float(dtype)) {
    const auto encode = [&format = Minifloat::of(dtype)](T value) {
      return format.encode(static_cast<double>(value));
    };
    if (bits == 16) return transform<T, std::uint16_t>(from, codes, encode);
    transform<T, std::uint8_t>(from, codes, encode);
  } else {
    // No standard says what a float out of range becomes. NumPy's types of this width make it 0.
    const int lowest = is_signed_integer(dtype) ? -(1 << (bits - 1)) : 0;
    transform<T, std::uint8_t>(from, codes, [&](T value) {
      if constexpr (std::floating_point<T>) {
        if (value <= lowest - 1 || value >= lowest + (1 << bits)) value = 0;
      }
      return convert<std::uint8_t>(value);
    });
  }
  if (bits < 8) pack(codes, to);
}

}  // namespace

void convert_elements(const Tensor& from, const Tensor& to) {
  invariant(from.element_count() == to.element_count(), "a conversion keeps the element count");
  if (from.dtype() == to.dtype()) {
    std::copy_n(from.data(), from.byte_count(), to.data());
    return;
  }
  if (convert_halves(from, to)) return;
  with_number_type(from.dtype(), [&]<Number T>() {
    if (from.dtype() == dtype_of<T>()) return narrow<T>(from, to);
    if (to.dtype() == dtype_of<T>()) return widen<T>(from, to);
    const Tensor wide(dtype_of<T>(), from.shape());
    widen<T>(from, wide);
    narrow<T>(wide, to);
  });
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  convert_elements(tensor, result);
  return result;
}

Tensor copy_of(const Tensor& tensor) {
  Tensor result(tensor.dtype(), tensor.shape());
  convert_elements(tensor, result);
  return result;
}

Tensor unpacked(const Tensor& packed) {
  const int bits = bit_width(packed.dtype());
  Tensor bytes(DType::UInt8, packed.shape());
  for (std::int64_t index = 0; index < packed.element_count(); ++index) {
    const int byte = packed.data<std::uint8_t>()[index * bits / 8];
    bytes.data<std::uint8_t>()[index] = (byte >> (index * bits % 8)) & ((1 << bits) - 1);
  }
  return bytes;
}

void pack(const Tensor& bytes, const Tensor& packed) {
  const int bits = bit_width(packed.dtype());
  std::fill_n(packed.data<std::uint8_t>(), packed.byte_count(), 0);
  for (std::int64_t index = 0; index < packed.element_count(); ++index) {
    const int code = bytes.data<std::uint8_t>()[index] & ((1 << bits) - 1);
    packed.data<std::uint8_t>()[index * bits / 8] |= code << (index * bits % 8);
  }
}

}  // namespace offramp
