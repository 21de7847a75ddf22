#include "ops/movement.h"

#include "backends/reference/kernels.h"
#include "backends/reference/strides.h"

namespace offramp::reference {
namespace {

void run(const ops::Reshape& /*op*/, Call& call) { convert_elements(call.input(0), call.output()); }

void run(const ops::Transpose& op, Call& call) {
  const Dims source = strides_of(call.shape());
  Dims strides;
  for (const std::int64_t axis : op.order) strides.push_back(source[axis]);
  copy_strided(call.read_bytes(0), 0, strides, call.write_bytes());
}

void run(const ops::Broadcast& /*op*/, Call& call) {
  copy_strided(call.read_bytes(0), 0, strides_of(call.shape()), call.write_bytes());
}

void run(const ops::Slice& op, Call& call) {
  const Tensor out = call.write_bytes();
  if (out.element_count() == 0) return;
  const Dims starts = call.evaluate(op.starts);
  const Dims steps = call.evaluate(op.steps);
  Dims strides = strides_of(call.shape());
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    offset += starts[axis] * strides[axis];
    strides[axis] *= out.shape()[axis] > 1 ? steps[axis] : 0;
  }
  copy_strided(call.read_bytes(0), offset, strides, out);
}

void run(const ops::Concat& op, Call& call) {
  const Tensor out = call.write_bytes();
  if (out.element_count() == 0) return;
  const std::int64_t rows = element_count(std::span(out.shape()).first(op.axis));
  const std::size_t row_bytes = out.byte_count() / rows;
  std::byte* column = out.data();
  for (std::size_t index = 0; index < call.inputs().size(); ++index) {
    const Tensor part = call.read_bytes(index);
    const std::size_t bytes = part.byte_count() / rows;
    for (std::int64_t row = 0; row < rows; ++row) {
      std::copy_n(part.data() + row * bytes, bytes, column + row * row_bytes);
    }
    column += bytes;
  }
}

}  // namespace

void add_movement(Kernels& kernels) {
  kernels.add<ops::Reshape>(run);
  kernels.add<ops::Transpose>(run);
  kernels.add<ops::Broadcast>(run);
  kernels.add<ops::Slice>(run);
  kernels.add<ops::Concat>(run);
}

}  // namespace offramp::reference
