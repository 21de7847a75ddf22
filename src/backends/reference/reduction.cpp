#include "ops/reduction.h"

#include "backends/reference/arithmetic.h"
#include "backends/reference/kernels.h"
#include "backends/reference/strides.h"

namespace offramp::reference {
namespace {

void run(const ops::Reduce& op, Call& call) {
  with_number_type(call.dtype(), [&]<Number T>() {
    using Total = std::conditional_t<std::floating_point<T>, double, T>;
    const T* x = call.read<T>(0);
    T* out = call.write<T>();
    const Groups groups(call.shape(), op.axes);
    const auto count = static_cast<Total>(groups.members.size());

    const auto reduce = [&](Total identity, auto combine, Total divisor = 1) {
      require(std::floating_point<T> || divisor != 0 || groups.starts.empty(),
              "the mean of no integers is not defined");
      groups.for_each([&](std::int64_t group) {
        Total total = identity;
        for (const auto member : groups.members) {
          total = combine(total, x[groups.starts[group] + member]);
        }
        out[group] = static_cast<T>(total / divisor);
      });
    };
    const auto sum = [](Total left, Total right) { return plus(left, right); };
    switch (op.kind) {
      case ops::ReduceKind::Sum: return reduce(0, sum);
      case ops::ReduceKind::Mean: return reduce(0, sum, count);
      case ops::ReduceKind::Product: return reduce(1, times<Total>);
      case ops::ReduceKind::Min: return reduce(highest<Total>(call.dtype()), smaller<Total>);
      case ops::ReduceKind::Max: return reduce(lowest<Total>(call.dtype()), larger<Total>);
    }
  });
}

}  // namespace

void add_reduction(Kernels& kernels) { kernels.add<ops::Reduce>(run); }

}  // namespace offramp::reference
