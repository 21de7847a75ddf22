#include "ops/indexing.h"

#include "backends/reference/kernels.h"
#include "backends/reference/strides.h"

namespace offramp::reference {
namespace {

void run(const ops::Gather& op, Call& call) {
  const Tensor data = call.read_bytes(0);
  const auto* indices = call.read<std::int64_t>(1);
  const std::span<const std::int64_t> shape = data.shape();
  const std::int64_t extent = shape[op.axis];
  const std::int64_t rows = element_count(shape.first(op.axis));
  const std::size_t bytes = byte_count(data.dtype(), shape.subspan(op.axis + 1));
  std::byte* out = call.write_bytes().data();
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t i = 0; i < call.input(1).element_count(); ++i) {
      const std::int64_t block = row * extent + checked_index(indices[i], extent);
      out = std::copy_n(data.data() + block * bytes, bytes, out);
    }
  }
}

void run(const ops::GatherElements& op, Call& call) {
  const Tensor data = call.read_bytes(0);
  const auto* indices = call.read<std::int64_t>(1);
  const Tensor out = call.write_bytes();
  Dims strides = strides_of(data.shape());
  const std::int64_t stride = std::exchange(strides[op.axis], 0);
  with_element_width(data, [&]<class T>() {
    for_each_run(out.shape(), {strides}, [&](const Run& run) {
      for (std::int64_t i = 0; i < run.count; ++i) {
        const std::int64_t index = checked_index(indices[run.position + i], data.shape()[op.axis]);
        out.data<T>()[run.position + i] = data.data<T>()[run.at(0, i) + index * stride];
      }
    });
  });
}

}  // namespace

void add_indexing(Kernels& kernels) {
  kernels.add<ops::Gather>(run);
  kernels.add<ops::GatherElements>(run);
}

}  // namespace offramp::reference
