#pragma once

#include <concepts>
#include <functional>
#include <optional>

#include "ir/graph.h"
#include "ops/elementwise.h"
#include "ops/operators.h"
#include "ops/reduction.h"

namespace offramp {

/// Adds nodes to a graph, in the terms in which one would write the formula. It aligns ranks as
/// NumPy does, and leaves out casts, reshapes and transposes that would change nothing.
class Builder {
 public:
  /// May stand in for a node that is about to be added, by returning its results.
  using Shortcut = std::function<std::optional<Values>(Builder&, const Node&)>;

  /// A value, or a number that takes the other operand's type.
  struct Operand {
    const Value* value = nullptr;
    double number = 0;

    // NOLINTBEGIN(google-explicit-constructor)
    template <std::same_as<Value> V>  // A template, so that a literal 0 is a number.
    Operand(const V* given) : value(given) {}
    Operand(double given) : number(given) {}
    // NOLINTEND(google-explicit-constructor)
  };

  explicit Builder(Graph& graph, Shortcut shortcut = nullptr)
      : graph_(graph), shortcut_(std::move(shortcut)) {}

  Graph& graph() { return graph_; }
  Symbols& symbols() { return graph_.symbols(); }

  /// The source of the nodes that are added from now on.
  const SharedSource& source() const { return source_; }
  void set_source(SharedSource source) { source_ = std::move(source); }

  Values apply(Op op, Values inputs, Bodies bodies = {});

  template <Operator T>
  Values apply(T op, Values inputs, Bodies bodies = {}) {
    return apply(make_op(std::move(op)), std::move(inputs), std::move(bodies));
  }

  /// For an operator with one result.
  template <Operator T>
  const Value* call(T op, Values inputs) {
    return apply(std::move(op), std::move(inputs)).at(0);
  }

  const Value* constant(Tensor tensor) { return graph_.add_constant({std::move(tensor)}); }
  const Value* scalar(double value, DType dtype);
  const Value* full(const Shape& shape, double value, DType dtype);

  /// An integer tensor that holds `values`: a constant if they all are.
  const Value* sizes(const Shape& values, const Dims& shape, DType dtype = DType::Int64);
  const Value* sizes(const Shape& values) { return sizes(values, {std::ssize(values)}); }
  const Value* size(const Size& value) { return sizes({value}, {}); }

  /// A new symbol for each element of an integer tensor. A negative one fails the call.
  Shape read_sizes(const Value* x, std::string_view hint);

  const Value* iota(const Size& count);

  const Value* unary(ops::UnaryKind kind, const Value* x);
  const Value* binary(ops::BinaryKind kind, Operand left, Operand right);
  const Value* compare(ops::CompareKind kind, Operand left, Operand right);
  const Value* select(const Value* condition, Operand if_true, Operand if_false);
  const Value* cast(const Value* x, DType dtype);

  /// Casts a float narrower than 32 bits to float32.
  const Value* widen(const Value* x);

  const Value* add(Operand x, Operand y) { return binary(ops::BinaryKind::Add, x, y); }
  const Value* sub(Operand x, Operand y) { return binary(ops::BinaryKind::Sub, x, y); }
  const Value* mul(Operand x, Operand y) { return binary(ops::BinaryKind::Mul, x, y); }
  const Value* div(Operand x, Operand y) { return binary(ops::BinaryKind::Div, x, y); }
  const Value* min(Operand x, Operand y) { return binary(ops::BinaryKind::Min, x, y); }
  const Value* max(Operand x, Operand y) { return binary(ops::BinaryKind::Max, x, y); }
  const Value* equal(Operand x, Operand y) { return compare(ops::CompareKind::Equal, x, y); }
  const Value* less(Operand x, Operand y) { return compare(ops::CompareKind::Less, x, y); }
  const Value* less_equal(Operand x, Operand y) {
    return compare(ops::CompareKind::LessEqual, x, y);
  }

  /// The reduced axes stay. With no axes, returns `x`.
  const Value* reduce(ops::ReduceKind kind, const Value* x, const Axes& axes);

  /// As NumPy's `matmul`: vectors and different ranks are allowed.
  const Value* matmul(const Value* left, const Value* right);

  const Value* reshape(const Value* x, Shape shape);
  const Value* transpose(const Value* x, Axes order);
  const Value* swap_axes(const Value* x, std::int64_t one, std::int64_t other);
  const Value* broadcast(const Value* x, Shape shape);
  const Value* concat(const Values& parts, std::int64_t axis);
  const Value* slice(const Value* x, std::int64_t axis, const Size& start, const Size& length,
                     const Size& step = 1);

  /// The axes ascend, and are those of the result for `unsqueeze` and of `x` for `squeeze`.
  const Value* unsqueeze(const Value* x, const Axes& axes);
  const Value* squeeze(const Value* x, const Axes& axes);

  /// Puts extents of 1 in front until `x` has that rank.
  const Value* with_rank(const Value* x, std::int64_t rank);

  /// Lays a vector along one axis of `rank` axes.
  const Value* along_axis(const Value* vector, std::int64_t axis, std::int64_t rank);

 private:
  Values typed(Operand left, Operand right);
  Values aligned(Values operands);

  Graph& graph_;
  Shortcut shortcut_;
  SharedSource source_;
};

}  // namespace offramp
