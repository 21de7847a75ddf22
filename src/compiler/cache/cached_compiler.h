#pragma once

#include "compiler/cache/program_cache.h"
#include "compiler/compiled_model.h"

namespace offramp {

/// Compiles one model. It asks the cache at the first stage at which a key can be trusted: before
/// the import, after it, or after the passes.
class CachedCompiler {
 public:
  /// Both must outlive it.
  CachedCompiler(const Options& options, const Lineup& lineup);

  std::shared_ptr<CompiledModel> compile(const ModelSource& source) const;

  /// For a graph of Offramp's own making. `name` is shown by `offramp cache`.
  std::shared_ptr<CompiledModel> compile(Prepared prepared, std::string_view name) const;

 private:
  /// Without a `key` of an earlier stage, the cache spares only the back ends' work.
  std::shared_ptr<CompiledModel> build(Prepared prepared, std::string key, std::string_view name,
                                       std::string convention,
                                       std::optional<Blueprint> blueprint) const;
  std::shared_ptr<CompiledModel> restore(const std::string& key, const ModelSource& source) const;

  const Options& options_;
  const Lineup& lineup_;
  ProgramCache cache_;
};

}  // namespace offramp
