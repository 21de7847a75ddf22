#pragma once

#include <cmath>

#include "ir/operands.h"
#include "ops/operators.h"

// The operands of one node have one rank, and an extent of literally 1 stretches to the others'.
// So a broadcast costs nothing on a back end that can do that by itself.

namespace offramp::ops {

/// `Round` takes ties to even. `Not` is logical on bool and bitwise on integers.
OFFRAMP_ENUM(UnaryKind, Abs, Neg, Sign, Relu, Not, Floor, Ceil, Round, Reciprocal, Sqrt, Exp, Log,
             Erf, Sigmoid, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
             Expm1, Log1p, IsNan, IsInf);

using RealFunction = double (*)(double);

/// What a kind that takes and gives only floats means, and so what the CPU computes unless it
/// knows a quicker way. Null for the other kinds.
inline RealFunction real_function(UnaryKind kind) {
  using enum UnaryKind;
  switch (kind) {
    case Floor: return std::floor;
    case Ceil: return std::ceil;
    case Round: return std::nearbyint;
    case Reciprocal: return [](double x) { return 1 / x; };
    case Sqrt: return std::sqrt;
    case Exp: return std::exp;
    case Log: return std::log;
    case Expm1: return std::expm1;
    case Log1p: return std::log1p;
    case Erf: return std::erf;
    case Sigmoid: return [](double x) { return 1 / (1 + std::exp(-x)); };
    case Sin: return std::sin;
    case Cos: return std::cos;
    case Tan: return std::tan;
    case Asin: return std::asin;
    case Acos: return std::acos;
    case Atan: return std::atan;
    case Sinh: return std::sinh;
    case Cosh: return std::cosh;
    case Tanh: return std::tanh;
    case Asinh: return std::asinh;
    case Acosh: return std::acosh;
    case Atanh: return std::atanh;
    default: return nullptr;
  }
}

struct Unary {
  static constexpr std::string_view name = "unary";
  UnaryKind kind = UnaryKind::Abs;
  OFFRAMP_FIELDS(kind);

  std::string label() const { return to_text(kind); }
  Facts facts() const { return kElementwise; }

  Types infer(Operands& in) const {
    using enum UnaryKind;
    in.expect_count(1);
    const DType dtype = in[0].dtype;
    if (kind == Not) {
      require(!is_float(dtype), "{} is not defined on {}", kind, dtype);
    } else if (kind == Abs || kind == Neg || kind == Sign || kind == Relu) {
      require(dtype != DType::Bool, "{} is not defined on {}", kind, dtype);
    } else {
      in.expect_float(0);
    }
    return {{kind == IsNan || kind == IsInf ? DType::Bool : dtype, in[0].shape}};
  }
};

/// On integers `Div` rounds towards zero. `Rem` has the dividend's sign and `Mod` the divisor's.
/// `Min` and `Max` pass NaN on. `And`, `Or` and `Xor` are logical on bool and bitwise on integers.
/// A shift to the right keeps the sign. A count that is negative or too large shifts all bits out.
OFFRAMP_ENUM(BinaryKind, Add, Sub, Mul, Div, FloorDiv, Rem, Mod, Pow, Min, Max, And, Or, Xor,
             ShiftLeft, ShiftRight);

struct Binary {
  static constexpr std::string_view name = "binary";
  BinaryKind kind = BinaryKind::Add;
  OFFRAMP_FIELDS(kind);

  std::string label() const { return to_text(kind); }
  bool is_logical() const {
    return kind == BinaryKind::And || kind == BinaryKind::Or || kind == BinaryKind::Xor;
  }
  bool is_shift() const { return kind == BinaryKind::ShiftLeft || kind == BinaryKind::ShiftRight; }

  Facts facts() const { return kElementwise; }

  Types infer(Operands& in) const {
    in.expect_count(2);
    const DType dtype = in.common_dtype();
    const bool defined = is_integer(dtype) || (dtype == DType::Bool && is_logical()) ||
                         (is_float(dtype) && !is_logical() && !is_shift());
    require(defined, "{} is not defined on {}", kind, dtype);
    return {{dtype, in.broadcast()}};
  }
};

/// The other comparisons swap the operands or negate the result.
OFFRAMP_ENUM(CompareKind, Equal, Less, LessEqual);

struct Compare {
  static constexpr std::string_view name = "compare";
  CompareKind kind = CompareKind::Equal;
  OFFRAMP_FIELDS(kind);

  std::string label() const { return to_text(kind); }
  Facts facts() const { return kElementwise; }

  Types infer(Operands& in) const {
    in.expect_count(2);
    in.common_dtype();
    return {{DType::Bool, in.broadcast()}};
  }
};

/// (condition, if true, if false)
struct Select {
  static constexpr std::string_view name = "select";

  Facts facts() const {
    return {.is_elementwise = true, .moves_data = true, .suits_16_bits = true};
  }
  Role role(std::size_t operand) const { return operand == 0 ? Role::Selector : Role::Data; }

  Types infer(Operands& in) const {
    in.expect_count(3);
    require(in[0].dtype == DType::Bool, "the condition must be bool, but is {}", in[0]);
    return {{in.common_dtype(1), in.broadcast()}};
  }
};

/// Integers wrap. Floats round to nearest, and become integers by dropping their fraction.
struct Cast {
  static constexpr std::string_view name = "cast";
  DType to = DType::Float32;
  OFFRAMP_FIELDS(to);

  Facts facts() const { return kElementwise; }
  Flops flops(const Node& /*node*/) const { return Shape{0}; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    return {{to, in[0].shape}};
  }
};

/// The same bits as another type of that width.
struct BitCast {
  static constexpr std::string_view name = "bit_cast";
  DType to = DType::Float32;
  OFFRAMP_FIELDS(to);

  Facts facts() const { return {.is_elementwise = true}; }
  Flops flops(const Node& /*node*/) const { return Shape{0}; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    require(bit_width(in[0].dtype) == bit_width(to), "{} and {} differ in width", in[0].dtype, to);
    return {{to, in[0].shape}};
  }
};

using ElementwiseOps = OpList<Unary, Binary, Compare, Select, Cast, BitCast>;

}  // namespace offramp::ops
