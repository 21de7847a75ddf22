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
    std::size_t alignment = 1;  ///< What its regions need.
    bool is_frozen = false;     ///< Whether a stage that `is_frozen` uses it.

    /// Where it comes from, unless a region writes it.
    std::optional<std::size_t> model_input = std::nullopt;
    std::optional<std::size_t> copy_of = std::nullopt;

    /// The first of the caller's outputs that a region writes here, and the first state.
    std::optional<std::size_t> model_output = std::nullopt;
    std::optional<std::size_t> state = std::nullopt;

    std::optional<std::size_t> update = std::nullopt;  ///< If it lies in that one's memory.
  };

  struct Step {
    std::shared_ptr<Executable> executable;
    std::string name;
    std::vector<std::size_t> inputs = {};  ///< Buffers.
    std::vector<std::size_t> outputs = {};
    std::size_t writes_so_far = 0;  ///< Of the plan's `writes`, with its own.
  };

  /// One of the caller's outputs that is one of its inputs with some rows replaced. The input is
  /// copied there, unless it is there already, and the steps then write in place.
  struct Update {
    std::size_t input = 0;  ///< Positions in the graph.
    std::size_t output = 0;
  };

  /// Rows that a step overwrites in place, and the buffers in which it keeps them.
  struct Write {
    std::size_t input = 0;  ///< Of the graph: a state, or that of an update.
    std::size_t replaced = 0;
    std::size_t places = 0;
  };

  /// Steps in a row on one device. On a GPU they become one CUDA graph, but for a direct region,
  /// which is a stage of its own.
  struct Stage {
    Device device = Device::Host;
    bool is_captured = false;
    std::set<std::string> symbols = {};     ///< Those that its steps need.
    std::vector<std::size_t> fetched = {};  ///< Buffers to fill before the steps run.
    std::vector<Step> steps = {};
    bool keeps_graphs = true;  ///< Whether all its executables do.

    /// Whether it needs a CUDA graph around it, which holds only for one shape and fixed addresses.
    bool is_frozen() const { return is_captured && !keeps_graphs; }
  };

  using Faults = std::vector<passes::Fault>;

  /// `regions` are parts of `whole`, in the order they run. `checked` are those of its verdict.
  Plan(std::shared_ptr<const Graph> whole, const std::vector<CompiledRegion>& regions,
       Faults checked = {});

  bool uses_gpu() const;

  /// Whether one CUDA graph can hold all that a call does with tensors on the GPU.
  bool is_one_graph() const;

  std::shared_ptr<const Graph> graph;
  std::shared_ptr<const Faults> faults;
  std::vector<Buffer> buffers;
  std::vector<Stage> stages;
  std::vector<Update> updates;
  std::vector<Write> writes;           ///< In the order they are made.
  std::optional<std::size_t> verdict;  ///< Its position among the graph's outputs.

  /// The state that each of the graph's inputs is, if it is one.
  std::vector<std::optional<std::size_t>> input_states;

  /// The buffer behind each of the graph's outputs. Nothing for a constant or an input.
  std::vector<std::optional<std::size_t>> outputs;

  /// The position of the input that an output is, by the position of each such output.
  std::unordered_map<std::size_t, std::size_t> passed_inputs;
};

}  // namespace offramp
