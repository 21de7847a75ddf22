#include "backends/cuda/run/schedule.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/routines/routines.h"

namespace offramp::cuda {
namespace {

/// Which two of `points` lie around `x`, and how near it is to the second on a scale of ratios.
struct Between {
  std::size_t below = 0;
  std::size_t above = 0;
  double share = 0;

  Between(const std::vector<double>& points, double x) {
    const std::size_t next = std::ranges::lower_bound(points, x) - points.begin();
    above = std::min(next, points.size() - 1);
    below = next > 0 ? next - 1 : 0;
    if (below < above)
      share = std::log(x / points[below]) / std::log(points[above] / points[below]);
  }
};

}  // namespace

double Cost::at(const Bindings& sizes) const {
  double sum = 0;
  for (const Term& term : terms) {
    double part = term.microseconds;
    for (const Size& factor : term.count) part *= static_cast<double>(factor.evaluate(sizes));
    sum += part;
  }
  return sum;
}

bool Variant::meets_conditions(const Bindings& sizes) const {
  return std::ranges::all_of(conditions,
                             [&](const Size& condition) { return condition.evaluate(sizes) >= 0; });
}

bool Variant::applies(const Bindings& sizes) const {
  const auto is_this = [&](const Bindings& some) { return std::ranges::includes(sizes, some); };
  return (!serves_only_prepared || std::ranges::any_of(prepared, is_this)) &&
         meets_conditions(sizes);
}

const LibraryCall* Variant::library_call() const {
  for (const Command& command : commands) {
    if (const auto* call = std::get_if<LibraryCall>(&command)) return call;
  }
  return nullptr;
}

Kernels Variant::kernels() const {
  Kernels kernels;
  for (const Command& command : commands) {
    if (const auto* launch = std::get_if<Launch>(&command)) kernels.push_back(launch->kernel);
    if (const auto* call = std::get_if<RoutineCall>(&command)) {
      std::ranges::copy(call->routine->kernels(), std::back_inserter(kernels));
    }
  }
  return kernels;
}

std::vector<std::pair<double, const Variant*>> Task::ranking(const Bindings& sizes) const {
  std::optional<Between> timings;
  if (!timed_work.empty()) timings.emplace(timed_work, work.at(sizes));
  std::vector<std::pair<double, const Variant*>> ranked;
  ranked.reserve(variants.size());
  for (const Variant& variant : variants) {
    if (!variant.applies(sizes)) continue;
    const double correction =
        timings ? std::lerp(variant.corrections.at(timings->below),
                            variant.corrections.at(timings->above), timings->share)
                : 1;
    ranked.emplace_back(variant.cost.at(sizes) * correction, &variant);
  }
  std::ranges::sort(ranked);
  return ranked;
}

bool Task::writes_nothing(const Bindings& sizes) const {
  const auto is_zero = [&](const Size& extent) { return extent.evaluate(sizes) == 0; };
  const auto is_empty = [&](const Type& type) { return std::ranges::any_of(type.shape, is_zero); };
  return !waits && std::ranges::all_of(std::span(operands).subspan(reads, results), is_empty);
}

std::vector<bool> Task::used_operands() const {
  std::vector<bool> used(operands.size());
  const auto use = [&](std::optional<Operand> operand) {
    if (operand) used.at(*operand) = true;
  };
  for (const Variant& variant : variants) {
    for (const Command& command : variant.commands) {
      if (const auto* launch = std::get_if<Launch>(&command)) {
        std::ranges::for_each(launch->tiles, use, &Tiles::operand);
        std::ranges::for_each(launch->tensors, use);
      } else if (const auto* call = std::get_if<LibraryCall>(&command)) {
        std::ranges::for_each(call->operands, use, &Pointer::operand);
        for (const auto& operand : {std::optional(call->result), call->bias, call->residual})
          use(operand);
      } else {
        std::ranges::for_each(std::get<RoutineCall>(command).operands, use);
      }
    }
  }
  return used;
}

bool Schedule::waits() const { return std::ranges::any_of(tasks, &Task::waits); }

std::vector<Schedule*> Schedule::bodies() const {
  std::vector<Schedule*> all;
  for (const Task& task : tasks) {
    for (const Variant& variant : task.variants) {
      for (const Command& command : variant.commands) {
        const auto* call = std::get_if<RoutineCall>(&command);
        if (call == nullptr) continue;
        for (const auto& body : call->bodies) all.push_back(body.get());
      }
    }
  }
  return all;
}

Kernels Schedule::kernels() const {
  Kernels all;
  for (const Task& task : tasks) {
    for (const Variant& variant : task.variants) {
      std::ranges::move(variant.kernels(), std::back_inserter(all));
    }
  }
  for (const Schedule* body : bodies()) std::ranges::move(body->kernels(), std::back_inserter(all));
  return all;
}

}  // namespace offramp::cuda
