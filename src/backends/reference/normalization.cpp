#include "ops/normalization.h"

#include <cmath>

#include "backends/reference/kernels.h"
#include "backends/reference/strides.h"

namespace offramp::reference {
namespace {

void run(const ops::LayerNorm& op, Call& call) {
  const Groups groups(call.shape(), op.axes);
  const Groups scales(call.shape(), op.axes, strides_of(call.shape(1)));
  const Groups biases(call.shape(), op.axes, strides_of(call.shape(2)));
  const auto count = static_cast<double>(groups.members.size());
  with_float_type(call.dtype(), [&]<Number T>() {
    const T* input = call.read<T>(0);
    const T* scale = call.read<T>(1);
    const T* bias = call.read<T>(2);
    T* output = call.write<T>();
    groups.for_each([&](std::int64_t group) {
      const T* x = input + groups.starts[group];
      double sum = 0;
      for (const auto i : groups.members) sum += x[i];
      const double mean = sum / count;
      double squares = 0;
      for (const auto i : groups.members) squares += (x[i] - mean) * (x[i] - mean);
      const double factor = 1 / std::sqrt(squares / count + op.epsilon);
      for (std::size_t member = 0; member < groups.members.size(); ++member) {
        const auto at = [&](const Groups& in) { return in.starts[group] + in.members[member]; };
        const double normal = (input[at(groups)] - mean) * factor;
        output[at(groups)] = static_cast<T>(normal * scale[at(scales)] + bias[at(biases)]);
      }
    });
  });
}

}  // namespace

void add_normalization(Kernels& kernels) { kernels.add<ops::LayerNorm>(run); }

}  // namespace offramp::reference
