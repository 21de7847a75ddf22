#include "backends/tensorrt/engine_set.h"

#include "backends/tensorrt/builder_process.h"
#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/fences.h"
#include "backends/tensorrt/invocation.h"
#include "backends/tensorrt/runner.h"
#include "backends/tensorrt/strict_fp32.h"
#include "support/json.h"
#include "support/log.h"

namespace offramp::tensorrt {
namespace {

std::string describe(const Profile& profile) {
  std::string text;
  for (const auto& [name, low] : profile.min) {
    text += fmt::format("{} {} in {}..{}", text.empty() ? " for" : ",", name, low,
                        profile.max.at(name));
  }
  return text;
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

}  // namespace

EngineSet::EngineSet(std::shared_ptr<const Graph> region, Settings settings)
    : region_(std::move(region)),
      settings_(std::move(settings)),
      conversion_(converters().convert(*region_)) {
  invariant(settings_.driver != nullptr, "a back end that builds has a driver");
}

EngineSet::Entry EngineSet::build(const std::vector<Profile>& candidates) const {
  for (const Profile& profile : candidates) {
    BuildRequest request = {conversion_.network, {}, settings_.capability};
    for (const Shape& shape : conversion_.input_shapes) {
      if (!profile.opt.empty()) request.profile.push_back(shapes_in(profile, shape));
    }
    log(LogLevel::Info, "building an engine of {}{}", counted(region_->nodes().size(), "node"),
        describe(profile));
    try {
      return {profile, build_plan(settings_.driver->info(), request, settings_.build_limit)};
    } catch (const BuildError& error) {
      if (&profile == &candidates.back()) throw;
      log(LogLevel::Info, "that failed, so a narrower range is next: {}", error.what());
    }
  }
  fail<BuildError>("no sizes were found to build for");
}

void EngineSet::build_first() {
  // With no valid sizes to guess, the first call shows some.
  const std::vector<Profile> candidates = first_profiles(*region_);
  if (!candidates.empty()) entries_.push_back(build(candidates));
}

std::vector<EngineSet::Entry> EngineSet::entries() const {
  const std::scoped_lock lock(mutex_);
  return entries_;
}

bool EngineSet::serves(const Profile& profile, const Bindings& sizes) const {
  const auto is_allowed = [&](const Shape& shape) {
    const ProfileShapes allowed = shapes_in(profile, shape);
    const Dims given = evaluate(shape, sizes);
    return std::ranges::equal(allowed.min, given, std::less_equal()) &&
           std::ranges::equal(given, allowed.max, std::less_equal());
  };
  return profile.covers(sizes) && std::ranges::all_of(conversion_.input_shapes, is_allowed);
}

std::optional<std::size_t> EngineSet::find_entry(const Bindings& sizes) const {
  const std::scoped_lock lock(mutex_);
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    if (serves(entries_[index].profile, sizes)) return index;
  }
  return std::nullopt;
}

std::unique_ptr<Execution> EngineSet::create_execution(Engine& engine) const {
  const StrictFp32 strict(settings_.driver->info());
  return engine.create_execution();
}

std::shared_ptr<Engine> EngineSet::load(const Entry& entry) const {
  BindingNames names;
  for (const Binding& input : conversion_.network.inputs) names.inputs.push_back(input.name);
  for (const Binding& output : conversion_.network.outputs) names.outputs.push_back(output.name);
  if (std::ranges::count(conversion_.network.weights, DType::Float32, &Tensor::dtype) > 0 ||
      std::ranges::count(conversion_.network.inputs, DType::Float32, &Binding::dtype) > 0) {
    StrictFp32::warn_if_too_late();
  }
  const StrictFp32 strict(settings_.driver->info());
  return settings_.driver->load(entry.plan, entry.kernel_cache, names, may_specialize(*region_));
}

EngineSet::Lease EngineSet::lease_from(std::size_t index) {
  const Entry entry = entries().at(index);
  if (entry.engine) return {entry.profile, create_execution(*entry.engine)};

  const std::shared_ptr<Engine> engine = load(entry);
  try {
    // In an execution of its own, so that none is left with the trial's freed addresses.
    try_out(*create_execution(*engine), conversion_, *region_, entry.profile.opt, *find_gpu());
  } catch (const Error& error) {
    // An engine that loaded shows that TensorRT works here, so the fault is this region's.
    throw BuildError(error.what());
  }
  Lease lease = {entry.profile, create_execution(*engine)};
  // Two threads may load at once. The loser's engine lives as long as its execution.
  const std::scoped_lock lock(mutex_);
  if (!entries_[index].engine) entries_[index].engine = engine;
  return lease;
}

EngineSet::Lease EngineSet::lease(const Bindings& sizes) {
  {
    const std::scoped_lock lock(mutex_);
    if (spare_.execution && serves(spare_.profile, sizes)) return std::move(spare_);
  }
  std::optional<std::size_t> index = find_entry(sizes);
  if (!index) {
    const std::scoped_lock building(building_);
    index = find_entry(sizes);
    if (!index) {
      Entry entry = build(profiles_around(*region_, sizes));
      const std::scoped_lock lock(mutex_);
      index = entries_.size();
      entries_.push_back(std::move(entry));
    }
  }
  return lease_from(*index);
}

void EngineSet::activate() {
  if (entries_.empty() || spare_.execution) return;
  Gpu* gpu = find_gpu();
  if (gpu == nullptr) throw Unavailable(why_no_gpu());
  const auto current = gpu->make_current();
  try {
    spare_ = lease_from(0);
  } catch (const BuildError&) {
    throw;
  } catch (const Error& error) {
    throw Unavailable(error.what());
  }
}

std::unique_ptr<Runner> EngineSet::create_runner() { return std::make_unique<EngineRunner>(*this); }

std::size_t EngineSet::engine_bytes() const {
  std::size_t bytes = 0;
  for (const Entry& entry : entries()) bytes += entry.plan.size();
  return bytes;
}

std::string EngineSet::fingerprint() const {
  return fmt::format("{:016x}", hash_bytes(to_json({conversion_.network, {}, 0})));
}

// The first blob describes the rest, which are a plan and a kernel cache for each profile.
std::vector<Bytes> EngineSet::save() const {
  Json header = {{"library", library_name(settings_.driver->info())},
                 {"capability", settings_.capability},
                 {"tf32", false},
                 {"layers", fingerprint()},
                 {"profiles", Json::array()}};
  std::vector<Bytes> blobs(1);
  for (const Entry& entry : entries()) {
    // A kernel cache records which GPU is current.
    const auto current = entry.engine ? find_gpu()->make_current() : nullptr;
    header["profiles"].push_back(entry.profile);
    blobs.push_back(entry.plan);
    blobs.push_back(entry.engine ? entry.engine->kernel_cache() : entry.kernel_cache);
  }
  blobs[0] = Bytes(dump(header));
  return blobs;
}

Support EngineSet::restore(std::span<const Bytes> saved) {
  try {
    require(!saved.empty(), "the saved engine is missing");
    const Json header = Json::parse(saved[0].view());
    const std::string library = header.at("library");
    const std::string ours = library_name(settings_.driver->info());
    if (library != ours) return declined("it was built by {}, and this is {}", library, ours);
    if (const int capability = header.at("capability"); capability != settings_.capability) {
      return declined("it was built for sm{}, and this is sm{}", capability, settings_.capability);
    }
    if (header.at("layers") != fingerprint()) return declined("another Offramp converted it");
    const auto profiles = header.at("profiles").get<std::vector<Profile>>();
    require(saved.size() == 1 + 2 * profiles.size(), "the saved engine is incomplete");
    for (std::size_t index = 0; index < profiles.size(); ++index) {
      entries_.push_back({profiles[index], saved[1 + 2 * index], saved[2 + 2 * index]});
    }
    return accepted();
  } catch (const Json::exception& error) {
    return declined("its description cannot be read: {}", error.what());
  }
}

}  // namespace offramp::tensorrt
