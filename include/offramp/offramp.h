#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "offramp/error.h"
#include "offramp/log.h"
#include "offramp/options.h"
#include "offramp/report.h"
#include "offramp/tensor.h"

namespace offramp {

class CompiledModel;
class Executor;

/// A `cudaStream_t`.
using Stream = void*;

/// One input or output of a program.
struct Port {
  std::string name;
  DType dtype = DType::Float32;
  Dims shape;                      ///< -1 where the extent varies.
  std::vector<std::string> sizes;  ///< Each extent as an expression, such as "batch" or "384".
};

/// The memory, stream and state of one caller. Use it from one thread at a time.
class Context {
 public:
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  /// Returns fresh outputs in the model's order: on the GPU if any input is, else on the host.
  NamedTensors run(const NamedTensors& inputs);

  /// Fixes the buffers that `run()` reads and writes, so that it need not copy them.
  void bind(const NamedTensors& inputs, const NamedTensors& outputs);

  /// Runs on the bound buffers.
  void run();

  /// Waits for the calls that returned before their work was done. If the data of one had a fault,
  /// such as an index out of range, this fails, as the next call otherwise would.
  void wait();

  /// Returns the model's state to its initial values.
  void reset();

  /// Does so for those places on the first axis alone, such as one sequence of a batch. The states
  /// are those `named`, or else all that have more than one element, which must be equally long.
  void reset(const std::vector<std::int64_t>& rows, const std::vector<std::string>& named = {});

  /// The tensors that the model keeps from call to call.
  std::vector<Port> states() const;

  /// A copy of one, as all calls so far have left it.
  Tensor state(const std::string& name, Device device = Device::Host);

  /// Copies `value`, from the host or the GPU, over one.
  void set_state(const std::string& name, const Tensor& value);

  /// The stream on which GPU inputs are read. Needs a GPU.
  Stream stream();

 private:
  friend class Program;
  explicit Context(std::unique_ptr<Executor> executor);

  std::unique_ptr<Executor> executor_;
};

/// A compiled model. Copies share it, and any number of threads may use it at once.
class Program {
 public:
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  Report report() const;

  /// Like `Context::run`, on a context that the program keeps. If the model has state, all these
  /// calls share it, and take turns.
  NamedTensors run(const NamedTensors& inputs) const;

  /// Without a stream, calls return when their results are ready. With one, calls whose results
  /// stay on the GPU return once the work is queued on it.
  Context context(std::optional<Stream> stream = std::nullopt) const;

  /// Replaces some or all of the weights of a program that was compiled as `refittable`. They are
  /// copied. Calls under way finish on the old ones, and if this fails, nothing has changed.
  void refit(const NamedTensors& weights);

  /// Takes them from safetensors or their sharded index, an `.npz`, or a model of this structure.
  void refit(const std::filesystem::path& path);

  /// Writes an `.ofr` file. An existing file is replaced only once the new one is whole.
  void save(const std::filesystem::path& path) const;

  /// Writes the bare TensorRT plan of a program that is one engine, as `require_full` makes it.
  void export_plan(const std::filesystem::path& path) const;

 private:
  friend class CompiledModel;
  explicit Program(std::shared_ptr<CompiledModel> model);

  std::shared_ptr<CompiledModel> model_;
};

Program compile(const std::filesystem::path& model, const Options& options = {});

/// Takes the contents of a model's file, which need last only for the call. An ONNX model must have
/// no external data.
Program compile(std::span<const std::byte> model, const Options& options = {});

/// Where each node would go. Builds nothing.
Report explain(const std::filesystem::path& model, const Options& options = {});
Report explain(std::span<const std::byte> model, const Options& options = {});

/// Opens an `.ofr` file, and compiles again whatever in it cannot run here, or wraps a TensorRT
/// plan. Of the options, only those about this machine may be set.
Program load(const std::filesystem::path& path, const Options& options = {});

}  // namespace offramp
