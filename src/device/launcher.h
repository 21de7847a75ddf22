#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/gpu.h"
#include "support/bytes.h"

namespace offramp {

struct KernelImage {
  std::string name;  ///< Of its one `extern "C"` function.
  std::string source;
  Bytes binary = {};
  unsigned shared_bytes = 0;  ///< Dynamic shared memory for each block.
};

struct Grid {
  std::array<unsigned, 3> blocks = {1, 1, 1};
  unsigned threads = 1;
  unsigned cluster = 1;  ///< Blocks along the first axis that run together.
};

/// Which boxes of a tensor of 16-bit elements the copy engine of sm90 moves. Axes are listed from
/// the innermost, whose stride is one element, and a box's rows of 128 bytes land swizzled.
struct TileLayout {
  const void* address = nullptr;
  std::vector<std::uint64_t> extents;
  std::vector<std::uint64_t> strides;  ///< In bytes, from the second axis on.
  std::vector<std::uint32_t> box;

  /// If given, a box is (channels, pixels), and the pixels are those at which a window starts.
  struct Windows {
    std::vector<int> first;  ///< The first start on each spatial axis.
    std::vector<int> last;   ///< The last, relative to the axis's last element.
    std::vector<std::uint32_t> steps;
  } windows = {};
};

struct alignas(64) TensorMap {
  std::array<std::uint64_t, 16> opaque;
};

/// A CUDA graph in which the launches of our own kernels can be changed. The GPU must be current.
class KernelGraph {
 public:
  virtual ~KernelGraph() = default;

  /// Records what `enqueue` queues on the stream it is given. Nothing runs.
  virtual void capture(const std::function<void(Stream)>& enqueue) = 0;

  /// Within `enqueue`, names the launch that it has just made.
  virtual void* last_launch() = 0;

  /// Must be done between `capture` and the methods below. It takes longer than to launch each
  /// kernel, so it may be left to another thread, which the graph must outlive.
  [[nodiscard]] virtual std::future<void> instantiate(std::launch policy) = 0;

  void instantiate() { instantiate(std::launch::deferred).get(); }

  /// Gives a launch other arguments. Runs that are queued already keep theirs.
  virtual void revise(void* launch, void* kernel, const Grid& grid, std::span<void*> arguments) = 0;

  virtual void run(Stream stream) = 0;
};

/// Runs kernels of our own on a GPU. Every method may be called from any thread, but only `load`
/// makes the GPU current by itself.
class Launcher {
 public:
  virtual ~Launcher() = default;

  virtual std::shared_ptr<void> load(const KernelImage& image) = 0;

  /// `arguments` point to the parameters. From sm90 on, the kernel may start while the one before
  /// it still runs, so it must call `await_inputs()` before it touches any memory but constants.
  virtual void launch(void* kernel, const Grid& grid, std::span<void*> arguments,
                      Stream stream) = 0;

  virtual TensorMap map_tiles(const TileLayout& layout) = 0;

  virtual std::unique_ptr<KernelGraph> create_graph() = 0;

  /// For one conditional node in the graph that is capturing `stream`. A kernel must set it.
  virtual std::uint64_t create_condition(Stream stream) = 0;

  /// Adds that node, which runs what `body` queues on the stream it is given: if the condition
  /// holds, or if it `repeats`, for as long as it does.
  virtual void capture_conditional(Stream stream, std::uint64_t condition, bool repeats,
                                   const std::function<void(Stream)>& body) = 0;
};

}  // namespace offramp
