#pragma once

#include <functional>
#include <optional>
#include <string>

#include "compiler/model_source.h"
#include "compiler/pipeline.h"
#include "support/store.h"

namespace offramp {

/// The programs that were compiled before with these options, on such a machine. A key names a
/// model at one stage of compiling. It is empty where none can be made or none is worth making, and
/// then nothing is found or kept.
class ProgramCache {
 public:
  /// Both must outlive it.
  ProgramCache(const Options& options, const Lineup& lineup);

  /// Spares even the import. Keep a program under it only if `is_whole_model` holds.
  std::string key_of_file(const ModelSource& source) const;

  /// Whether to run the passes again takes less than to store and read the weights that they give.
  bool is_quicker_to_prepare(const Graph& imported) const;

  /// Empty if `prepare` would call code of the user's, of which no key can be made.
  std::string key_of_imported(const Graph& graph, std::string_view convention) const;

  /// For those other graphs. It spares the back ends' work alone.
  std::string key_of_prepared(const Graph& graph) const;

  std::optional<ProgramFile> find(const std::string& key) const;

  /// `contents` is called only if the program is to be kept. `name` is shown by `offramp cache`.
  void keep(const std::string& key, std::string_view name, const Compilation& compiled,
            const std::function<ProgramFile()>& contents) const;

 private:
  std::string describe_circumstances() const;
  bool runs_callers_inputs() const;
  bool is_worth_keeping(std::span<const Bytes> weights) const;
  std::string key_of(std::string_view stage, std::string_view text,
                     std::span<const Bytes> blobs) const;

  const Options& options_;
  const Lineup& lineup_;
  std::optional<Store> store_;
  std::string circumstances_;
};

/// Whether importing it depends on its bytes alone.
bool is_whole_model(const ModelSource& source);

}  // namespace offramp
