// Powers, exponentials and norms of matrices.

#include <cmath>
#include <numbers>

#include "import/torch/complex/complex.h"
#include "import/torch/operators/mathematics.h"
#include "import/torch/operators/matrices.h"
#include "import/torch/operators/operands.h"
#include "import/torch/operators/pointwise.h"
#include "ops/control.h"
#include "ops/pairs.h"

namespace offramp::torch {
namespace {

using ops::ReduceKind;

/// The order of a norm: a number, or else the name of one.
struct Order {
  double number = 2;
  std::string name;

  Order(Call& call, const char* argument, bool is_named) {
    if (is_named) {
      name = call.text(argument, "fro");
    } else {
      number = call.real(argument, 2);
    }
  }
};

/// Over the last two axes, which stay.
Term norm_of(Builder& b, const Value* x, const Order& order) {
  const std::int64_t last = x->rank() - 1;
  if (order.name == "fro") return vector_norm(b, {b, x}, 2, {last - 1, last});
  const double extreme = std::copysign(INFINITY, order.number);
  if (std::abs(order.number) == 2) {
    const Term values(b, b.unsqueeze(SingularValues(b, x).values(), {last}));
    return vector_norm(b, values, order.name == "nuc" ? 1 : extreme, {last - 1});
  }
  require(std::abs(order.number) == 1 || std::isinf(order.number), "there is no matrix norm {}",
          order.number);
  // The largest or smallest sum of a column, or for an infinite order of a row.
  const Term sums = Term(b, x).abs().sum({std::isinf(order.number) ? last : last - 1});
  return vector_norm(b, sums, extreme, {last - 1, last});
}

const Value* matrix_norm(Builder& b, Call& call) {
  for (const char* name : {"dtype", "keepdim"}) call.ignore(name);
  const Value* x = b.widen(b.cast(call.self(), call.result_dtype()));
  const Dims dims = call.integers("dim", {-2, -1});
  require(to_axes(dims, x->rank()).size() == 2, "a matrix norm needs 2 dims, but has {}", dims);
  Axes axes = axes_between(0, x->rank());
  for (const std::int64_t dim : dims) {
    std::erase(axes, to_axis(dim, x->rank()));
    axes.push_back(to_axis(dim, x->rank()));
  }
  Order order(call, "ord", call.overload().find("str") != std::string::npos);
  if (call.name() == "nuclear_norm") order.name = "nuc";
  const Term result = norm_of(b, b.transpose(x, axes), order).to(call.result_dtype());
  return b.reshape(result.value(), call.result_shape());
}

const Value* linalg_norm(Builder& b, Call& call) {
  const std::size_t count = call.axes("dim", call.self()->rank()).size();
  if (call.has("ord") && (count == 2 || (count == 0 && call.self()->rank() == 2))) {
    return matrix_norm(b, call);
  }
  return (*importers().find("linalg_vector_norm", "default"))(b, call).at(0);
}

const Value* condition_number(Builder& b, Call& call) {
  const Value* x = matrices(b, call, "self");
  const Order order(call, "p", call.overload() == "p_str");
  if (product(x->shape()) == 0) return b.full(call.result_shape(), 0, call.result_dtype());
  if (order.name.empty() && std::abs(order.number) == 2) {
    const Term values(b, SingularValues(b, x).values());
    const Term largest = values.reduce(ReduceKind::Max, {x->rank() - 2});
    const Term smallest = values.reduce(ReduceKind::Min, {x->rank() - 2});
    const Term ratio = order.number > 0 ? largest / smallest : smallest / largest;
    return b.reshape(ratio.value(), call.result_shape());
  }
  const auto [inverted, info] = inverse(b, x);
  const Term is_singular = Term(b, b.unsqueeze(info, {info->rank(), info->rank() + 1})) != 0;
  const Term size = norm_of(b, x, order);
  const Term ratio = size * norm_of(b, where(is_singular, 0, {b, inverted}).value(), order);
  return b.reshape(where(is_singular, INFINITY, ratio).value(), call.result_shape());
}

const Value* matrix_power(Builder& b, Call& call) {
  const Value* base = of_rank_at_least(call.self(), 2, "a batch of matrices");
  const std::int64_t exponent = call.integer("n");
  const Size order = base->shape().back();
  if (exponent == 0) return b.broadcast(identity(b, order, order, base->dtype()), base->shape());
  if (exponent < 0) {
    const Solution solution = inverse(b, square_matrices(b, call, "self"));
    base = checked(b, solution.x, solution.info, "a matrix is singular");
  }
  const Value* result = nullptr;
  for (std::int64_t rest = exponent; rest != 0; rest /= 2, base = b.matmul(base, base)) {
    if (rest % 2 != 0) result = result != nullptr ? b.matmul(result, base) : base;
  }
  return result;
}

/// The series of the exponential, for a norm of at most 2, as a polynomial in the fourth power.
const Value* exponential_series(Builder& b, const Value* x) {
  const Size order = x->shape().back();
  Values powers = {identity(b, order, order, x->dtype()), x};
  while (powers.size() < 5) powers.push_back(b.matmul(powers.back(), x));
  const Value* sum = nullptr;
  for (int degree = x->dtype() == DType::Float64 ? 27 : 15; degree >= 0; --degree) {
    const Value* term = b.mul(powers[degree % 4], 1 / std::tgamma(degree + 1));
    sum = sum != nullptr ? b.add(sum, term) : term;
    if (degree % 4 == 0 && degree > 0) sum = b.matmul(sum, powers[4]);
  }
  return sum;
}

// Each matrix is halved until the series suits it, and its exponential is squared as often.
const Value* matrix_exp(Builder& b, Call& call) {
  const Value* x = square_matrices(b, call, "self");
  const std::int64_t last = x->rank() - 1;
  const Term size = Term(b, x).abs().sum({last - 1}).reduce(ReduceKind::Max, {last});
  const Term halvings =
      where((size > 2) & (size < INFINITY), (size.log() * std::numbers::log2e).ceil() - 1, 0);
  const Value* series = exponential_series(b, (Term(b, x) / power(2, halvings)).value());

  const bool has_pairs = is_complex(series);
  const Value* counts = has_pairs ? b.unsqueeze(halvings.value(), {last + 1}) : halvings.value();
  const auto any_left = [](Builder& on, const Value* left) {
    const Term most = Term(on, left).reduce(ReduceKind::Max, axes_between(0, left->rank()));
    return on.reshape((most > 0).value(), {});
  };
  const auto square = [&](Builder& inner, const Value* /*index*/, const Values& states) {
    const Value* y = states[2];
    const Value* squared = has_pairs ? ops::pairs::matmul(inner, y, y) : inner.matmul(y, y);
    const Value* left = inner.sub(states[1], 1);
    return Values{any_left(inner, left), left, inner.select(inner.less(0, states[1]), squared, y)};
  };
  const Values initial = {any_left(b, counts), counts, has_pairs ? to_pairs(b, series) : series};
  const Value* result = ops::loop_while(b, initial, square)[2];
  return b.cast(has_pairs ? from_pairs(b, result) : result, call.result_dtype());
}

}  // namespace

void add_matrix_functions(Importers& table) {
  add_aliases(table, {"linalg_matrix_norm", "nuclear_norm"}, matrix_norm);
  table.add("linalg_norm", linalg_norm);
  table.add("linalg_cond", condition_number);
  add_aliases(table, {"matrix_power", "linalg_matrix_power"}, matrix_power);
  add_aliases(table, {"matrix_exp", "linalg_matrix_exp"}, matrix_exp);
}

}  // namespace offramp::torch
