#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

// The operands of one node have one rank, and an extent of literally 1 stretches to the others'.
// So a broadcast costs nothing on a back end that can do that by itself.

namespace offramp::ops {

/// `Round` takes ties to even. `Not` is logical on bool and bitwise on integers.
OFFRAMP_ENUM(UnaryKind, Abs, Neg, Sign, Relu, Not, Floor, Ceil, Round, Reciprocal, Sqrt, Exp, Log,
             Erf, Sigmoid, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
             Expm1, Log1p, IsNan, IsInf);

struct Unary {
  static constexpr std::string_view name = "unary";
  UnaryKind kind = UnaryKind::Abs;
  OFFRAMP_FIELDS(kind);

  std::string label() const { return to_text(kind); }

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

  Types infer(Operands& in) const {
    in.expect_count(2);
    in.common_dtype();
    return {{DType::Bool, in.broadcast()}};
  }
};

/// (condition, if true, if false)
struct Select {
  static constexpr std::string_view name = "select";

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

  Types infer(Operands& in) const {
    in.expect_count(1);
    require(bit_width(in[0].dtype) == bit_width(to), "{} and {} differ in width", in[0].dtype, to);
    return {{to, in[0].shape}};
  }
};

using ElementwiseOps = OpList<Unary, Binary, Compare, Select, Cast, BitCast>;

inline bool is_elementwise(const Op& op) {
  return op.as<Unary>() || op.as<Binary>() || op.as<Compare>() || op.as<Select>() || op.as<Cast>();
}

}  // namespace offramp::ops
