#include "backends/tensorrt/engine_set.h"

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/invocation.h"
#include "backends/tensorrt/messages.h"
#include "backends/tensorrt/plan_builder.h"
#include "backends/tensorrt/plan_origin.h"
#include "backends/tensorrt/runner.h"
#include "backends/tensorrt/strict_fp32.h"
#include "backends/tensorrt/tf32_probe.h"
#include "support/digest.h"
#include "support/nesting.h"
#include "tensor/elements.h"

namespace offramp::tensorrt {
namespace {

constexpr std::string_view kKernels = "kernels";

// It rises whenever the drivers come to build the same layers into an engine with other results.
constexpr int kRevision = 2;

const Driver& driver_in(const Settings& settings) {
  invariant(settings.driver != nullptr, "a back end that builds has a driver");
  return *settings.driver;
}

}  // namespace

EngineSet::EngineSet(std::shared_ptr<const Graph> region, Settings settings, CompileContext context)
    : region_(std::move(region)),
      settings_(std::move(settings)),
      context_(std::move(context)),
      conversion_(converters().convert(*region_, settings_.is_refittable)),
      specialization_(*region_, driver_in(settings_).info()) {}

EngineSet::Entry EngineSet::build(const std::vector<Profile>& candidates) const {
  auto [profile, plan, lacked_memory] = build_widest(*region_, conversion_, candidates, settings_);
  return {.profile = std::move(profile), .plan = std::move(plan), .lacked_memory = lacked_memory};
}

void EngineSet::build_first() {
  // With no valid sizes to guess, the first call shows some.
  for (const std::vector<Profile>& candidates : first_builds(*region_, context_.profiles)) {
    entries_.push_back(build(candidates));
  }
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

std::size_t EngineSet::engine_for(const Bindings& sizes) {
  if (const auto index = find_entry(sizes)) return *index;
  require(context_.may_build(),
          "no_rebuild forbids building an engine for {}, which no saved one serves\n"
          "  hint: compile with shapes that cover it",
          sizes);
  const std::scoped_lock building(building_);
  if (const auto index = find_entry(sizes)) return *index;
  Entry entry = build(profiles_around(*region_, sizes));
  const std::scoped_lock lock(mutex_);
  entries_.push_back(std::move(entry));
  return entries_.size() - 1;
}

EngineSet::Choice EngineSet::choose(const Bindings& sizes) {
  const std::size_t index = engine_for(sizes);
  const std::scoped_lock lock(mutex_);
  return {index, specialization_.kernels_at(entries_[index].profile, sizes)};
}

std::unique_ptr<Execution> EngineSet::create_execution(Engine& engine, Kernels kernels) const {
  const StrictFp32 strict(settings_.driver->info());
  std::unique_ptr<Execution> execution = engine.create_execution(kernels);
  strict.note_context();
  return execution;
}

NamedTensors EngineSet::stripped_weights() const {
  const Network& network = conversion_.network;
  NamedTensors weights;
  for (const auto id : network.refittable) {
    weights.emplace_back(name_of_weights(id), network.weights[id]);
  }
  return weights;
}

Bytes EngineSet::whole_plan() const {
  const std::vector<Entry> built = entries();
  require(!built.empty(), "no engine is built yet\n  hint: compile with shapes");
  if (stripped_weights().empty()) return built[0].plan;
  Settings settings = settings_;
  settings.is_refittable = false;
  return EngineSet(region_, settings, context_).build({built[0].profile}).plan;
}

std::shared_ptr<Engine> EngineSet::load(const Entry& entry) const {
  BindingNames names;
  for (const Binding& input : conversion_.network.inputs) names.inputs.push_back(input.name);
  for (const Binding& output : conversion_.network.outputs) names.outputs.push_back(output.name);
  if (conversion_.multiplies_float32 && !settings_.allows_tf32) expect_no_tf32(settings_);
  const StrictFp32 strict(settings_.driver->info());
  return settings_.driver->load(
      {entry.plan, entry.kernel_cache, names, settings_.runtime, stripped_weights()});
}

void EngineSet::try_out_engine(Engine& engine, const Profile& profile) const {
  try {
    // In executions of their own, so that none is left with the trial's freed addresses.
    Gpu& gpu = *find_gpu(settings_.device);
    const Kernels usual = specialization_.kernels_at(profile, profile.opt);
    const std::unique_ptr<Execution> execution = create_execution(engine, usual);
    for (const Bindings& sizes : specialization_.sizes_to_prepare(profile)) {
      try_out(*execution, conversion_, *region_, sizes, gpu);
    }
    if (usual != Kernels::General && specialization_.needs_general(profile)) {
      try_out(*create_execution(engine, Kernels::General), conversion_, *region_, profile.opt, gpu);
    }
  } catch (const Error& error) {
    throw_if_out_of_memory(error, find_gpu(settings_.device));
    // An engine that loaded shows that TensorRT works here, so the fault is this region's.
    throw BuildError(error.what());
  }
}

std::string EngineSet::kernels_key(const Entry& entry) const {
  const Gpu::Properties& gpu = find_gpu(settings_.device)->properties();
  return fmt::format("{} on {}, CUDA {}{}: {}", library_name(settings_.driver->info()), gpu.name,
                     gpu.cuda_version, settings_.allows_tf32 ? ", with TF32" : "",
                     Digest().add(entry.plan.view()).text());
}

void EngineSet::keep_kernels(std::size_t index) const {
  if (!settings_.store || !settings_.driver->info().is_rtx) return;
  const Entry entry = entries().at(index);
  settings_.store->put(kKernels, kernels_key(entry), entry.engine->kernel_cache().view(),
                       fmt::format("an engine of {}", counted(region_->nodes().size(), "node")));
}

std::unique_ptr<Execution> EngineSet::take_execution(Choice choice) {
  const auto [index, kernels] = choice;
  require(settings_.only_for_export.empty(),
          "an engine built with {} needs a runtime of its own\n  hint: export its plan",
          settings_.only_for_export);
  {
    const std::scoped_lock lock(mutex_);
    if (auto spare = spares_.extract(choice)) return std::move(spare.mapped());
  }
  Entry entry = entries().at(index);
  if (entry.engine) return create_execution(*entry.engine, kernels);

  if (settings_.store && settings_.driver->info().is_rtx) {
    const Bytes kept = settings_.store->get(kKernels, kernels_key(entry)).value_or(Bytes());
    if (kept.size() > entry.kernel_cache.size()) entry.kernel_cache = kept;
  }
  const std::shared_ptr<Engine> engine = load(entry);
  // Kernels are kept only of an engine that has passed its trial.
  const bool is_new = entry.kernel_cache.size() == 0;
  if (is_new) try_out_engine(*engine, entry.profile);
  std::unique_ptr<Execution> execution = create_execution(*engine, kernels);
  {
    // Two threads may load at once. The loser's engine lives as long as its execution.
    const std::scoped_lock lock(mutex_);
    if (!entries_[index].engine) entries_[index].engine = engine;
    if (context_.is_rehearsal) entries_[index].plan = {};
  }
  if (is_new) keep_kernels(index);
  return execution;
}

void EngineSet::activate() {
  // Until a call shows some sizes, another library may make the process's first context.
  if (entries_.empty()) StrictFp32::note_other_user();
  if (entries_.empty() || !settings_.only_for_export.empty()) return;
  Gpu* gpu = find_gpu(settings_.device);
  if (gpu == nullptr) throw Unavailable(why_no_gpu());
  const auto current = gpu->make_current();
  // Those that calls have added since wait for such a call.
  const std::size_t count = std::clamp<std::size_t>(context_.profiles.size(), 1, entries_.size());
  try {
    for (std::size_t index = 0; index < count; ++index) {
      const Profile& profile = entries_[index].profile;
      std::set<Choice> wanted = {{index, specialization_.kernels_at(profile, profile.opt)}};
      if (specialization_.needs_general(profile)) wanted.emplace(index, Kernels::General);
      for (const Choice& choice : wanted) spares_[choice] = take_execution(choice);
    }
  } catch (const Error& error) {
    throw_if_out_of_memory(error, gpu);
    if (dynamic_cast<const BuildError*>(&error) != nullptr) throw;
    throw Unavailable(error.what());
  }
}

std::unique_ptr<Runner> EngineSet::create_runner() { return std::make_unique<EngineRunner>(*this); }

std::size_t EngineSet::engine_bytes() const {
  std::size_t bytes = 0;
  for (const Entry& entry : entries()) bytes += entry.plan.size();
  return bytes;
}

bool EngineSet::lacked_memory() const {
  return std::ranges::any_of(entries(), &Entry::lacked_memory);
}

std::string EngineSet::fingerprint() const {
  return fmt::format("{}-{:016x}", kRevision, hash_bytes(to_json({conversion_.network, {}, 0})));
}

/// Of the arrays that a refittable plan holds itself.
std::string EngineSet::digest_of_held() const {
  const Network& network = conversion_.network;
  Digest digest;
  for (layers::WeightsId id = 0; id < std::ssize(network.weights); ++id) {
    if (!std::ranges::binary_search(network.refittable, id)) {
      digest.add(bytes_of(network.weights[id]));
    }
  }
  return digest.text();
}

// The first blob describes the rest, which are a plan and a kernel cache for each profile.
std::vector<Bytes> EngineSet::save() const {
  Json header = describe_origin(settings_);
  header["layers"] = fingerprint();
  if (settings_.is_refittable) header["held"] = digest_of_held();
  header["profiles"] = Json::array();
  std::vector<Bytes> blobs(1);
  for (const Entry& entry : entries()) {
    // A kernel cache records which GPU is current.
    const auto current = entry.engine ? find_gpu(settings_.device)->make_current() : nullptr;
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
    const Json header = Json::parse(shallow_json(saved[0].view()));
    if (Support fits = fits_here(header, settings_); !fits) return fits;
    if (header.at("layers") != fingerprint()) {
      return declined("{}another Offramp converted it",
                      settings_.is_refittable ? "the new weights change its layers, or " : "");
    }
    if (settings_.is_refittable && header.value("held", "") != digest_of_held()) {
      return declined("a scalar or an integer that is built into it has changed");
    }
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
