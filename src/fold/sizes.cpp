#include "fold/sizes.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "backends/reference/reference.h"
#include "fold/float_sizes.h"
#include "ops/movement.h"
#include "ops/sizes.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

constexpr std::int64_t kMaxElements = 256;

bool can_hold_sizes(const Type& type) {
  const bool fits =
      type.dtype == DType::Int64 || type.dtype == DType::Int32 || type.dtype == DType::Bool;
  return fits && is_static(type.shape) && element_count(evaluate(type.shape)) <= kMaxElements;
}

/// Moves sizes by letting the reference kernel move their positions in a list. Indices, which
/// come second, must be a constant.
std::optional<Shape> moved(const Op& op, const Values& inputs, bool has_indices = false) {
  Shape pool;
  std::vector<Tensor> operands;
  for (const Value* input : inputs) {
    if (has_indices && operands.size() == 1) {
      if (!input->constant) return std::nullopt;
      operands.push_back(input->constant->tensor);
      continue;
    }
    const Shape sizes = known_sizes(input).value();
    const Axes positions = axes_between(std::ssize(pool), std::ssize(pool) + std::ssize(sizes));
    operands.push_back(make_tensor(DType::Int64, evaluate(input->shape()), positions));
    pool.insert(pool.end(), sizes.begin(), sizes.end());
  }
  Shape result;
  for (const auto position : elements<std::int64_t>(reference::evaluate(op, operands).at(0))) {
    result.push_back(pool[position]);
  }
  return result;
}

/// Truth is 1 and falsehood 0, so that a comparison the ranges do not decide is still a size.
class Arithmetic {
 public:
  explicit Arithmetic(const Symbols& symbols) : symbols_(symbols) {}

  std::optional<Size> apply(const Node& node, const Shape& in) const {
    if (const auto* op = node.op.as<ops::Unary>()) return unary(op->kind, in[0], node.input(0));
    if (const auto* op = node.op.as<ops::Binary>()) return binary(*op, in[0], in[1], node.input(0));
    if (const auto* op = node.op.as<ops::Compare>()) return compare(op->kind, in[0], in[1]);
    if (const auto* op = node.op.as<ops::Cast>()) {
      return op->to == DType::Bool ? less(0, in[0]) + less(in[0], 0) : in[0];
    }
    if (node.op.as<ops::Select>()) return in[0] * in[1] + (1 - in[0]) * in[2];
    return std::nullopt;
  }

 private:
  Size less(const Size& x, const Size& y) const {
    if (symbols_.known_at_most(y, x)) return 0;
    return symbols_.simplify(min(max(y - x, 0), 1));
  }

  Size compare(ops::CompareKind kind, const Size& x, const Size& y) const {
    if (kind == ops::CompareKind::Less) return less(x, y);
    return 1 - less(y, x) - (kind == ops::CompareKind::Equal ? less(x, y) : 0);
  }

  std::optional<Size> unary(ops::UnaryKind kind, const Size& x, const Value* operand) const {
    switch (kind) {
      case ops::UnaryKind::Neg: return -x;
      case ops::UnaryKind::Abs: return max(x, -x);
      case ops::UnaryKind::Relu: return max(x, 0);
      case ops::UnaryKind::Sign: return less(0, x) - less(x, 0);
      case ops::UnaryKind::Not: return (operand->dtype() == DType::Bool ? 1 : -1) - x;
      default: return std::nullopt;
    }
  }

  Size truncating_div(const Size& x, const Size& y) const {
    const Size negative = less(x, 0) * less(0, y + 1) + less(0, x + 1) * less(y, 0);
    return negative * ceil_div(x, y) + (1 - negative) * floor_div(x, y);
  }

  std::optional<Size> binary(const ops::Binary& op, const Size& x, const Size& y,
                             const Value* operand) const {
    using enum ops::BinaryKind;
    if (op.is_logical() && operand->dtype() != DType::Bool) return std::nullopt;
    switch (op.kind) {
      case Add: return x + y;
      case Sub: return x - y;
      case Mul: return x * y;
      case Div: return truncating_div(x, y);
      case FloorDiv: return floor_div(x, y);
      case Rem: return x - truncating_div(x, y) * y;
      case Mod: return x - floor_div(x, y) * y;
      case Min:
      case And: return min(x, y);
      case Max:
      case Or: return max(x, y);
      case Xor: return max(x, y) - min(x, y);
      default: return std::nullopt;
    }
  }

  const Symbols& symbols_;
};

std::optional<Shape> elementwise(const Node& node, const Shape& shape, const Symbols& symbols) {
  std::vector<Shape> rows(product(shape).constant());
  for (const Value* input : node.inputs) {
    const Shape stretched = moved(make_op(ops::Broadcast{shape}), {input}).value();
    for (std::size_t index = 0; index < rows.size(); ++index)
      rows[index].push_back(stretched[index]);
  }
  Shape result;
  for (const Shape& row : rows) {
    const std::optional<Size> size = Arithmetic(symbols).apply(node, row);
    if (!size) return std::nullopt;
    result.push_back(symbols.simplify(*size));
  }
  return result;
}

std::optional<Shape> reduced(ops::ReduceKind kind, const Shape& sizes) {
  if (kind == ops::ReduceKind::Product) return Shape{product(sizes)};
  if (kind == ops::ReduceKind::Mean || sizes.empty()) return std::nullopt;
  const auto combine = [kind](const Size& x, const Size& y) {
    if (kind == ops::ReduceKind::Sum) return x + y;
    return kind == ops::ReduceKind::Min ? min(x, y) : max(x, y);
  };
  return Shape{std::accumulate(sizes.begin() + 1, sizes.end(), sizes[0], combine)};
}

bool truncates_floats(const Node& node) {
  const auto* cast = node.op.as<ops::Cast>();
  return cast != nullptr && is_integer(cast->to) && node.inputs.size() == 1 &&
         is_float(node.input(0)->dtype()) && !node.input(0)->constant;
}

std::optional<Shape> evaluate_node(const Node& node, const Type& result, Symbols& symbols) {
  const Op& op = node.op;
  if (truncates_floats(node)) return truncated_sizes(node.input(0), symbols);
  if (const auto* sizes = op.as<ops::Sizes>()) return sizes->values;
  if (op.facts().is_elementwise) return elementwise(node, result.shape, symbols);
  if (const auto* reduce = op.as<ops::Reduce>(); reduce && product(result.shape) == 1) {
    return reduced(reduce->kind, known_sizes(node.input(0)).value());
  }
  const Facts facts = op.facts();
  return facts.moves_data ? moved(op, node.inputs, facts.indexing.has_value()) : std::nullopt;
}

}  // namespace

std::optional<Shape> known_sizes(const Value* value) {
  if (const auto* sizes = produced_by<ops::Sizes>(value)) return sizes->values;
  if (!value->constant || !can_hold_sizes(value->type)) return std::nullopt;
  return to_shape(elements<std::int64_t>(value->constant->tensor));
}

bool may_fold_sizes(const Node& node) {
  const auto is_symbolic = [](const Value* input) { return produced_by<ops::Sizes>(input); };
  const auto is_known = [](const Value* input) { return known_sizes(input).has_value(); };
  const bool concerns_sizes =
      node.op.as<ops::Sizes>() || std::ranges::any_of(node.inputs, is_symbolic);
  return (concerns_sizes && std::ranges::all_of(node.inputs, is_known)) || truncates_floats(node);
}

std::optional<Values> fold_sizes(Builder& builder, const Node& node) {
  if (!may_fold_sizes(node)) return std::nullopt;
  Symbols& symbols = builder.symbols();
  Operands operands(node, symbols);
  const Types results = node.op.infer(operands);
  if (results.size() != 1 || !can_hold_sizes(results[0])) return std::nullopt;

  std::optional<Shape> sizes;
  try {
    sizes = evaluate_node(node, results[0], symbols);
  } catch (const Error&) {
    // An overflow, say. The node stays, and does with it at run time what tensors do.
    return std::nullopt;
  }
  if (!sizes) return std::nullopt;
  if (results[0].dtype == DType::Int32) {
    for (Size& size : *sizes) {
      using Limits = std::numeric_limits<std::int32_t>;
      if (size.is_constant()) size = static_cast<std::int32_t>(size.constant());
      operands.at_most(size, Limits::max(), "a size held in int32");
      operands.at_most(Limits::min(), size, "a size held in int32");
    }
  }
  return Values{builder.sizes(*sizes, evaluate(results[0].shape), results[0].dtype)};
}

}  // namespace offramp
