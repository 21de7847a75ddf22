#include "backends/tensorrt/plan_builder.h"

#include "backends/tensorrt/builder_process.h"
#include "device/machine.h"
#include "support/log.h"
#include "support/progress.h"

namespace offramp::tensorrt {
namespace {

constexpr std::string_view kTimings = "timing";

std::string describe(const Profile& profile) {
  std::string text;
  for (const auto& [name, low] : profile.min) {
    text += fmt::format("{} {} in {}..{}", text.empty() ? " for" : ",", name, low,
                        profile.max.at(name));
  }
  return text;
}

/// All but the layers that a kernel's time depends on.
std::string timing_key(const Settings& settings, const BuildRequest& request) {
  const Gpu* gpu = find_gpu(settings.device);
  return fmt::format("{} on {} {}", library_name(settings.driver->info()),
                     gpu != nullptr ? gpu->properties().name : "no GPU",
                     options_behind(request.settings));
}

BuildResult build_with_timings(BuildRequest request, const Settings& settings) {
  // TensorRT for RTX times nothing while it builds.
  if (settings.driver->info().is_rtx || !settings.store) return run_builder(request, settings);

  const std::string key = timing_key(settings, request);
  request.timing_cache = settings.store->get(kTimings, key).value_or(Bytes());
  BuildResult built = run_builder(request, settings);
  if (!built.lacked_memory && built.timing_cache.view() != request.timing_cache.view()) {
    settings.store->put(kTimings, key, built.timing_cache.view(), key);
  }
  return built;
}

bool has_given_range(const Graph& region) {
  const auto is_given = [&](const std::string& name) {
    return region.symbols().ranges().at(name).opt.has_value();
  };
  return std::ranges::any_of(region.free_symbols(), is_given);
}

bool builds_without_settings(BuildRequest request, const Settings& settings) {
  request.settings.clear();
  try {
    build_with_timings(std::move(request), settings);
    return true;
  } catch (const BuildError&) {
    return false;
  }
}

/// TensorRT 10 and 11 build on the GPU, so every build fails if they do not suit it or its driver.
/// No node is to blame then, and searching for one would start a builder for each.
void expect_working_builder(const Settings& settings) {
  const Driver::Info& driver = settings.driver->info();
  if (driver.is_rtx) return;
  const Network simplest = {
      .inputs = {{"x", 0, DType::Float32, {1}, {"1"}}},
      .layers = {{layers::Unary{layers::UnaryOperation::Abs}, "abs", "", {0}, {1}}},
      .outputs = {{"y", 1, DType::Float32, {1}, {"1"}}}};
  try {
    run_builder({simplest, {}, settings.capability, settings.device}, settings);
  } catch (const BuildError& error) {
    fail<Unavailable>("{} builds nothing here: {}", library_name(driver), error.what());
  }
}

}  // namespace

BuildResult run_builder(const BuildRequest& request, const Settings& settings) {
  if (settings.builds_in_process) return build_here(*settings.driver, request);
  return build_plan(settings.driver->info(), request, settings.build_limit);
}

ProfileShapes shapes_in(const Profile& profile, const Shape& shape) {
  ProfileShapes shapes = {evaluate(shape, profile.min), evaluate(shape, profile.opt),
                          evaluate(shape, profile.max)};
  // An extent may shrink as a symbol grows.
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::tie(shapes.min[axis], shapes.max[axis]) =
        std::minmax({shapes.min[axis], shapes.opt[axis], shapes.max[axis]});
  }
  return shapes;
}

ProfiledPlan build_widest(const Graph& region, const Conversion& conversion,
                          const std::vector<Profile>& candidates, const Settings& settings) {
  if (!conversion.network.refittable.empty() && find_gpu(settings.device) == nullptr) {
    fail<OptionError>("TensorRT needs a GPU to build a refittable engine: {}", why_no_gpu());
  }
  const std::string task =
      fmt::format("building an engine of {}", counted(region.nodes().size(), "node"));
  bool lacked_memory = false;
  for (const Profile& profile : candidates) {
    BuildRequest request = {.network = conversion.network,
                            .capability = settings.capability,
                            .device = settings.device,
                            .settings = settings.builder,
                            .plugins = settings.plugins};
    for (const Shape& shape : conversion.input_shapes) {
      if (!profile.opt.empty()) request.profile.push_back(shapes_in(profile, shape));
    }
    log(LogLevel::Info, "{}{}", task, describe(profile));
    const Progress progress(task);
    const bool is_last = &profile == &candidates.back();
    try {
      const BuildResult built = build_with_timings(request, settings);
      return {profile, built.plan, lacked_memory || built.lacked_memory};
    } catch (const OutOfMemory& error) {
      if (is_last) throw;
      lacked_memory = true;
      log(LogLevel::Info, "a narrower range is next: {}", error.what());
    } catch (const BuildError& error) {
      // Only a range that we guessed may give way to a setting.
      if ((is_last || has_given_range(region)) && !request.settings.empty() &&
          builds_without_settings(request, settings)) {
        fail<OptionError>("TensorRT builds this model{} only without {}: {}", describe(profile),
                          options_behind(request.settings), error.what());
      }
      // A narrower engine would leave calls within the user's range to build more.
      if (is_last || has_stated_ranges(region)) {
        expect_working_builder(settings);
        throw;
      }
      log(LogLevel::Info, "that failed, so a narrower range is next: {}", error.what());
    }
  }
  fail<BuildError>("no sizes were found to build for");
}

}  // namespace offramp::tensorrt
