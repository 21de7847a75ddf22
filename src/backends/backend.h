#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/gpu.h"
#include "device/slots.h"
#include "ir/graph.h"
#include "support/bytes.h"
#include "support/error.h"

namespace offramp {

class CompileContext;

/// A back end's answer about one node.
struct Support {
  std::string reason;  ///< Why not. Empty if it accepts.

  explicit operator bool() const { return reason.empty(); }
};

inline Support accepted() { return {}; }

template <class... Args>
Support declined(fmt::format_string<Args...> reason, Args&&... args) {
  return {fmt::format(reason, std::forward<Args>(args)...)};
}

/// A back end accepted a region's nodes and then could not compile them.
struct BuildError : Error {
  using Error::Error;
};

/// A back end cannot work on this machine at all.
struct Unavailable : Error {
  using Error::Error;
};

/// The memory and sizes of one run of a region, or of one node within it.
struct Frame {
  std::span<const Tensor> inputs;

  /// Where to write an output. Ask only once the symbols in its shape are bound.
  std::function<Tensor(std::size_t)> output;

  /// Every symbol known so far. Nodes whose sizes depend on data add theirs.
  Bindings& sizes;

  /// Shared by all regions on the device, so nothing in it outlasts the run.
  Slots& scratch;

  Stream stream = nullptr;

  /// Whether the stream is being captured into a CUDA graph, after a run like this one.
  bool is_captured = false;
};

/// The GPU's time for one kernel, or one layer of an engine.
struct LayerTime {
  std::string kernel;
  std::vector<std::string> nodes;  ///< The names of the model's nodes that it computes.
  double milliseconds = 0;
};

/// Runs a region for one caller at a time.
class Runner {
 public:
  virtual ~Runner() = default;

  /// On a GPU this only queues work on the frame's stream.
  virtual void run(Frame& frame) = 0;

  /// Takes now the scratch memory that runs at any sizes up to `largest` need.
  virtual void reserve(const Bindings& /*largest*/, Slots& /*scratch*/) {}

  /// Whether repeating the last run, with the same sizes and memory, may be captured.
  virtual bool can_capture(Stream /*stream*/) { return false; }

  /// Runs, and times each part. Empty, with nothing run, if it cannot tell its parts apart.
  virtual std::vector<LayerTime> profile(Frame& /*frame*/) { return {}; }
};

/// A compiled region. All callers share it.
class Executable {
 public:
  virtual ~Executable() = default;

  /// Makes it ready to run on this machine, or throws Unavailable.
  virtual void activate() {}

  /// The runner must not outlive this object.
  virtual std::unique_ptr<Runner> create_runner() = 0;

  /// Whether its runners keep CUDA graphs of their own, which follow any sizes and addresses.
  virtual bool keeps_graphs() const { return false; }

  /// Whether it runs at these sizes with nothing more to build.
  virtual bool is_built_for(const Bindings& /*sizes*/) const { return true; }

  /// Whether the GPU was too full for the best choices, so that no cache should keep these.
  virtual bool lacked_memory() const { return false; }

  /// On a GPU, what the address of that input must be a multiple of.
  virtual std::size_t input_alignment(std::size_t /*input*/) const { return Gpu::kAlignment; }

  /// What `Backend::load` needs to skip compiling. Empty if there is nothing worth keeping.
  virtual std::vector<Bytes> save() const { return {}; }

  virtual std::size_t engine_bytes() const { return 0; }
};

/// In which layouts a back end can run a node.
enum class LayoutRule {
  RowMajor,
  Uniform,  ///< In any, if all its operands and results of more than one element share it.
  PrefersChannelsLast,  ///< Its first operand and its result may each have any.
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;

  /// Where its regions' inputs and outputs lie.
  virtual Device device() const { return Device::Host; }

  /// Asked about the concrete node: its fields, types and constant operands.
  virtual Support supports(const Node& node) const = 0;

  /// Whether running the node waits for the GPU, to learn a size or a condition. On a GPU such a
  /// node is a region of its own, which is never captured and asks for its outputs when it can.
  virtual bool waits(const Node& node) const {
    return !node.bodies.empty() || !node.defined_symbols().empty();
  }

  /// Whether a region costs so much to build and to enter that a small one is better left out.
  virtual bool builds_engines() const { return false; }

  /// Whether `compile` times kernels on the GPU, and not only `Executable::activate`.
  virtual bool times_while_compiling() const { return false; }

  /// Whether it runs an accepted node that reads dequantized weights without expanding them.
  virtual Support keeps_quantized(const Node& /*node*/) const {
    return declined("it multiplies only floats");
  }

  /// Whether it should go before the back end ahead of it, in a graph with this node, where
  /// nothing is timed.
  virtual bool excels_at(const Node& /*node*/) const { return false; }

  virtual LayoutRule layout_rule(const Node& /*node*/) const { return LayoutRule::RowMajor; }

  /// Takes a graph of accepted nodes. Throws BuildError or Unavailable.
  virtual std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region,
                                              const CompileContext& context) const = 0;

  /// Takes what `Executable::save` gave for the same region. Compiles anew if that is of no use.
  virtual std::unique_ptr<Executable> load(std::shared_ptr<const Graph> region,
                                           std::span<const Bytes> /*saved*/,
                                           const CompileContext& context) const {
    return compile(std::move(region), context);
  }
};

using Backends = std::vector<std::shared_ptr<const Backend>>;

}  // namespace offramp
