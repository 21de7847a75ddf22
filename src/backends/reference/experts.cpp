#include "ops/experts.h"

#include "backends/reference/kernels.h"
#include "backends/reference/linear.h"
#include "backends/routing.h"

namespace offramp::reference {
namespace {

void run(const ops::RoutedLinear& /*op*/, Call& call) {
  const Tensor& weights = call.input(1);
  const std::int64_t columns = weights.shape()[1];
  const std::int64_t depth = weights.shape()[2];
  const std::int64_t pairs_per_row = call.shape(0)[1] == 1 ? call.shape(2)[1] : 1;
  const std::span choice(call.read<std::int64_t>(2), call.input(2).element_count());
  const auto routes = pairs_by_expert(choice, weights.shape()[0]);
  with_float_type(call.dtype(), [&]<Number T>() {
    const T* x = call.read<T>(0);
    T* out = call.write<T>();
    for (std::size_t expert = 0; expert < routes.size(); ++expert) {
      const Dims& pairs = routes[expert];
      if (pairs.empty()) continue;
      char* start = weights.data<char>() + expert * (weights.byte_count() / routes.size());
      const Tensor matrix = converted({call.dtype(), {columns, depth}, start}, dtype_of<T>());
      multiply_by_transpose(
          [&](std::int64_t row) { return x + pairs[row] / pairs_per_row * depth; },
          matrix.data<T>(), [&](std::int64_t row) { return out + pairs[row] * columns; },
          std::ssize(pairs), depth, columns);
    }
  });
}

}  // namespace

void add_experts(Kernels& kernels) { kernels.add<ops::RoutedLinear>(run); }

}  // namespace offramp::reference
