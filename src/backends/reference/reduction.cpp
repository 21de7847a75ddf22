#include "ops/reduction.h"

#include "backends/reference/arithmetic.h"
#include "backends/reference/kernels.h"
#include "backends/reference/strides.h"

namespace offramp::reference {
namespace {

template <Number T>
using Accumulator = std::conditional_t<std::floating_point<T>, double, T>;

void run(const ops::Reduce& op, Call& call) {
  with_number_type(call.dtype(), [&]<Number T>() {
    using Total = Accumulator<T>;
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

void run(const ops::Cumulative& op, Call& call) {
  Groups groups(call.shape(), {op.axis});
  if (op.reverse) std::ranges::reverse(groups.members);
  const bool sums = op.kind == ops::ReduceKind::Sum;
  with_number_type(call.dtype(), [&]<Number T>() {
    using Total = Accumulator<T>;
    const T* x = call.read<T>(0);
    T* out = call.write<T>();
    groups.for_each([&](std::int64_t group) {
      Total total = sums ? 0 : 1;
      for (const std::int64_t member : groups.members) {
        const std::int64_t at = groups.starts[group] + member;
        const Total next = sums ? plus<Total>(total, x[at]) : times<Total>(total, x[at]);
        out[at] = static_cast<T>(op.exclusive ? total : next);
        total = next;
      }
    });
  });
}

}  // namespace

void add_reduction(Kernels& kernels) {
  kernels.add<ops::Reduce>(run);
  kernels.add<ops::Cumulative>(run);
}

}  // namespace offramp::reference
