#include "backends/onednn/copy.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/vectors.h"
#include "ops/activation.h"
#include "ops/normalization.h"
#include "support/parallel.h"

// Operators that turn each row into a row, where a row is all the elements along some axes.

namespace offramp::onednn {
namespace {

/// `kernel(memory, x, y, length)` computes one row. It may read `parameters`, and `y` may be `x`.
template <class Kernel>
void add_rows(const Node& node, Planner& planner, const Axes& axes, std::vector<View> parameters,
              Kernel kernel) {
  Plan& plan = planner.plan();
  const View given = planner.view(node.input(0));
  Axes order = given.order();
  std::erase_if(order, [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  order.insert(order.end(), axes.begin(), axes.end());
  std::sort(order.end() - std::ssize(axes), order.end());
  const View x = arranged(plan, given, order);
  const View y = plan.allocate(x.shape, order);
  if (std::ranges::count(parameters, x.buffer, &View::buffer) == 0) plan.allow_overwriting(x, y);
  const std::int64_t length = element_count(permuted(x.shape, axes));
  parameters.insert(parameters.end(), {x, y});
  plan.add(parameters, [=](const Memory& memory) {
    parallel_for(y.count() / length, 4 * length, [&](std::int64_t begin, std::int64_t end) {
      vectorized([&] {
        for (std::int64_t row = begin; row < end; ++row) {
          kernel(memory, memory[x] + row * length, memory[y] + row * length, length);
        }
      });
    });
  });
  planner.define_rounded(node.output(), y);
}

void add(const ops::Softmax& op, const Node& node, Planner& planner) {
  add_rows(node, planner, {op.axis}, {},
           [](const Memory& /*memory*/, const float* x, float* y, std::int64_t length) {
             softmax(x, y, length);
           });
}

template <class Norm>
Support check_norm(const Norm& op, const Node& node) {
  for (const Value* parameter : std::span(node.inputs).subspan(1)) {
    if (product(parameter->shape()) != product(permuted(parameter->shape(), op.axes))) {
      return declined("the scale or the bias differs from row to row");
    }
  }
  return check_float(node.output()->dtype());
}

/// A scale or a bias, with an element for each of a row's.
View parameter_row(const Node& node, std::size_t index, const Axes& axes, Planner& planner) {
  const Dims whole = planner.shape(node.output());
  Dims row(whole.size(), 1);
  for (const std::int64_t axis : axes) row[axis] = whole[axis];
  return arranged(planner.plan(), planner.view(node.input(index)).stretched(row));
}

double mean_of(const float* x, std::int64_t length) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::int64_t i = 0; i < length; ++i) sum += x[i];
  return sum / static_cast<double>(length);
}

double inverse_deviation(const float* x, std::int64_t length, double centre, double epsilon) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::int64_t i = 0; i < length; ++i) sum += (x[i] - centre) * (x[i] - centre);
  return 1 / std::sqrt(sum / static_cast<double>(length) + epsilon);
}

void add(const ops::LayerNorm& op, const Node& node, Planner& planner) {
  const View scales = parameter_row(node, 1, op.axes, planner);
  const View biases = parameter_row(node, 2, op.axes, planner);
  add_rows(node, planner, op.axes, {scales, biases},
           [=, &op](const Memory& memory, const float* x, float* y, std::int64_t length) {
             const float* scale = memory[scales];
             const float* bias = memory[biases];
             const double mean = mean_of(x, length);
             const double factor = inverse_deviation(x, length, mean, op.epsilon);
#pragma omp simd
             for (std::int64_t i = 0; i < length; ++i) {
               y[i] = static_cast<float>((x[i] - mean) * factor) * scale[i] + bias[i];
             }
           });
}

void add(const ops::RmsNorm& op, const Node& node, Planner& planner) {
  const View scales = parameter_row(node, 1, op.axes, planner);
  add_rows(node, planner, op.axes, {scales},
           [=, &op](const Memory& memory, const float* x, float* y, std::int64_t length) {
             const float* scale = memory[scales];
             const auto factor = static_cast<float>(inverse_deviation(x, length, 0, op.epsilon));
#pragma omp simd
             for (std::int64_t i = 0; i < length; ++i) y[i] = x[i] * factor * scale[i];
           });
}

}  // namespace

void define_rows(Operators& table) {
  table.define<ops::Softmax>(gives_floats, add);
  table.define<ops::LayerNorm>(check_norm, add);
  table.define<ops::RmsNorm>(check_norm, add);
}

}  // namespace offramp::onednn
