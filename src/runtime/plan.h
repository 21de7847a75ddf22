#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/backend.h"
#include "ir/extract.h"
#include "passes/checks.h"

namespace offramp {

struct CompiledRegion {
  Extract part;
  Device device = Device::Host;
  std::shared_ptr<Executable> executable;
  std::string name = {};

  /// Whether it needs the host while it runs on the GPU, so that no CUDA graph can hold it.
  bool is_direct = false;
};

/// What every call does, worked out once: which regions run in which order, what is copied between
/// host and GPU, and which values share memory. It holds no memory itself, and never changes.
struct Plan {
  /// A value on one device.
  struct Buffer {
    const Value* value = nullptr;
    Device device = Device::Host;
    std::size_t slot = 0;

    /// Where it comes from, unless a region writes it.
    std::optional<std::size_t> model_input = std::nullopt;
    std::optional<std::size_t> copy_of = std::nullopt;
    bool is_present_state = false;

    /// The first of the caller's outputs that a region writes here, and the first state.
    std::optional<std::size_t> model_output = std::nullopt;
    std::optional<std::size_t> state = std::nullopt;
  };

  struct Step {
    std::shared_ptr<Executable> executable;
    std::string name;
    std::vector<std::size_t> inputs = {};  ///< Buffers.
    std::vector<std::size_t> outputs = {};
  };

  /// Steps in a row on one device. On a GPU they become one CUDA graph, but for a direct region,
  /// which is a stage of its own.
  struct Stage {
    Device device = Device::Host;
    bool is_captured = false;
    std::set<std::string> symbols = {};     ///< Those that its steps need.
    std::vector<std::size_t> fetched = {};  ///< Buffers to fill before the steps run.
    std::vector<Step> steps = {};
  };

  using Faults = std::vector<passes::Fault>;

  /// `regions` are parts of `whole`, in the order they run. `checked` are those of its verdict.
  Plan(std::shared_ptr<const Graph> whole, const std::vector<CompiledRegion>& regions,
       Faults checked = {});

  bool uses_gpu() const;

  std::shared_ptr<const Graph> graph;
  std::shared_ptr<const Faults> faults;
  std::vector<Buffer> buffers;
  std::vector<Stage> stages;

  /// The buffer behind each of the graph's outputs. Nothing for a constant or an input.
  std::vector<std::optional<std::size_t>> outputs;

  /// The position of the input that an output is, by the position of each such output.
  std::unordered_map<std::size_t, std::size_t> passed_inputs;
};

}  // namespace offramp
