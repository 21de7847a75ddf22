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

template <class From, class To>
void cast_row(const std::byte* from, std::byte* to, std::int64_t count) {
  vectorized([&] {
    const auto* x = reinterpret_cast<const From*>(from);
    auto* y = reinterpret_cast<To*>(to);
    const std::int64_t end = count;
#pragma omp simd
    for (std::int64_t i = 0; i < end; ++i)
      y[i] = static_cast<To>(x[i]);  // NOLINT(*-signed-char-misuse)
  });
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
  if (to.dtype != DType::Float32 ||
      (!copier.streams() && to.count() >= kWorthGenerating && to.rank() <= DNNL_MAX_NDIMS &&
       from.is_dense() && to.is_dense())) {
    return add_reorder(plan, from, describe(from.shape, from.order(), from.dtype), to,
                       describe(to.shape, to.order(), to.dtype));
  }
  plan.add({from, to}, [=](const Memory& memory) {
    parallel_for(to.count(), 2, [&](std::int64_t begin, std::int64_t end) {
      copier.run(memory[from], memory[to], begin, end);
    });
  });
}

View arranged(Plan& plan, const View& view, const Axes& order) {
  if (view.is_dense(order)) return view;
  View result = plan.allocate(view.shape, order, view.dtype);
  copy(plan, view, result);
  return result;
}

View reshaped(Plan& plan, const View& view, const Dims& shape) {
  const std::optional<View> same = view.reshaped(shape);
  return same ? *same : reshaped(plan, arranged(plan, view), shape);
}

void convert(std::byte* from, DType from_type, std::byte* to, DType to_type, std::int64_t count) {
  using enum DType;
  if (from_type == to_type) return void(std::copy_n(from, count * bit_width(to_type) / 8, to));
  if (to_type == Float32) {
    if (from_type == Int8) return cast_row<std::int8_t, float>(from, to, count);
    if (from_type == UInt8) return cast_row<std::uint8_t, float>(from, to, count);
    if (from_type == Int32) return cast_row<std::int32_t, float>(from, to, count);
  } else if (from_type == Float32) {
    if (to_type == Int8) return cast_row<float, std::int8_t>(from, to, count);
    if (to_type == UInt8) return cast_row<float, std::uint8_t>(from, to, count);
    if (to_type == Int32) return cast_row<float, std::int32_t>(from, to, count);
  }
  convert_elements(Tensor(from_type, {count}, from), Tensor(to_type, {count}, to));
}

void convert(Plan& plan, const View& from, const View& to) {
  plan.add({from, to}, [=](const Memory& memory) {
    parallel_for(to.count(), 4, [&](std::int64_t begin, std::int64_t end) {
      const auto part = [&](const View& view) {
        return memory.bytes(view) + begin * bit_width(view.dtype) / 8;
      };
      convert(part(from), from.dtype, part(to), to.dtype, end - begin);
    });
  });
}

View converted(Plan& plan, const View& view, DType dtype) {
  if (view.dtype == dtype) return view;
  View result = plan.allocate(view.shape, view.order(), dtype);
  convert(plan, view, result);
  return result;
}

View zeros(Plan& plan, const Dims& shape) {
  View result = plan.allocate(shape);
  plan.add({result}, [=](const Memory& memory) { std::fill_n(memory[result], result.count(), 0); });
  return result;
}

}  // namespace offramp::onednn
