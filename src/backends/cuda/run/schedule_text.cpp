#include "backends/cuda/run/schedule_text.h"

#include "backends/cuda/routines/routines.h"

namespace offramp::cuda {
namespace {

std::string describe(const Launch& launch) {
  return fmt::format("{} on {}{} x {} x {} threads, with the operands {}", launch.kernel->name(),
                     launch.residents > 0 ? "up to " : "", launch.clusters, launch.cluster,
                     launch.threads, launch.tensors);
}

std::string describe(const LibraryCall& call) {
  return fmt::format("a library's algorithm {}, into the operand {}", call.rank, call.result);
}

std::string describe(const RoutineCall& call) {
  std::string text = to_text(call.routine->node().op);
  for (const auto& body : call.bodies) text += fmt::format(" {{\n{}}}", to_text(*body));
  return text;
}

std::string describe(const Variant& variant) {
  std::string text = "  " + variant.name;
  if (variant.serves_only_prepared) text += fmt::format(", at {}", variant.prepared);
  if (!variant.landmarks.empty())
    text += fmt::format(", with the kernels for {} sizes", variant.landmarks.size());
  for (const Size& condition : variant.conditions) {
    if (!condition.is_constant()) text += fmt::format(", if {} >= 0", condition);
  }
  for (const Command& command : variant.commands) {
    text += "\n    " + std::visit([](const auto& held) { return describe(held); }, command);
  }
  return text + '\n';
}

std::string describe(const Step& step) {
  std::vector<std::string> places;
  for (const auto& [memory, index] : step.operands)
    places.push_back(fmt::format("{} {}", memory, index));
  return fmt::format("task {}({})  # {}\n", step.task, fmt::join(places, ", "),
                     fmt::join(step.nodes, ", "));
}

}  // namespace

std::string to_text(const Schedule& schedule) {
  std::string text;
  for (std::size_t number = 0; const Task& task : schedule.tasks) {
    text += fmt::format("task {}: {} on {}\n", number++, task.label, task.operands);
    for (const Variant& variant : task.variants) text += describe(variant);
  }
  for (const Step& step : schedule.setup) text += "once " + describe(step);
  for (const Step& step : schedule.steps) text += "run " + describe(step);
  return text;
}

}  // namespace offramp::cuda
