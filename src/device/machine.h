#pragma once

#include <optional>

#include "device/gpu.h"
#include "offramp/error.h"

namespace offramp {

/// The GPU is full. That may pass, so it says nothing about a back end or a node.
struct OutOfMemory : Error {
  using Error::Error;
};

/// The visible GPUs. Every method may be called from any thread.
class Machine {
 public:
  virtual ~Machine() = default;

  virtual int count() const = 0;

  virtual Gpu& gpu(int index) = 0;

  /// The GPU whose memory is at `address`, if that can be told.
  virtual std::optional<int> holder_of(const void* address) = 0;

  /// The GPU that the calling thread has made current, or else the first.
  virtual int current() = 0;
};

/// Fails if there is no driver, or it finds no GPU.
std::unique_ptr<Machine> create_cuda_machine();

/// Replaces the machine's GPUs, for tests. It must live for ever, and come before any use.
void substitute_machine(Machine* machine);

/// As `find_gpu`, but it throws an OptionError that says which there are.
Gpu& chosen_gpu(std::int64_t index);

/// The GPU that the calling thread has made current, or else the first. Fails if there is none.
Gpu& current_gpu();

/// The index of the GPU that holds a tensor. Nothing for one on the host, or of unknown place.
std::optional<int> gpu_holding(const Tensor& tensor);

}  // namespace offramp
