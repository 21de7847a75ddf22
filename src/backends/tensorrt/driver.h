#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/tensorrt/network.h"
#include "device/gpu.h"
#include "support/bytes.h"

// A driver replays a layer list on one TensorRT, and runs the engine. It holds no conversion
// logic. Its calls may take Python's lock, so no lock of ours may be held across them.

namespace offramp::tensorrt {

/// An execution context whose memory we manage. Tensors go by the order of the network's inputs
/// and then its outputs.
class Execution {
 public:
  struct Needs {
    std::size_t scratch_bytes = 0;
    std::vector<Dims> output_shapes;
  };

  virtual ~Execution() = default;

  /// With `for_any_shape`, the scratch memory is what the engine needs at most.
  virtual Needs set_shapes(const std::vector<Dims>& input_shapes, bool for_any_shape) = 0;
  virtual void enqueue(const std::vector<void*>& addresses, const Tensor& scratch,
                       Stream stream) = 0;
  virtual bool can_capture(Stream stream) = 0;

  /// From now on `enqueue` waits for the engine, and times its layers.
  virtual void start_profiling() = 0;

  /// The name and the milliseconds of each layer that has run since this was last asked.
  virtual std::vector<std::pair<std::string, double>> take_layer_times() = 0;

  /// What TensorRT's inspector says of the engine's layers, as JSON.
  virtual std::string describe_layers() = 0;
};

/// Whether TensorRT for RTX compiles kernels for each shape that an execution meets, in that call.
/// Other TensorRTs never do.
enum class Kernels { ForEachShape, General };

class Engine {
 public:
  virtual ~Engine() = default;

  /// The execution keeps what it needs of the engine alive.
  virtual std::unique_ptr<Execution> create_execution(Kernels kernels) = 0;

  /// The kernels that TensorRT for RTX has compiled so far. Empty on other TensorRTs.
  virtual Bytes kernel_cache() = 0;

  /// A JSON list, in the engine's order, of {name, is_input, dtype, shape, is_linear,
  /// is_on_host}. An input also has a profile: the first one's [min, opt, max]. The dtype is
  /// empty if we have no such type.
  virtual std::string describe_tensors() = 0;
};

struct BindingNames {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

struct BuildResult {
  Bytes plan;
  std::vector<std::pair<DType, Dims>> outputs;  ///< As TensorRT's builder inferred them.
  std::vector<std::int64_t> settings = {};      ///< What its configuration held for each.
  Bytes timing_cache = {};                      ///< Empty on TensorRT for RTX.
  bool lacked_memory = false;  ///< The builder passed over kernels that the GPU had no room for.
};

struct RuntimeSettings {
  std::optional<std::int64_t> dla_core = std::nullopt;
  std::optional<std::int64_t> weight_budget = std::nullopt;  ///< For an engine that streams them.
  bool allows_host_code = false;  ///< Such as the runtime in a version-compatible plan.
};

struct LoadRequest {
  Bytes plan;
  Bytes kernel_cache = {};  ///< One that does not fit is ignored.
  BindingNames names = {};
  RuntimeSettings settings = {};

  NamedTensors weights = {};  ///< All that a stripped plan lacks, by `name_of_weights`.
};

class Driver {
 public:
  struct Info {
    std::string kind;  ///< "cpp" or "python".
    bool is_rtx = false;
    std::string version;

    /// Starts a process that calls `serve_builds` with such a driver.
    std::vector<std::string> builder_command;
  };

  virtual ~Driver() = default;
  virtual const Info& info() const = 0;

  /// Runs in the builder process. Fails with TensorRT's message.
  virtual BuildResult build(const BuildRequest& request) = 0;

  /// Needs a GPU.
  virtual std::unique_ptr<Engine> load(const LoadRequest& request) = 0;

  /// Has the global registry ask a library for its plugins. Returns whether it took them.
  virtual bool register_plugins(const std::string& path) = 0;

  /// Registers those that come with TensorRT, if any do. NVIDIA's ONNX parser puts them in plans.
  virtual void register_standard_plugins() {}
};

/// Such as "TensorRT for RTX 1.6.1.120".
std::string library_name(const Driver::Info& info);

/// `kind` is "cpp", "python", or empty for the first of these that works. Throws Unavailable.
std::shared_ptr<Driver> find_driver(const std::string& kind);

/// The C++ driver on the TensorRT library at `path`, or if that is empty on the one it finds.
std::shared_ptr<Driver> load_cpp_driver(const std::string& path = "");

/// The Python package calls this once, when it is imported.
void register_python_driver(std::shared_ptr<Driver> (*create)());

}  // namespace offramp::tensorrt

/// The entry point of the C++ driver's library. The caller owns the result.
extern "C" offramp::tensorrt::Driver* offramp_create_tensorrt_driver(const char* library);
