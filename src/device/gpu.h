#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "offramp/tensor.h"

namespace offramp {

class Launcher;
struct Overwriting;
struct Settlement;
using Stream = void*;

/// What Offramp needs of a GPU. Every method may be called from any thread.
class Gpu {
 public:
  /// Queues captured work on a stream.
  using Replay = std::function<void(Stream)>;

  struct Properties {
    std::string name;
    int capability = 0;    ///< 90 for sm90.
    int cuda_version = 0;  ///< The newest CUDA that the driver runs: 13000 for 13.0.
    std::size_t memory = 0;
    int multiprocessors = 0;
    int index = 0;                ///< Among the visible GPUs.
    bool runs_libraries = false;  ///< Whether cuBLASLt and cuDNN can work on it.
    bool times_kernels = false;   ///< Whether `time` tells a fast kernel from a slow one.
  };

  /// Pointers given to TensorRT must be multiples of this.
  static constexpr std::size_t kAlignment = 256;

  virtual ~Gpu() = default;

  virtual const Properties& properties() const = 0;

  /// Makes this the calling thread's GPU for as long as the result lives, for other libraries.
  virtual std::shared_ptr<void> make_current() = 0;

  /// Never null, even for no bytes. Releasing it waits for the work that uses it.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;

  /// The host's memory, to and from which a copy goes with no stop. It is slow to get.
  virtual std::shared_ptr<void> allocate_pinned(std::size_t bytes) = 0;

  /// A word of the host's, at first 0, that kernels can write and the host can read with no wait.
  /// Releasing it waits for nothing, so no queued work may still write it.
  virtual std::shared_ptr<std::int32_t> allocate_mapped_word() = 0;

  /// Its work waits for what is already queued on the default stream.
  virtual std::shared_ptr<void> create_stream() = 0;

  /// Queues a copy between any two memories.
  virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;

  /// Whether a copy from this memory of the host's reads it only when its turn on the stream comes.
  virtual bool is_pinned(const void* address) = 0;

  /// Queues setting every element of `to`, which has whole bytes, to one that is on the host.
  virtual void fill(const Tensor& to, const Tensor& element, Stream stream) = 0;

  /// These queue the runtime's own kernels, which need no back end.
  virtual void overwrite(const Overwriting& overwriting, Stream stream) = 0;
  virtual void settle(const Settlement& settlement, Stream stream) = 0;

  virtual void synchronize(Stream stream) = 0;

  /// The result tells, with no wait, whether all that the stream holds now has been done.
  virtual std::function<bool()> mark(Stream stream) = 0;

  /// Null, unless the caller is recording the stream into a CUDA graph. For as long as the result
  /// then lives, this thread may allocate and use other streams without spoiling that graph.
  virtual std::shared_ptr<void> join_capture(Stream stream) = 0;

  /// Records what `enqueue` queues on the stream it is given. Nothing runs.
  virtual Replay capture(const std::function<void(Stream)>& enqueue) = 0;

  /// The GPU's time, in milliseconds, for what `enqueue` queues on `stream`.
  virtual double time(Stream stream, const std::function<void()>& enqueue) = 0;

  /// The bytes of its memory that no process holds.
  virtual std::size_t free_memory() = 0;

  virtual Launcher& launcher() = 0;
};

/// The visible NVIDIA GPU of that index, or null.
Gpu* find_gpu(int index = 0);

/// Why `find_gpu` gave null.
std::string why_no_gpu();

/// An uninitialised tensor on `gpu`, or on the host if that is null.
Tensor allocate_tensor(DType dtype, const Dims& shape, Gpu* gpu);

}  // namespace offramp
