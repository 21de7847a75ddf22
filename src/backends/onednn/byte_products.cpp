#include <numeric>

#include "backends/onednn/each.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/packing.h"
#include "ops/linear.h"
#include "support/parallel.h"
#include "tensor/elements.h"

namespace offramp::onednn {
namespace {

Support check(const ops::ByteMatMul& /*op*/, const Node& node) {
  if (!multiplies_bytes()) return declined("it needs VNNI to multiply bytes");
  const Value* weights = node.input(1);
  const Size count = product(weights->shape());
  if (!is_byte(node.input(0)->dtype()) || !is_byte(weights->dtype()) || !weights->constant ||
      count == 0 || count != weights->shape().back() * weights->shape().end()[-2] ||
      weights->rank() > DNNL_MAX_NDIMS) {
    return declined("it multiplies bytes only by one constant matrix");
  }
  if (node.inputs.size() == 4 &&
      (product(node.input(2)->shape()) != 1 || !node.input(3)->constant ||
       node.input(3)->shape().end()[-2] != 1)) {
    return declined("it takes one zero point for the input, and constant ones for the columns");
  }
  return accepted();
}

/// For each column, the zero point of its codes once they are int8.
std::vector<std::uint32_t> column_zero_points(const Node& node, std::int64_t columns) {
  std::vector<std::uint32_t> points(columns, node.input(1)->dtype() == DType::UInt8 ? -128 : 0);
  if (node.inputs.size() < 4) return points;
  const std::vector<double> given = elements<double>(node.input(3)->constant.value().tensor);
  for (std::int64_t column = 0; column < columns; ++column)
    points[column] += static_cast<std::int32_t>(given[column % given.size()]);
  return points;
}

/// Turns sums of the codes' products into those of the codes less their zero points. oneDNN would
/// round them to float32 for that. They wrap, so they are unsigned here.
void take_off_zero_points(Plan& plan, const View& x, const View& x_point, const View& column_totals,
                          std::vector<std::uint32_t> column_points, const View& y) {
  const std::int64_t depth = x.shape.back();
  const std::int64_t columns = y.shape.back();
  const bool is_symmetric = std::ranges::count(column_points, 0) == columns;
  plan.add({x, x_point, column_totals, y}, [=, points =
                                                   std::move(column_points)](const Memory& memory) {
    const auto point = static_cast<std::uint32_t>(*memory[x_point]);
    parallel_for(y.count() / columns, depth + columns, [&](std::int64_t begin, std::int64_t end) {
      vectorized([&] {
        const auto* totals = memory.as<std::uint32_t>(column_totals);
        for (std::int64_t row = begin; row < end; ++row) {
          const auto* codes = memory.as<std::uint8_t>(x) + row * depth;
          const std::uint32_t row_total =
              is_symmetric ? 0
                           : std::accumulate(codes, codes + depth,
                                             0 - point * static_cast<std::uint32_t>(depth));
          auto* sums = memory.as<std::uint32_t>(y) + row * columns;
          const std::int64_t count = columns;
#pragma omp simd
          for (std::int64_t i = 0; i < count; ++i)
            sums[i] -= point * totals[i] + points[i] * row_total;
        }
      });
    });
  });
}

/// Codes of int8, or their zero point, as those of uint8 that stand for the same.
View raised(Plan& plan, const View& codes, DType dtype) {
  return compute(plan, {each([](float code) { return code + 128; }), {{.leaf = codes}}},
                 codes.shape, dtype);
}

void add(const ops::ByteMatMul& /*op*/, const Node& node, Planner& planner) {
  Plan& plan = planner.plan();
  const Axes order = row_major(node.output()->rank());
  View x = planner.codes(node.input(0), order);
  View x_point = node.inputs.size() == 4 ? planner.view(node.input(2)) : zeros(plan, {});
  if (x.dtype == DType::Int8) {
    x = raised(plan, x, DType::UInt8);
    x_point = raised(plan, x_point, DType::Float32);
  }
  const View y = plan.allocate(planner.shape(node.output()), order, DType::Int32);
  const std::int64_t depth = x.shape.back();
  const std::int64_t columns = y.shape.back();
  const std::int64_t rows = y.count() / columns;

  std::map<int, View> arguments = {{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}};
  const Description plain = describe({depth, columns}, {0, 1}, DType::Int8);
  const auto matmul = with_packed_weights(
      planner, node.input(1), plain, arguments, [&](const Description& weights) {
        return dnnl::matmul::primitive_desc(cpu(), describe({rows, depth}, {0, 1}, x.dtype),
                                            weights, describe({rows, columns}, {0, 1}, y.dtype),
                                            attributes());
      });
  add_primitive(plan, matmul, arguments);
  const View totals = plan.constant(planner.constants().column_totals(node.input(1)));
  take_off_zero_points(plan, x, x_point, totals, column_zero_points(node, columns), y);
  planner.define(node.output(), y);
}

}  // namespace

void define_byte_products(Operators& table) { table.define<ops::ByteMatMul>(check, add); }

}  // namespace offramp::onednn
