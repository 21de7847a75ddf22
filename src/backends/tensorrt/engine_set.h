#pragma once

#include <mutex>

#include "backends/profile.h"
#include "backends/tensorrt/net.h"
#include "backends/tensorrt/tensorrt.h"

namespace offramp::tensorrt {

/// A region on TensorRT: one engine for each profile. It starts with one, and builds another when
/// a call falls outside them all.
class EngineSet final : public Executable {
 public:
  /// An execution, and the sizes that it can be given.
  struct Lease {
    Profile profile;
    std::unique_ptr<Execution> execution;
  };

  EngineSet(std::shared_ptr<const Graph> region, Settings settings);

  void build_first();

  /// Takes over what `save` gave, or says why that is of no use here.
  Support restore(std::span<const Bytes> saved);

  void activate() override;
  std::unique_ptr<Runner> create_runner() override;
  std::vector<Bytes> save() const override;
  std::size_t engine_bytes() const override;

  bool serves(const Profile& profile, const Bindings& sizes) const;
  Lease lease(const Bindings& sizes);
  const Graph& region() const { return *region_; }
  const Conversion& conversion() const { return conversion_; }

 private:
  struct Entry {
    Profile profile;
    Bytes plan;
    Bytes kernel_cache = {};
    std::shared_ptr<Engine> engine = nullptr;  // Loaded on first use.
  };

  Entry build(const std::vector<Profile>& candidates) const;
  std::optional<std::size_t> find_entry(const Bindings& sizes) const;
  std::shared_ptr<Engine> load(const Entry& entry) const;
  std::unique_ptr<Execution> create_execution(Engine& engine) const;
  Lease lease_from(std::size_t index);
  std::vector<Entry> entries() const;
  std::string fingerprint() const;

  std::shared_ptr<const Graph> region_;
  Settings settings_;
  Conversion conversion_;

  std::mutex building_;       // Held for a whole build, which never enters Python here.
  mutable std::mutex mutex_;  // Guards what follows.
  std::vector<Entry> entries_;
  Lease spare_;  // The execution that `activate` made, for the first caller.
};

}  // namespace offramp::tensorrt
