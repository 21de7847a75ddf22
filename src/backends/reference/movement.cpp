#include "ops/movement.h"

#include "backends/reference/kernels.h"
#include "backends/reference/strides.h"
#include "support/parallel.h"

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
  constexpr std::int64_t kCopiedAtOnce = 1 << 20;
  const Tensor out = call.write_bytes();
  if (out.element_count() == 0) return;
  const std::int64_t rows = element_count(std::span(out.shape()).first(op.axis));
  const std::size_t row_bytes = out.byte_count() / rows;
  std::byte* column = out.data();
  for (std::size_t index = 0; index < call.inputs().size(); ++index) {
    const Tensor part = call.read_bytes(index);
    const std::size_t bytes = part.byte_count() / rows;
    const auto size = static_cast<std::int64_t>(part.byte_count());
    parallel_for(
        size / kCopiedAtOnce + 1, kCopiedAtOnce / 16, [&](std::int64_t first, std::int64_t last) {
          const std::size_t end = std::min(last * kCopiedAtOnce, size);
          for (std::size_t at = first * kCopiedAtOnce; at < end;) {
            const std::size_t count = std::min(bytes - at % bytes, end - at);
            std::copy_n(part.data() + at, count, column + at / bytes * row_bytes + at % bytes);
            at += count;
          }
        });
    column += bytes;
  }
}

constexpr std::int64_t kOutside = -1;

/// The element that stands at `index` when an axis is continued beyond its ends.
std::int64_t continued(ops::PadMode mode, std::int64_t index, std::int64_t extent) {
  const auto modulo = [index](std::int64_t period) { return (index % period + period) % period; };
  if (index >= 0 && index < extent) return index;
  if (mode == ops::PadMode::Constant) return kOutside;
  if (mode == ops::PadMode::Edge) return index < 0 ? 0 : extent - 1;
  if (mode == ops::PadMode::Wrap) return modulo(extent);
  const std::int64_t period = std::max<std::int64_t>(2 * extent - 2, 1);
  return std::min(modulo(period), period - modulo(period));
}

/// For each position of a padded tensor's `axes`, the position in the input of what it holds.
Dims sources(const ops::Pad& op, const Call& call, const Dims& to, const Axes& axes) {
  Dims positions = {0};
  for (const std::int64_t axis : axes) {
    const std::int64_t before = op.before[axis].evaluate(call.sizes());
    const std::int64_t extent = call.shape()[axis];
    for (const std::int64_t outer : std::exchange(positions, {})) {
      for (std::int64_t i = 0; i < to[axis]; ++i) {
        const std::int64_t index = continued(op.mode, i - before, extent);
        positions.push_back(outer == kOutside || index == kOutside ? kOutside
                                                                   : outer * extent + index);
      }
    }
  }
  return positions;
}

void run(const ops::Pad& op, Call& call) {
  const Tensor out = call.write_bytes();
  if (out.element_count() == 0) return;
  const Tensor x = call.read_bytes(0);
  const std::int64_t last = std::ssize(x.shape()) - 1;
  const Dims rows = sources(op, call, out.shape(), axes_between(0, last));
  const Dims columns = sources(op, call, out.shape(), {last});
  with_element_width(x, [&]<class T>() {
    const T fill = op.mode == ops::PadMode::Constant ? *call.read_bytes(1).data<T>() : 0;
    parallel_for(std::ssize(rows), std::ssize(columns), [&](std::int64_t begin, std::int64_t end) {
      T* target = out.data<T>() + begin * columns.size();
      for (const std::int64_t row : std::span(rows).subspan(begin, end - begin)) {
        for (const std::int64_t column : columns) {
          const bool outside = row == kOutside || column == kOutside;
          *target++ = outside ? fill : x.data<T>()[row * x.shape()[last] + column];
        }
      }
    });
  });
}

}  // namespace

void add_movement(Kernels& kernels) {
  kernels.add<ops::Reshape>(run);
  kernels.add<ops::Transpose>(run);
  kernels.add<ops::Broadcast>(run);
  kernels.add<ops::Slice>(run);
  kernels.add<ops::Concat>(run);
  kernels.add<ops::Pad>(run);
}

}  // namespace offramp::reference
