#include "ops/activation.h"

#include "backends/reference/arithmetic.h"
#include "backends/reference/kernels.h"
#include "backends/reference/strides.h"

namespace offramp::reference {
namespace {

// Its decomposition would do, but passes over memory five times.
void run(const ops::Softmax& op, Call& call) {
  with_float_type(call.dtype(), [&]<Number T>() {
    const T* input = call.read<T>(0);
    T* output = call.write<T>();
    const Groups groups(call.shape(), {op.axis});
    groups.for_each([&](std::int64_t group) {
      const T* x = input + groups.starts[group];
      T* y = output + groups.starts[group];
      T largest = -INFINITY;
      for (const auto i : groups.members) largest = std::max(largest, x[i]);
      double sum = 0;
      for (const auto i : groups.members) sum += y[i] = std::exp(x[i] - largest);
      for (const auto i : groups.members) y[i] /= static_cast<T>(sum);
    });
  });
}

}  // namespace

void add_activation(Kernels& kernels) { kernels.add<ops::Softmax>(run); }

}  // namespace offramp::reference
