#include "ops/elementwise.h"

#include "backends/reference/arithmetic.h"
#include "backends/reference/kernels.h"
#include "backends/reference/strides.h"
#include "ops/quantization.h"
#include "support/parallel.h"

namespace offramp::reference {
namespace {

template <Number T, class Out, class Function>
void map_unary(Call& call, Out* out, Function function) {
  const T* x = call.read<T>(0);
  parallel_for(call.input(0).element_count(), 1, [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) out[i] = function(x[i]);
  });
}

template <Number T, class Out, class Function>
void map_binary(Call& call, Out* out, Function function) {
  const T* left = call.read<T>(0);
  const T* right = call.read<T>(1);
  const std::vector<Dims> strides = {strides_of(call.shape(0)), strides_of(call.shape(1))};
  for_each_run(call.output_shape(), strides, [=](const Run& run) {
    const T* x = left + run.offset[0];
    const T* y = right + run.offset[1];
    Out* z = out + run.position;
    const auto [x_step, y_step, unused] = run.step;
    // The commonest case stands apart so that it is vectorised.
    if (x_step == 1 && y_step == 1) {
      for (std::int64_t i = 0, n = run.count; i < n; ++i) z[i] = function(x[i], y[i]);
    } else {
      for (std::int64_t i = 0, n = run.count; i < n; ++i) {
        z[i] = function(x[i * x_step], y[i * y_step]);
      }
    }
  });
}

template <Number T>
T sign(T x) {
  if (x > 0) return 1;
  return x == 0 || std::isnan(x) ? x : T(-1);
}

void run(const ops::Unary& op, Call& call) {
  with_number_type(call.dtype(), [&]<Number T>() {
    using enum ops::UnaryKind;
    const auto map = [&](auto function) { map_unary<T>(call, call.write<T>(), function); };
    const auto test = [&](auto function) {
      map_unary<T>(call, call.output().data<bool>(), function);
    };
    if (op.kind == Neg) return map([](T x) { return times<T>(x, -1); });
    if (op.kind == Relu) return map([](T x) { return std::max<T>(x, 0); });
    if (op.kind == Sign) return map([](T x) { return sign(x); });
    if constexpr (std::integral<T>) {
      if (op.kind == Abs) return map([](T x) { return x > 0 ? x : minus<T>(0, x); });
      return map([mask = call.dtype() == DType::Bool ? 1 : ~T{0}](T x) { return x ^ mask; });
    } else {
      if (op.kind == Abs) return map([](T x) { return std::abs(x); });
      if (op.kind == IsNan) return test([](T x) { return std::isnan(x); });
      if (op.kind == IsInf) return test([](T x) { return std::isinf(x); });
      return map(
          [function = ops::real_function(op.kind)](T x) { return static_cast<T>(function(x)); });
    }
  });
}

template <Number T>
T divide(T x, T y) {
  if constexpr (std::integral<T>) {
    require(y != 0, "an integer is divided by zero");
    if (std::is_signed_v<T> && y == T(-1)) return minus<T>(0, x);
  }
  return x / y;
}

template <Number T>
T rem(T x, T y) {
  if constexpr (std::integral<T>) {
    return minus(x, times(divide(x, y), y));
  } else {
    return std::fmod(x, y);
  }
}

template <Number T>
T mod(T x, T y) {
  const T remainder = rem(x, y);
  if (remainder == 0) return std::integral<T> ? 0 : static_cast<T>(std::copysign(0, y));
  return (remainder > 0) != (y > 0) ? remainder + y : remainder;
}

template <Number T>
T floor_divide(T x, T y) {
  if constexpr (std::integral<T>) {
    return divide(x, y) - (mod(x, y) != rem(x, y) ? 1 : 0);
  } else {
    return std::floor(x / y);
  }
}

template <Number T>
T power(T base, T exponent) {
  if constexpr (std::floating_point<T>) {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  } else {
    // Only 1 and -1 have whole reciprocals.
    if (std::cmp_less(exponent, 0) && base != 1 && base != T(-1)) return 0;
    T result = 1;
    for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits /= 2) {
      if (bits % 2 == 1) result = times(result, base);
      base = times(base, base);
    }
    return result;
  }
}

template <std::integral T>
T shift_left(T x, T count) {
  return static_cast<std::uint64_t>(count) < 64 ? x << count : 0;
}

template <std::integral T>
T shift_right(T x, T count) {
  return static_cast<std::uint64_t>(count) < 64 ? x >> count : x >> 63 >> 1;
}

void run(const ops::Binary& op, Call& call) {
  with_number_type(call.dtype(), [&]<Number T>() {
    using enum ops::BinaryKind;
    const auto map = [&](auto function) { map_binary<T>(call, call.write<T>(), function); };
    switch (op.kind) {
      case Add: return map([](T x, T y) { return plus(x, y); });
      case Sub: return map([](T x, T y) { return minus(x, y); });
      case Mul: return map([](T x, T y) { return times(x, y); });
      case Div: return map([](T x, T y) { return divide(x, y); });
      case FloorDiv: return map(floor_divide<T>);
      case Rem: return map(rem<T>);
      case Mod: return map(mod<T>);
      case Pow: return map(power<T>);
      case Min: return map(smaller<T>);
      case Max: return map(larger<T>);
      default: break;
    }
    if constexpr (std::integral<T>) {
      if (op.kind == And) return map(+[](T x, T y) { return x & y; });
      if (op.kind == Or) return map(+[](T x, T y) { return x | y; });
      if (op.kind == Xor) return map(+[](T x, T y) { return x ^ y; });
      return map(op.kind == ShiftLeft ? shift_left<T> : shift_right<T>);
    }
  });
}

void run(const ops::Compare& op, Call& call) {
  with_number_type(call.dtype(), [&]<Number T>() {
    const bool if_less = op.kind != ops::CompareKind::Equal;
    const bool if_equal = op.kind != ops::CompareKind::Less;
    map_binary<T>(call, call.output().data<bool>(),
                  [=](T x, T y) { return (if_less && x < y) || (if_equal && x == y); });
  });
}

void run(const ops::Select& /*op*/, Call& call) {
  const auto* condition = call.input(0).data<std::uint8_t>();
  const Tensor if_true = call.read_bytes(1);
  const Tensor if_false = call.read_bytes(2);
  const Tensor out = call.write_bytes();
  const std::vector<Dims> strides = {strides_of(call.shape(0)), strides_of(call.shape(1)),
                                     strides_of(call.shape(2))};
  with_element_width(out, [&]<class T>() {
    for_each_run(out.shape(), strides, [&](const Run& run) {
      for (std::int64_t i = 0; i < run.count; ++i) {
        out.data<T>()[run.position + i] = condition[run.at(0, i)] != 0
                                              ? if_true.data<T>()[run.at(1, i)]
                                              : if_false.data<T>()[run.at(2, i)];
      }
    });
  });
}

void run(const ops::Cast& /*op*/, Call& call) { convert_elements(call.input(0), call.output()); }

template <class Op>
void copy_bits(const Op& /*op*/, Call& call) {
  std::copy_n(call.input(0).data(), call.input(0).byte_count(), call.output().data());
}

}  // namespace

void add_elementwise(Kernels& kernels) {
  kernels.add<ops::Unary>(run);
  kernels.add<ops::Binary>(run);
  kernels.add<ops::Compare>(run);
  kernels.add<ops::Select>(run);
  kernels.add<ops::Cast>(run);
  kernels.add<ops::BitCast>(copy_bits);
  kernels.add<ops::SplitBytes>(copy_bits);
}

}  // namespace offramp::reference
