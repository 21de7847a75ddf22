#pragma once

#include <mutex>

#include "backends/compile_context.h"
#include "backends/tensorrt/net.h"
#include "backends/tensorrt/specialization.h"
#include "backends/tensorrt/tensorrt.h"

namespace offramp::tensorrt {

/// A region on TensorRT: one engine for each profile. It starts with the user's, or with a guess,
/// and builds another when a call falls outside them all.
class EngineSet final : public Executable {
 public:
  EngineSet(std::shared_ptr<const Graph> region, Settings settings, CompileContext context);

  void build_first();

  /// Takes over what `save` gave, or says why that is of no use here.
  Support restore(std::span<const Bytes> saved);

  void activate() override;
  std::unique_ptr<Runner> create_runner() override;
  std::vector<Bytes> save() const override;
  std::size_t engine_bytes() const override;
  bool is_built_for(const Bindings& sizes) const override { return find_entry(sizes).has_value(); }
  bool lacked_memory() const override;

  /// A plan for the first profile that holds its own weights.
  Bytes whole_plan() const;

  /// An engine's index, and the kernels to run it with.
  using Choice = std::pair<std::size_t, Kernels>;

  /// Takes the first engine that serves these sizes, which is built if there is none.
  Choice choose(const Bindings& sizes);

  /// For one caller.
  std::unique_ptr<Execution> take_execution(Choice choice);

  /// Puts the kernels that it has compiled so far in the disk cache.
  void keep_kernels(std::size_t index) const;

  const Graph& region() const { return *region_; }
  const Conversion& conversion() const { return conversion_; }
  const Settings& settings() const { return settings_; }

 private:
  struct Entry {
    Profile profile;
    Bytes plan;
    Bytes kernel_cache = {};
    std::shared_ptr<Engine> engine = nullptr;  // Loaded on first use.
    bool lacked_memory = false;
  };

  Entry build(const std::vector<Profile>& candidates) const;
  std::size_t engine_for(const Bindings& sizes);
  bool serves(const Profile& profile, const Bindings& sizes) const;
  std::optional<std::size_t> find_entry(const Bindings& sizes) const;
  std::shared_ptr<Engine> load(const Entry& entry) const;
  std::unique_ptr<Execution> create_execution(Engine& engine, Kernels kernels) const;
  void try_out_engine(Engine& engine, const Profile& profile) const;
  std::string kernels_key(const Entry& entry) const;
  std::vector<Entry> entries() const;
  std::string fingerprint() const;
  std::string digest_of_held() const;
  NamedTensors stripped_weights() const;

  std::shared_ptr<const Graph> region_;
  Settings settings_;
  CompileContext context_;
  Conversion conversion_;
  Specialization specialization_;

  std::mutex building_;       // Held for a whole build, which never enters Python here.
  mutable std::mutex mutex_;  // Guards what follows.
  std::vector<Entry> entries_;
  std::map<Choice, std::unique_ptr<Execution>> spares_;  // From `activate`, for first callers.
};

}  // namespace offramp::tensorrt
