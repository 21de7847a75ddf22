#include "ops/indexing.h"

#include "backends/indices.h"
#include "backends/reference/arithmetic.h"
#include "backends/reference/kernels.h"
#include "backends/reference/strides.h"

namespace offramp::reference {
namespace {

/// What indices pick from the data: runs of consecutive elements, all of one length.
struct Picks {
  Dims offsets;
  std::int64_t length = 1;
};

/// So that threads can then use them unchecked.
void expect_in_range(std::span<const std::int64_t> indices, std::int64_t extent, bool wraps) {
  for (const std::int64_t index : indices) checked_index(index, extent, wraps);
}

std::int64_t wrapped(std::int64_t index, std::int64_t extent) {
  return index < 0 ? index + extent : index;
}

Picks pick_elements(Call& call, std::int64_t axis, bool wraps) {
  const auto* indices = call.read<std::int64_t>(1);
  Dims strides = strides_of(call.shape());
  const std::int64_t stride = std::exchange(strides[axis], 0);
  Picks picks = {offsets_of(call.shape(1), strides)};
  for (std::int64_t& offset : picks.offsets) {
    offset += checked_index(*indices++, call.shape()[axis], wraps) * stride;
  }
  return picks;
}

Picks pick_slices(Call& call, std::int64_t batch_axes, bool wraps) {
  const auto* indices = call.read<std::int64_t>(1);
  const std::span<const std::int64_t> shape = call.shape();
  const std::int64_t depth = call.shape(1).back();
  const std::int64_t count = call.input(1).element_count() / depth;
  const std::int64_t batch = element_count(shape.first(batch_axes));
  Picks picks = {Dims(count), element_count(shape.subspan(batch_axes + depth))};
  for (std::int64_t pick = 0; pick < count; ++pick) {
    std::int64_t slice = pick / (count / batch);
    for (const std::int64_t extent : shape.subspan(batch_axes, depth)) {
      slice = slice * extent + checked_index(*indices++, extent, wraps);
    }
    picks.offsets[pick] = slice * picks.length;
  }
  return picks;
}

void gather(const Picks& picks, Call& call) {
  const Tensor data = call.read_bytes(0);
  with_element_width(data, [&]<class T>() {
    T* out = call.write_bytes().data<T>();
    for (const std::int64_t offset : picks.offsets) {
      out = std::copy_n(data.data<T>() + offset, picks.length, out);
    }
  });
}

void replace(const Picks& picks, Call& call) {
  const Tensor updates = call.read_bytes(2);
  const Tensor out = call.write_bytes();
  convert_elements(call.read_bytes(0), out);
  with_element_width(out, [&]<class T>() {
    const T* update = updates.data<T>();
    for (const std::int64_t offset : picks.offsets) {
      std::copy_n(update, picks.length, out.data<T>() + offset);
      update += picks.length;
    }
  });
}

template <Number T>
T combined(ops::ScatterKind kind, T old, T update) {
  switch (kind) {
    case ops::ScatterKind::Add: return plus(old, update);
    case ops::ScatterKind::Mul: return times(old, update);
    case ops::ScatterKind::Min: return smaller(old, update);
    default: return larger(old, update);
  }
}

void scatter(const Picks& picks, ops::ScatterKind kind, Call& call) {
  if (kind == ops::ScatterKind::Replace) return replace(picks, call);
  with_number_type(call.dtype(), [&]<Number T>() {
    const T* update = call.read<T>(2);
    T* out = call.write<T>();
    std::copy_n(call.read<T>(0), call.input(0).element_count(), out);
    for (const std::int64_t offset : picks.offsets) {
      for (T& target : std::span(out + offset, picks.length)) {
        target = combined(kind, target, *update++);
      }
    }
  });
}

void run(const ops::Gather& op, Call& call) {
  const Tensor data = call.read_bytes(0);
  const auto* indices = call.read<std::int64_t>(1);
  const std::span<const std::int64_t> shape = data.shape();
  const std::int64_t extent = shape[op.axis];
  const std::int64_t rows = element_count(shape.first(op.axis));
  const std::int64_t length = element_count(shape.subspan(op.axis + 1));
  const std::int64_t count = call.input(1).element_count();
  const Tensor out = call.write_bytes();
  if (rows > 0) expect_in_range({indices, indices + count}, extent, op.wraps);
  with_element_width(data, [&]<class T>() {
    for_each_run({rows, count}, {{extent, 0}, {0, 1}}, [&](const Run& run) {
      T* target = out.data<T>() + run.position * length;
      for (std::int64_t i = 0; i < run.count; ++i) {
        const std::int64_t first = run.at(0, i) + wrapped(indices[run.at(1, i)], extent);
        if (length == 1) {
          target[i] = data.data<T>()[first];
        } else {
          std::copy_n(data.data<T>() + first * length, length, target + i * length);
        }
      }
    });
  });
}

void run(const ops::GatherElements& op, Call& call) {
  const Tensor data = call.read_bytes(0);
  const auto* indices = call.read<std::int64_t>(1);
  const Tensor out = call.write_bytes();
  const std::int64_t extent = call.shape()[op.axis];
  expect_in_range({indices, indices + out.element_count()}, extent, op.wraps);
  Dims strides = strides_of(call.shape());
  const std::int64_t stride = std::exchange(strides[op.axis], 0);
  with_element_width(data, [&]<class T>() {
    for_each_run(out.shape(), {strides}, [&](const Run& run) {
      for (std::int64_t i = 0; i < run.count; ++i) {
        const std::int64_t index = wrapped(indices[run.position + i], extent);
        out.data<T>()[run.position + i] = data.data<T>()[run.at(0, i) + index * stride];
      }
    });
  });
}

void run(const ops::GatherNd& op, Call& call) {
  gather(pick_slices(call, op.batch_axes, op.wraps), call);
}

void run(const ops::ScatterElements& op, Call& call) {
  scatter(pick_elements(call, op.axis, op.wraps), op.kind, call);
}

void run(const ops::ScatterNd& op, Call& call) {
  scatter(pick_slices(call, 0, op.wraps), op.kind, call);
}

}  // namespace

void add_indexing(Kernels& kernels) {
  kernels.add<ops::Gather>(run);
  kernels.add<ops::GatherElements>(run);
  kernels.add<ops::GatherNd>(run);
  kernels.add<ops::ScatterElements>(run);
  kernels.add<ops::ScatterNd>(run);
}

}  // namespace offramp::reference
