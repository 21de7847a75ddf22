#include "backends/reference/linear.h"

#include "backends/reference/kernels.h"
#include "backends/reference/strides.h"
#include "ops/linear.h"

namespace offramp::reference {
namespace {

void run(const ops::MatMul& /*op*/, Call& call) {
  Dims batch = call.output_shape();
  const std::int64_t rows = std::exchange(batch.end()[-2], 1);
  const std::int64_t columns = std::exchange(batch.back(), 1);
  const Dims left_starts = offsets_of(batch, strides_of(call.shape(0)));
  const Dims right_starts = offsets_of(batch, strides_of(call.shape(1)));
  with_number_type(call.dtype(), [&]<Number T>() {
    const T* left = call.read<T>(0);
    const T* right = call.read<T>(1);
    T* out = call.write<T>();
    for (std::size_t index = 0; index < left_starts.size(); ++index) {
      multiply_matrices(left + left_starts[index], right + right_starts[index],
                        out + index * rows * columns, rows, call.shape(0).back(), columns);
    }
  });
}

void run(const ops::Linear& /*op*/, Call& call) {
  const std::int64_t columns = call.shape(1)[0];
  const std::int64_t depth = call.shape(1)[1];
  const std::int64_t rows = element_count(std::span(call.shape()).first(call.shape().size() - 1));
  with_float_type(call.dtype(), [&]<Number T>() {
    const T* x = call.read<T>(0);
    T* out = call.write<T>();
    multiply_by_transpose([&](std::int64_t row) { return x + row * depth; }, call.read<T>(1),
                          [&](std::int64_t row) { return out + row * columns; }, rows, depth,
                          columns);
  });
}

/// By elimination with partial pivoting, which overwrites the matrix.
double determinant(std::vector<double>& matrix, std::int64_t order) {
  const auto row = [&](std::int64_t index) { return matrix.data() + index * order; };
  double result = 1;
  for (std::int64_t k = 0; k < order; ++k) {
    std::int64_t pivot = k;
    for (std::int64_t i = k + 1; i < order; ++i) {
      if (std::abs(row(i)[k]) > std::abs(row(pivot)[k])) pivot = i;
    }
    if (pivot != k) std::swap_ranges(row(k), row(k + 1), row(pivot));
    result *= pivot != k ? -row(k)[k] : row(k)[k];
    if (row(k)[k] == 0) continue;
    for (std::int64_t i = k + 1; i < order; ++i) {
      const double factor = row(i)[k] / row(k)[k];
      for (std::int64_t j = k + 1; j < order; ++j) row(i)[j] -= factor * row(k)[j];
    }
  }
  return result;
}

void run(const ops::Determinant& /*op*/, Call& call) {
  const std::int64_t order = call.shape().back();
  const std::int64_t area = order * order;
  const double* matrices = call.read<double>(0);
  double* out = call.write<double>();
  parallel_for(element_count(call.output_shape()), area, [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) {
      std::vector<double> matrix(matrices + index * area, matrices + (index + 1) * area);
      out[index] = determinant(matrix, order);
    }
  });
}

}  // namespace

void add_linear(Kernels& kernels) {
  kernels.add<ops::MatMul>(run);
  kernels.add<ops::Linear>(run);
  kernels.add<ops::Determinant>(run);
}

}  // namespace offramp::reference
