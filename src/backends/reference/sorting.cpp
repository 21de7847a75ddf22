#include "ops/sorting.h"

#include <algorithm>

#include "backends/reference/kernels.h"
#include "backends/reference/ordering.h"
#include "backends/reference/strides.h"

namespace offramp::reference {
namespace {

void run(const ops::TopK& op, Call& call) {
  const Tensor x = call.read_bytes(0);
  const Tensor values = call.write_bytes(0);
  auto* indices = call.write<std::int64_t>(1);
  const Dims keys = sort_keys(call.input(0));
  const Groups from(x.shape(), {op.axis});
  const Groups to(values.shape(), {op.axis});
  const int width = bit_width(x.dtype()) / 8;
  from.for_each([&](std::int64_t group) {
    std::vector<std::pair<std::int64_t, std::int64_t>> ranked;
    ranked.reserve(from.members.size());
    for (const std::int64_t member : from.members) {
      const std::int64_t key = keys[from.starts[group] + member];
      ranked.emplace_back(op.largest ? ~key : key, ranked.size());
    }
    std::partial_sort(ranked.begin(), ranked.begin() + std::ssize(to.members), ranked.end());
    for (std::size_t place = 0; place < to.members.size(); ++place) {
      const std::int64_t target = to.starts[group] + to.members[place];
      indices[target] = ranked[place].second;
      const std::int64_t source = from.starts[group] + from.members[indices[target]];
      std::copy_n(x.data() + source * width, width, values.data() + target * width);
    }
  });
}

}  // namespace

void add_sorting(Kernels& kernels) { kernels.add<ops::TopK>(run); }

}  // namespace offramp::reference
