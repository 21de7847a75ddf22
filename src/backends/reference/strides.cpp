#include "backends/reference/strides.h"

#include <algorithm>

#include "support/error.h"
#include "support/parallel.h"

namespace offramp::reference {
namespace {

struct Loop {
  std::int64_t extent = 1;
  std::array<std::int64_t, Run::kMaxOperands> step = {};
};

/// The loops over `shape`, innermost first, with neighbours merged where all operands allow it.
std::vector<Loop> merged_loops(const Dims& shape, const std::vector<Dims>& strides) {
  std::vector<Loop> loops;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    Loop loop = {.extent = shape[axis]};
    bool continues = !loops.empty();
    for (std::size_t operand = 0; operand < strides.size(); ++operand) {
      const std::int64_t step = loop.step.at(operand) = strides[operand][axis];
      continues = continues && step == loops.back().step[operand] * loops.back().extent;
    }
    if (continues) {
      loops.back().extent *= loop.extent;
    } else {
      loops.push_back(loop);
    }
  }
  if (loops.empty()) loops.emplace_back();
  return loops;
}

}  // namespace

Dims strides_of(const Dims& shape) {
  Dims strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = shape[axis] == 1 ? 0 : stride;
    stride *= shape[axis];
  }
  return strides;
}

void for_each_run(const Dims& shape, const std::vector<Dims>& strides,
                  const std::function<void(const Run&)>& body) {
  const std::vector<Loop> loops = merged_loops(shape, strides);
  parallel_for(element_count(shape), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t position = begin; position < end;) {
      const std::int64_t left_in_row = loops[0].extent - position % loops[0].extent;
      Run run = {position, std::min(left_in_row, end - position), {}, loops[0].step};
      std::int64_t rest = position;
      for (const Loop& loop : loops) {
        for (std::size_t operand = 0; operand < Run::kMaxOperands; ++operand) {
          run.offset[operand] += rest % loop.extent * loop.step[operand];
        }
        rest /= loop.extent;
      }
      body(run);
      position += run.count;
    }
  });
}

Dims offsets_of(const Dims& shape, const Dims& strides) {
  Dims offsets(element_count(shape));
  for_each_run(shape, {strides}, [&](const Run& run) {
    for (std::int64_t i = 0; i < run.count; ++i) offsets[run.position + i] = run.at(0, i);
  });
  return offsets;
}

Groups::Groups(const Dims& shape, const Axes& axes, const Dims& strides) {
  Dims outer = shape;
  Dims inner(shape.size(), 1);
  for (const std::int64_t axis : axes) std::swap(outer[axis], inner[axis]);
  starts = offsets_of(outer, strides);
  if (!starts.empty()) members = offsets_of(inner, strides);
}

void Groups::for_each(const std::function<void(std::int64_t)>& body) const {
  parallel_for(std::ssize(starts), std::ssize(members), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t group = begin; group < end; ++group) body(group);
  });
}

void copy_strided(const Tensor& from, std::int64_t offset, const Dims& strides, const Tensor& to) {
  with_element_width(from, [&]<class T>() {
    for_each_run(to.shape(), {strides}, [&](const Run& run) {
      const T* source = from.data<T>() + offset + run.offset[0];
      T* target = to.data<T>() + run.position;
      const std::int64_t step = run.step[0];
      if (step == 1) {
        std::copy_n(source, run.count, target);
      } else {
        for (std::int64_t i = 0, n = run.count; i < n; ++i) target[i] = source[i * step];
      }
    });
  });
}

}  // namespace offramp::reference
