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

}  // namespace

void add_linear(Kernels& kernels) { kernels.add<ops::MatMul>(run); }

}  // namespace offramp::reference
