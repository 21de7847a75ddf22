#include "backends/cuda/run/sized_variant.h"

#include <algorithm>

#include "backends/cuda/routines/routines.h"
#include "backends/cuda/run/evaluate.h"
#include "backends/cuda/run/loaded_schedule.h"
#include "support/log.h"

namespace offramp::cuda {
namespace {

TileLayout layout_of(const Tiles& tiles, const Bindings& sizes) {
  TileLayout layout = {.box = tiles.box,
                       .windows = {tiles.first_windows, tiles.last_windows, tiles.window_steps}};
  evaluate_into(tiles.extents, layout.extents, sizes);
  evaluate_into(tiles.strides, layout.strides, sizes);
  return layout;
}

Grid grid_of(const Launch& launch, const Bindings& sizes, int multiprocessors) {
  std::int64_t clusters = launch.clusters.evaluate(sizes);
  const std::int64_t room = std::int64_t{multiprocessors} * launch.residents / launch.cluster;
  if (room > 0 && clusters > room) {
    // Keeping to the period is worth a few idle multiprocessors.
    const std::int64_t even = room - room % launch.period;
    const bool is_free =
        even > 0 && divided_up(clusters, even) * 16 <= divided_up(clusters, room) * 17;
    clusters = is_free ? even : room;
  }
  const std::int64_t blocks = clusters * launch.cluster;
  require(blocks <= kMaxExtent, "a kernel cannot have {} blocks", blocks);
  return {{static_cast<unsigned>(blocks), 1, 1}, launch.threads, launch.cluster};
}

}  // namespace

std::optional<SizedVariant> SizedVariant::of(const Variant& variant, const Bindings& sizes,
                                             const LoadedSchedule& loaded) {
  Gpu& gpu = loaded.gpu();
  SizedVariant sized;
  sized.variant_ = &variant;
  for (const Command& command : variant.commands) {
    if (const auto* launch = std::get_if<Launch>(&command)) {
      SizedLaunch own = {launch,
                         launch->kernel->load(gpu),
                         grid_of(*launch, sizes, gpu.properties().multiprocessors),
                         {},
                         evaluate(launch->sizes, sizes)};
      own.workspace = launch->workspace.value_or(0).evaluate(sizes);
      for (const Tiles& tiles : launch->tiles) own.tiles.push_back(layout_of(tiles, sizes));
      sized.commands_.emplace_back(std::move(own));
    } else if (const auto* call = std::get_if<LibraryCall>(&command)) {
      SizedLibraryCall own = {call, loaded.repertoire().find(*call, sizes), {}};
      if (own.algorithm == nullptr) return std::nullopt;
      for (const Pointer& pointer : call->operands)
        own.offsets.push_back(pointer.offset.evaluate(sizes));
      sized.commands_.emplace_back(std::move(own));
    } else {
      sized.commands_.emplace_back(&std::get<RoutineCall>(command));
    }
  }
  return sized;
}

SizedVariant SizedVariant::best_of(const Task& task, const Bindings& sizes,
                                   const LoadedSchedule& loaded) {
  if (task.writes_nothing(sizes)) return {};
  for (const auto& [time, variant] : task.ranking(sizes)) {
    std::optional<SizedVariant> sized = of(*variant, sizes, loaded);
    if (!sized) continue;
    log(LogLevel::Debug, "{} at {} runs as {}", task.label, sizes, variant->name);
    return *std::move(sized);
  }
  fail("no kernel can run {} at {}", task.label, sizes);
}

bool SizedVariant::can_be_patched() const {
  return std::ranges::all_of(commands_, [](const auto& command) {
    const auto* routine = std::get_if<const RoutineCall*>(&command);
    return routine != nullptr ? (*routine)->bodies.empty()
                              : std::holds_alternative<SizedLaunch>(command);
  });
}

void SizedVariant::prepare_thread() const {
  for (const auto& command : commands_) {
    if (const auto* call = std::get_if<SizedLibraryCall>(&command))
      call->algorithm->prepare_thread();
  }
}

void SizedVariant::enqueue(Site& site) {
  for (auto& command : commands_) std::visit([&](auto& sized) { enqueue(sized, site); }, command);
}

void SizedVariant::enqueue(SizedLaunch& sized, Site& site) {
  Arguments& arguments = site.arguments;
  arguments.clear();
  for (std::size_t index = 0; index < sized.tiles.size(); ++index) {
    sized.tiles[index].address = site.address(sized.launch->tiles[index].operand);
    arguments.add(site.launcher.map_tiles(sized.tiles[index]));
  }
  if (sized.launch->workspace) {
    arguments.add(site.workspace(sized.workspace, 0));
    arguments.add(site.counters);
  }
  for (const Operand operand : sized.launch->tensors) arguments.add(site.address(operand));
  for (const std::int64_t size : sized.sizes) arguments.add(size);
  site.launch(sized.kernel, sized.grid, arguments);
}

void SizedVariant::enqueue(const SizedLibraryCall& sized, Site& site) {
  const LibraryCall& call = *sized.call;
  Algorithm::Addresses at = {.bias = call.bias ? site.address(*call.bias) : nullptr,
                             .residual = call.residual ? site.address(*call.residual) : nullptr,
                             .result = site.address(call.result),
                             .workspace = site.workspace(sized.algorithm->workspace_bytes(), 0)};
  if (site.is_dry) return;
  for (std::size_t index = 0; index < call.operands.size(); ++index) {
    at.operands.at(index) =
        static_cast<std::byte*>(site.address(call.operands[index].operand)) + sized.offsets[index];
  }
  sized.algorithm->run(at, site.stream);
}

void SizedVariant::enqueue(const RoutineCall* call, Site& site) { call->routine->run(*call, site); }

}  // namespace offramp::cuda
