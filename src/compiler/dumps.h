#pragma once

#include <span>
#include <string_view>

#include "compiler/pipeline.h"
#include "partition/placement.h"

// What the options dump_dir and dump_after write. No file is named after anything in a model.

namespace offramp {

/// Throws OptionError on a stage that does not exist.
void validate_dumps(const Options& options);

/// Is shown the graph after each stage in turn, and writes it if `dump_after` names that stage.
class StageDumper {
 public:
  explicit StageDumper(const Options& options) : options_(options) {}

  void operator()(std::string_view stage, const Graph& graph);

 private:
  const Options& options_;
  int count_ = 0;
};

/// These write the graph as it is placed, and the layers of its TensorRT regions.
void dump_placement(const Placement& placement, std::span<const Region> regions,
                    const Options& options);
void dump_compilation(const Compilation& compiled, const Options& options);

}  // namespace offramp
