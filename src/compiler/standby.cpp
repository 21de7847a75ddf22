#include "compiler/standby.h"

#include <algorithm>

#include "support/log.h"

namespace offramp {
namespace {

class WithStandby final : public Executable {
 public:
  WithStandby(std::shared_ptr<Executable> engines, std::shared_ptr<Executable> standby)
      : engines_(std::move(engines)), standby_(std::move(standby)) {}

  std::unique_ptr<Runner> create_runner() override { return std::make_unique<Switch>(*this); }

 private:
  class Switch final : public Runner {
   public:
    explicit Switch(const WithStandby& region) : region_(region) {}

    void run(Frame& frame) override { choose(frame.sizes).run(frame); }
    std::vector<LayerTime> profile(Frame& frame) override {
      return choose(frame.sizes).profile(frame);
    }
    bool can_capture(Stream stream) override {
      return last_ != nullptr && last_->can_capture(stream);
    }

   private:
    Runner& choose(const Bindings& sizes) {
      const bool has_engine = region_.engines_->is_built_for(sizes);
      std::unique_ptr<Runner>& runner = has_engine ? on_engine_ : on_standby_;
      if (!runner) runner = (has_engine ? region_.engines_ : region_.standby_)->create_runner();
      return *(last_ = runner.get());
    }

    const WithStandby& region_;
    std::unique_ptr<Runner> on_engine_;
    std::unique_ptr<Runner> on_standby_;
    Runner* last_ = nullptr;
  };

  std::shared_ptr<Executable> engines_;
  std::shared_ptr<Executable> standby_;
};

bool serves_every_call(const CompiledRegion& region, std::span<const Profile> given) {
  const Graph& graph = *region.part.graph;
  const std::vector<std::vector<Profile>> builds = first_builds(graph, given);
  return !builds.empty() && std::ranges::all_of(builds, [&](const std::vector<Profile>& wanted) {
    return region.executable->is_built_for(wanted[0].min) &&
           region.executable->is_built_for(largest_allowed(graph, wanted[0]));
  });
}

/// Null if there is to be none.
std::shared_ptr<Executable> make_standby(const Backend& backend, const CompiledRegion& region,
                                         const std::string& key, const GraphCompiler& compiler) {
  const std::shared_ptr<const Graph>& graph = region.part.graph;
  const CompileContext& context = compiler.context();
  const bool is_saved = compiler.saved().contains(key);
  const auto is_taken = [&](const Node& node) { return bool(backend.supports(node)); };
  if ((context.is_loading() && !is_saved) || serves_every_call(region, context.profiles) ||
      !std::ranges::all_of(graph->nodes(), is_taken)) {
    return nullptr;
  }
  try {
    std::shared_ptr<Executable> standby =
        is_saved ? backend.load(graph, compiler.saved().at(key), context)
                 : backend.compile(graph, context);
    if (targets_this_machine(compiler.options())) standby->activate();
    return standby;
  } catch (const Error& error) {
    if (!context.may_build()) throw;
    log(LogLevel::Warning,
        "a call beyond the sizes of an engine will build another, since {} failed: {}",
        backend.name(), error.what());
    return nullptr;
  }
}

}  // namespace

void add_standbys(Compilation& compiled, const GraphCompiler& compiler, const Lineup& lineup) {
  const Backends pair = lineup.gpu_pair();
  const auto general = std::ranges::find(pair, false, &Backend::builds_engines);
  const Options& options = compiler.options();
  if (general == pair.end() || options.grow_profiles || insists_on_first(options)) return;

  std::vector<CompiledRegion> regions = compiled.regions;
  for (std::size_t index = 0; index < regions.size(); ++index) {
    std::string_view backend = compiled.placement.regions[index].backend;
    if (backend == (*general)->name() || std::ranges::count(pair, backend, &Backend::name) == 0)
      continue;
    const std::string key = moved_key(compiled.keys[index], (*general)->name());
    const auto standby = make_standby(**general, regions[index], key, compiler);
    if (!standby) continue;
    regions[index].executable = std::make_shared<WithStandby>(regions[index].executable, standby);
    compiled.standbys[key] = standby;
    compiled.placement.regions[index].standby = (*general)->name();
  }
  if (compiled.standbys.empty()) return;
  compiled.plan =
      std::make_shared<const Plan>(compiled.plan->graph, regions, *compiled.plan->faults);
}

}  // namespace offramp
