#include "ops/sizes.h"

#include <numeric>

#include "backends/reference/kernels.h"

namespace offramp::reference {
namespace {

void run(const ops::Sizes& op, Call& call) {
  std::ranges::copy(call.evaluate(op.values), call.write<std::int64_t>());
}

void run(const ops::ReadSizes& op, Call& call) {
  const auto* values = call.read<std::int64_t>(0);
  for (const NewSize& size : op.sizes) call.define(size, *values++);
}

void run(const ops::Iota& /*op*/, Call& call) {
  auto* out = call.write<std::int64_t>();
  std::iota(out, out + call.output_shape()[0], std::int64_t{0});
}

}  // namespace

void add_sizes(Kernels& kernels) {
  kernels.add<ops::Sizes>(run);
  kernels.add<ops::ReadSizes>(run);
  kernels.add<ops::Iota>(run);
}

}  // namespace offramp::reference
