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

}  // namespace

void add_linear(Kernels& kernels) {
  kernels.add<ops::MatMul>(run);
  kernels.add<ops::Linear>(run);
}

}  // namespace offramp::reference
