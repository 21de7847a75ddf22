#include "backends/onednn/copy.h"

#include "backends/onednn/primitives.h"
#include "backends/onednn/vectors.h"
#include "support/parallel.h"
#include "tensor/elements.h"

namespace offramp::onednn {
namespace {

void copy_row(const float* from, std::int64_t from_step, float* to, std::int64_t to_step,
              std::int64_t count) {
  if (from_step == 1 && to_step == 1) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i];
  } else if (from_step == 0 && to_step == 1) {
    std::fill_n(to, count, float{*from});
  } else {
    for (std::int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

}  // namespace

Copier::Copier(const View& from, const View& to) {
  const Axes order = to.order();
  for (std::size_t place = order.size(); place-- > 0;) {
    const std::int64_t axis = order[place];
    const Loop loop = {to.shape[axis], from.strides[axis], to.strides[axis]};
    if (loop.extent == 1) continue;
    Loop* inner = loops_.empty() ? nullptr : &loops_.back();
    if (inner && loop.from == inner->from * inner->extent && loop.to == inner->to * inner->extent) {
      inner->extent *= loop.extent;
    } else {
      loops_.push_back(loop);
    }
  }
  if (loops_.size() < 2) loops_.resize(2);
}

void Copier::run(const float* from, float* to, std::int64_t begin, std::int64_t end,
                 std::int64_t origin) const {
  vectorized([&] {
    const Loop row = loops_[0];
    const Loop rows = loops_[1];
    for (std::int64_t position = begin; position < end;) {
      std::int64_t column = position % row.extent;
      std::int64_t rest = position / row.extent;
      std::int64_t rows_left = rows.extent - rest % rows.extent;
      std::int64_t source = 0;
      std::int64_t target = -origin;
      for (const Loop& loop : std::span(loops_).subspan(1)) {
        source += rest % loop.extent * loop.from;
        target += rest % loop.extent * loop.to;
        rest /= loop.extent;
      }
      for (; rows_left > 0 && position < end; --rows_left, column = 0) {
        const std::int64_t count = std::min(row.extent - column, end - position);
        copy_row(from + (source + column * row.from), row.from, to + (target + column * row.to),
                 row.to, count);
        source += rows.from;
        target += rows.to;
        position += count;
      }
    }
  });
}

void copy(Plan& plan, const View& from, const View& to) {
  if (to.count() == 0) return;
  const Copier copier(from, to);
  // oneDNN transposes in tiles, with code that it first has to generate.
  constexpr std::int64_t kWorthGenerating = 1 << 14;
  if (!copier.streams() && to.count() >= kWorthGenerating && to.rank() <= DNNL_MAX_NDIMS &&
      from.is_dense(from.order()) && to.is_dense(to.order())) {
    return add_reorder(plan, from, describe(from.shape, from.order()), to,
                       describe(to.shape, to.order()));
  }
  plan.add({from, to}, [=](const Memory& memory) {
    parallel_for(to.count(), 2, [&](std::int64_t begin, std::int64_t end) {
      copier.run(memory[from], memory[to], begin, end);
    });
  });
}

View arranged(Plan& plan, const View& view, const Axes& order) {
  if (view.is_dense(order)) return view;
  View result = plan.allocate(view.shape, order);
  copy(plan, view, result);
  return result;
}

View reshaped(Plan& plan, const View& view, const Dims& shape) {
  const std::optional<View> same = view.reshaped(shape);
  return same ? *same : reshaped(plan, arranged(plan, view), shape);
}

void convert(Plan& plan, const View& from, DType from_type, const View& to, DType to_type) {
  plan.add({from, to}, [=](const Memory& memory) {
    parallel_for(to.count(), 4, [&](std::int64_t begin, std::int64_t end) {
      const auto part = [&](void* data, DType dtype) {
        return Tensor(dtype, {end - begin},
                      static_cast<std::byte*>(data) + begin * bit_width(dtype) / 8);
      };
      convert_elements(part(memory[from], from_type), part(memory[to], to_type));
    });
  });
}

View zeros(Plan& plan, const Dims& shape) {
  View result = plan.allocate(shape);
  plan.add({result}, [=](const Memory& memory) { std::fill_n(memory[result], result.count(), 0); });
  return result;
}

}  // namespace offramp::onednn
