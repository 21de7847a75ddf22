#pragma once

#include <any>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/run/kernel.h"
#include "ir/graph.h"

namespace offramp::cuda {

inline std::int64_t divided_up(std::int64_t count, std::int64_t unit) {
  return (count + unit - 1) / unit;
}

/// The GPU that code is made for, which need not be here.
struct Target {
  int capability = 0;
  int multiprocessors = 0;        ///< For estimates. The GPU that runs the code may differ.
  bool multiplies_bytes = false;  ///< Whether that is no slower than to multiply floats.
  bool allows_tf32 = false;
};

/// What a step sees of one run of its region.
class Call {
 public:
  virtual ~Call() = default;

  /// A value that the step reads or writes: dense, row-major and aligned to 256 bytes. Ask for a
  /// result only once the symbols in its shape are bound.
  virtual Tensor tensor(const Value* value) = 0;

  /// Memory for the length of the step. Asking again discards it.
  virtual void* workspace(std::size_t bytes) = 0;

  /// Whatever the step keeps from one of this caller's runs to the next. At first it is empty.
  virtual std::any& kept() = 0;

  virtual Bindings& sizes() = 0;
  virtual Gpu& gpu() = 0;
  virtual Stream stream() = 0;

  void* address(const Value* value) { return tensor(value).data(); }

  void launch(Kernel& kernel, const Grid& grid, Arguments arguments) {
    kernel.launch(gpu(), grid, std::move(arguments), stream());
  }
};

/// Code that does a step's work, at whatever sizes. Many threads may use it at once.
struct Method {
  Kernels kernels;
  std::function<void(Call&)> run;

  /// For a library, which may turn out to have nothing for these sizes. It needs the GPU.
  std::function<bool(const Bindings&)> prepare = nullptr;

  /// Prepares it if need be, and says whether it can run at these sizes.
  bool suits(const Bindings& sizes) const { return !prepare || prepare(sizes); }
};

/// One of the ways to do a step.
struct Way {
  std::string name;  ///< Unique in its step, and the same in every process.
  std::function<Method()> make;

  /// A guess at its microseconds, or nothing where it does not apply. Null means always, and 0.
  std::function<std::optional<double>(const Bindings&)> estimate = nullptr;

  /// If so, it costs little to try, since there is little or nothing to compile.
  bool is_library = false;
};

/// Nodes that run as one.
struct Step {
  Values reads;
  Values writes;
  std::vector<Way> ways;
  std::vector<const Node*> nodes = {};

  /// Whether it waits for the GPU, to learn a size or a condition, and so cannot be captured.
  bool waits = false;
};

}  // namespace offramp::cuda
