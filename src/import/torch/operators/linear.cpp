#include "ops/linear.h"

#include "import/torch/complex/complex.h"
#include "import/torch/importers.h"
#include "import/torch/operators/operands.h"
#include "ops/casts.h"
#include "ops/einsum.h"
#include "ops/movement.h"

namespace offramp::torch {
namespace {

constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";

using Product = const Value*(Builder& b, const Value* left, const Value* right);

const Value* times(Builder& b, const Value* x, const Value* y) {
  return b.binary(x->dtype() == DType::Bool ? ops::BinaryKind::And : ops::BinaryKind::Mul, x, y);
}

const Value* matrix_product(Builder& b, const Value* left, const Value* right) {
  return b.matmul(left, right);
}

const Value* conjugate_product(Builder& b, const Value* left, const Value* right) {
  return b.matmul(conjugate(b, left), right);
}

const Value* outer_product(Builder& b, const Value* left, const Value* right) {
  return times(b, b.along_axis(left, 0, 2), b.along_axis(right, 1, 2));
}

const Value* summed_products(Builder& b, const Value* left, const Value* right) {
  return ops::einsum(b, "bij,bjk->ik", {left, right});
}

/// Each entry of `left` times the whole of `right`.
const Value* kronecker_product(Builder& b, const Value* left, const Value* right) {
  const std::int64_t rank = std::max(left->rank(), right->rank());
  left = b.with_rank(left, rank);
  right = b.with_rank(right, rank);
  Shape coarse;
  Shape fine;
  Shape shape;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    coarse.insert(coarse.end(), {left->shape()[axis], 1});
    fine.insert(fine.end(), {1, right->shape()[axis]});
    shape.push_back(left->shape()[axis] * right->shape()[axis]);
  }
  return b.reshape(times(b, b.reshape(left, coarse), b.reshape(right, fine)), shape);
}

/// Sums the products over pairs of axes. The other axes of `left` come before those of `right`.
const Value* contracted(Builder& b, const Value* left, const Value* right, const Dims& left_dims,
                        const Dims& right_dims) {
  require(left_dims.size() == right_dims.size(), "the dims {} and {} do not pair up", left_dims,
          right_dims);
  require(left->rank() + right->rank() <= std::ssize(kLetters), "its operands have too many axes");
  const std::string left_term(kLetters.substr(0, left->rank()));
  std::string right_term(kLetters.substr(left->rank(), right->rank()));
  for (std::size_t pair = 0; pair < left_dims.size(); ++pair) {
    require(!left_term.empty() && !right_term.empty(), "a scalar has no axis to sum over");
    right_term[to_axis(right_dims[pair], right->rank())] =
        left_term[to_axis(left_dims[pair], left->rank())];
  }
  return ops::einsum(b, left_term + ',' + right_term, {left, right});
}

const Value* inner_product(Builder& b, const Value* left, const Value* right) {
  if (left->rank() == 0 || right->rank() == 0) return times(b, left, right);
  return contracted(b, left, right, {-1}, {-1});
}

auto product_of(Product* multiply, const std::string& left, const std::string& right) {
  return [=](Builder& b, Call& call) {
    call.ignore("out_dtype");
    const Value* x = typed(b, call, left);
    return multiply(b, x, typed(b, call, right));
  };
}

/// beta * self + alpha * product
auto added_product(Product* multiply, const std::string& left, const std::string& right) {
  return [=](Builder& b, Call& call) {
    call.ignore("out_dtype");
    const Scalar alpha = call.scalar("alpha", 1);
    const Scalar beta = call.scalar("beta", 1);
    // Not even NaN comes through then.
    const bool has_bias = beta.known_real() != 0;
    const bool is_scaled = alpha.known_real() != 1 || (has_bias && beta.known_real() != 1);
    const auto operand = [&](const std::string& name) {
      const Value* x = typed(b, call, name);
      return is_scaled ? ops::with_room_to_scale(b, x) : x;
    };
    const auto scaled = [&](const Value* x, const Scalar& factor) {
      return factor.known_real() == 1 ? x : times(b, x, factor.tensor(b, x->dtype()));
    };
    const Value* x = operand(left);
    const Value* y = scaled(multiply(b, x, operand(right)), alpha);
    const Value* bias = operand("self");
    const auto kind = y->dtype() == DType::Bool ? ops::BinaryKind::Or : ops::BinaryKind::Add;
    return b.cast(has_bias ? b.binary(kind, y, scaled(bias, beta)) : y, call.result_dtype());
  };
}

const Value* with_bias(Builder& b, Call& call, const Value* y) {
  const Value* bias = optional_typed(b, call, "bias");
  return bias != nullptr ? b.add(y, bias) : y;
}

const Value* linear(Builder& b, Call& call) {
  const Value* weights = typed(b, call, "weight");
  if (weights->rank() != 1) weights = b.swap_axes(of_rank(weights, 2, "the weight"), 0, 1);
  return with_bias(b, call, b.matmul(typed(b, call, "input"), weights));
}

const Value* bilinear(Builder& b, Call& call) {
  const Values operands = {typed(b, call, "input1"), typed(b, call, "weight"),
                           typed(b, call, "input2")};
  return with_bias(b, call, ops::einsum(b, "...i,oij,...j->...o", operands));
}

/// What `bilinear` decomposes to. Each operand, and the result, lacks the axes that a list names.
const Value* trilinear(Builder& b, Call& call) {
  call.ignore("unroll_dim");
  const Values operands = {typed(b, call, "i1"), typed(b, call, "i2"), typed(b, call, "i3")};
  const std::int64_t rank = operands[0]->rank() + std::ssize(call.integers("expand1"));
  require(rank <= std::ssize(kLetters), "its operands have too many axes");
  const auto term = [&](const std::string& lacking) {
    std::string letters(kLetters.substr(0, rank));
    for (const std::int64_t axis : call.axes(lacking, rank)) std::erase(letters, kLetters[axis]);
    return letters;
  };
  const std::string inputs = term("expand1") + ',' + term("expand2") + ',' + term("expand3");
  return ops::einsum(b, inputs + "->" + term("sumdim"), operands);
}

Values determinant(Builder& b, Call& call) {
  return without_gradient_results(
      call, b.apply(ops::Determinant(), {call.tensor(call.has("A") ? "A" : "self")}));
}

const Value* einsum(Builder& b, Call& call) {
  call.ignore("path");
  return ops::einsum(b, call.text("equation"), all_typed(b, call, "tensors"));
}

const Value* tensordot(Builder& b, Call& call) {
  const Value* left = typed(b, call, "self");
  return contracted(b, left, typed(b, call, "other"), call.integers("dims_self"),
                    call.integers("dims_other"));
}

const Value* multi_dot(Builder& b, Call& call) {
  const Values factors = all_typed(b, call, "tensors");
  const Value* y = factors[0];
  for (const Value* factor : std::span(factors).subspan(1)) y = b.matmul(y, factor);
  return y;
}

const Value* vecdot(Builder& b, Call& call) {
  const Value* x = conjugate(b, typed(b, call, "x"));
  const Value* terms = at_least_1d(b, b.mul(x, typed(b, call, "y")));
  const std::int64_t axis = call.axis("dim", terms->rank(), -1);
  return b.squeeze(b.reduce(ops::ReduceKind::Sum, terms, {axis}), {axis});
}

const Value* cross(Builder& b, Call& call) {
  const Value* left = of_rank_at_least(typed(b, call, "self"), 1, "the input");
  const Value* right = of_rank(typed(b, call, "other"), left->rank(), "the other operand");
  const std::int64_t first_triple = std::ranges::find(left->shape(), 3) - left->shape().begin();
  const std::int64_t axis =
      call.axis("dim", left->rank(), call.name() == "cross" ? first_triple : -1);
  const auto turned = [&](const Value* x, std::int64_t by) {
    b.symbols().unify(x->shape()[axis], 3, "the length of a vector and three");
    return b.concat({b.slice(x, axis, by, 3 - by), b.slice(x, axis, 0, by)}, axis);
  };
  const auto term = [&](std::int64_t by) {
    const Value* x = turned(left, by);
    return b.mul(x, turned(right, 3 - by));
  };
  const Value* forwards = term(1);
  return b.sub(forwards, term(2));
}

const Value* integer_product(Builder& b, Call& call) {
  for (const char* name : {"self", "mat2"}) {
    require(bit_width(call.tensor(name)->dtype()) == 8, "{} must hold bytes", name);
  }
  return b.call(ops::ByteMatMul(), {call.tensor("self"), call.tensor("mat2")});
}

}  // namespace

void add_linear(Importers& table) {
  for (const char* name : {"linalg_matmul", "matmul"}) {
    table.add(name, product_of(matrix_product, "self", "other"));
  }
  for (const char* name : {"bmm", "mm"})
    table.add(name, product_of(matrix_product, "self", "mat2"));
  for (const char* name : {"ger", "outer"}) {
    table.add(name, product_of(outer_product, "self", "vec2"));
  }
  table.add("_int_mm", integer_product);
  table.add("_linalg_det", determinant);
  table.add("_sparse_addmm", added_product(matrix_product, "mat1", "mat2"));
  table.add("_trilinear", trilinear);
  table.add("addbmm", added_product(summed_products, "batch1", "batch2"));
  table.add("addmm", added_product(matrix_product, "mat1", "mat2"));
  table.add("addmv", added_product(matrix_product, "mat", "vec"));
  table.add("addr", added_product(outer_product, "vec1", "vec2"));
  table.add("baddbmm", added_product(matrix_product, "batch1", "batch2"));
  table.add("bilinear", bilinear);
  table.add("cross", cross);
  table.add("det", determinant);
  table.add("dot", product_of(matrix_product, "self", "tensor"));
  table.add("einsum", einsum);
  table.add("inner", product_of(inner_product, "self", "other"));
  table.add("kron", product_of(kronecker_product, "self", "other"));
  table.add("linalg_cross", cross);
  table.add("linalg_det", determinant);
  table.add("linalg_multi_dot", multi_dot);
  table.add("linalg_vecdot", vecdot);
  table.add("linear", linear);
  table.add("mv", product_of(matrix_product, "self", "vec"));
  table.add("tensordot", tensordot);
  table.add("vdot", product_of(conjugate_product, "self", "other"));
}

}  // namespace offramp::torch
