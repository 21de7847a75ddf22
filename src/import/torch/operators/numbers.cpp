// Python's arithmetic on SymInt, SymBool and SymFloat, and the operators that make such numbers.
// They are done on tensors of rank 0, which the builder turns back into sizes where it can.

#include "import/torch/importers.h"

namespace offramp::torch {
namespace {

using ops::BinaryKind;
using ops::CompareKind;
using ops::UnaryKind;

/// Python's functions name their parameters as they like, so these go by position.
std::vector<Scalar> numbers_of(Call& call, std::size_t count) {
  std::vector<Scalar> numbers;
  for (const NamedArgument& each : call.arguments()) numbers.push_back(call.scalar(each.name));
  require(numbers.size() == count, "it takes {}", counted(count, "number"));
  return numbers;
}

Values operands_of(Builder& b, Call& call, std::size_t count, DType at_least = DType::Int64) {
  const std::vector<Scalar> numbers = numbers_of(call, count);
  DType dtype = at_least;
  for (const Scalar& number : numbers) {
    if (dtype == DType::Bool || number.dtype() == DType::Float64) dtype = number.dtype();
  }
  Values values;
  for (const Scalar& number : numbers) values.push_back(number.tensor(b, dtype));
  return values;
}

const Value* power(Builder& b, Call& call) {
  constexpr std::int64_t kMaxUnrolled = 8;
  const Values in = operands_of(b, call, 2, call.result_dtype());
  const std::int64_t exponent = numbers_of(call, 2)[1].known_integer().value_or(0);
  if (exponent < 1 || exponent > kMaxUnrolled) return b.binary(BinaryKind::Pow, in[0], in[1]);
  const Value* result = in[0];
  for (std::int64_t done = 1; done < exponent; ++done) result = b.mul(result, in[0]);
  return result;
}

void add_arithmetic(Importers& table) {
  using enum BinaryKind;
  const auto binary = [&](const std::string& name, BinaryKind kind, DType at_least = DType::Int64) {
    table.add("python::" + name, [=](Builder& b, Call& call) {
      const Values in = operands_of(b, call, 2, at_least);
      return b.binary(kind, in[0], in[1]);
    });
  };
  binary("add", Add);
  binary("sub", Sub);
  binary("mul", Mul);
  binary("floordiv", FloorDiv);
  binary("mod", Mod);
  binary("truediv", Div, DType::Float64);
  binary("sym_min", Min);
  binary("sym_max", Max);
  binary("lshift", ShiftLeft);
  binary("rshift", ShiftRight);
  binary("and_", And, DType::Bool);
  binary("or_", Or, DType::Bool);
  binary("xor", Xor, DType::Bool);
  table.add("python::pow", power);

  const auto unary = [&](const std::string& name, UnaryKind kind, DType at_least) {
    table.add("python::" + name, [=](Builder& b, Call& call) {
      return b.unary(kind, operands_of(b, call, 1, at_least)[0]);
    });
  };
  unary("neg", UnaryKind::Neg, DType::Int64);
  unary("abs", UnaryKind::Abs, DType::Int64);
  unary("sym_not", UnaryKind::Not, DType::Bool);
  unary("floor", UnaryKind::Floor, DType::Float64);
  unary("ceil", UnaryKind::Ceil, DType::Float64);
  unary("round", UnaryKind::Round, DType::Float64);
  unary("sym_sqrt", UnaryKind::Sqrt, DType::Float64);
  unary("_sym_sqrt", UnaryKind::Sqrt, DType::Float64);
  for (const std::string name :
       {"cast_symbool_to_symint_guardless", "pos", "trunc", "sym_int", "sym_float"}) {
    table.add("python::" + name, [](Builder& b, Call& call) {
      return numbers_of(call, 1)[0].tensor(b, call.result_dtype());
    });
  }
  table.add("python::sym_sum", [](Builder& b, Call& call) {
    const Value* sum = b.size(0);
    for (const NamedArgument& each : call.arguments()) {
      for (const Value* term : call.tensors(each.name)) sum = b.add(sum, term);
    }
    return sum;
  });
  table.add("python::sym_ite", [](Builder& b, Call& call) {
    const std::vector<Scalar> in = numbers_of(call, 3);
    const DType dtype = call.result_dtype();
    return b.select(in[0].tensor(b, DType::Bool), in[1].tensor(b, dtype), in[2].tensor(b, dtype));
  });
}

void add_comparisons(Importers& table) {
  const auto comparison = [&](const std::string& name, CompareKind kind, bool swaps) {
    table.add("python::" + name, [=](Builder& b, Call& call) {
      const Values in = operands_of(b, call, 2);
      const Value* result = b.compare(kind, in[swaps ? 1 : 0], in[swaps ? 0 : 1]);
      return name == "ne" ? b.unary(UnaryKind::Not, result) : result;
    });
  };
  comparison("eq", CompareKind::Equal, false);
  comparison("ne", CompareKind::Equal, false);
  comparison("lt", CompareKind::Less, false);
  comparison("gt", CompareKind::Less, true);
  comparison("le", CompareKind::LessEqual, false);
  comparison("ge", CompareKind::LessEqual, true);
}

Values constrain_range(Builder& b, Call& call, const std::optional<Size>& lowest) {
  const auto at_most = [&](const Size& left, const Size& right) {
    b.symbols().require({left, Requirement::Relation::AtMost, right, "a constrained size"});
  };
  const Size size = call.size("size");
  if (call.has("min") || lowest) at_most(call.size("min", lowest.value_or(0)), size);
  if (call.has("max")) at_most(size, call.size("max"));
  return {};
}

Values compute_nothing(Builder& /*b*/, Call& call) {
  call.arguments();
  return {};
}

}  // namespace

void add_numbers(Importers& table) {
  add_arithmetic(table);
  add_comparisons(table);
  table.add("sym_size.int", [](Builder& b, Call& call) {
    const Value* x = call.self();
    require(x->rank() > 0, "a tensor of rank 0 has no sizes");
    return b.size(x->shape()[call.axis("dim", x->rank())]);
  });
  table.add("sym_numel",
            [](Builder& b, Call& call) { return b.size(product(call.self()->shape())); });
  for (const char* name : {"item", "_local_scalar_dense", "is_nonzero"}) {
    table.add(name, [](Builder& b, Call& call) { return b.reshape(call.self(), {}); });
  }

  table.add("sym_constrain_range",
            [](Builder& b, Call& call) { return constrain_range(b, call, std::nullopt); });
  table.add("sym_constrain_range_for_size",
            [](Builder& b, Call& call) { return constrain_range(b, call, 0); });
  // The scope notes them: those about sizes as requirements, and those about data as checks.
  for (const char* name : {"_assert_scalar", "_assert_async", "_assert_tensor_metadata"}) {
    table.add(name, compute_nothing);
  }
  // These too are taken from what the archive records.
  for (const char* name : {"sym_stride", "sym_storage_offset"}) table.add(name, compute_nothing);
}

}  // namespace offramp::torch
