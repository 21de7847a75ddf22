#pragma once

#include <functional>
#include <vector>

#include "backends/backend.h"
#include "backends/onednn/view.h"
#include "tensor/dtype.h"

namespace offramp::onednn {

/// Where each buffer lies during one run.
struct Memory {
  std::vector<std::byte*> buffers;

  template <class T>
  T* as(const View& view) const {
    return reinterpret_cast<T*>(buffers[view.buffer]) + view.offset;
  }

  float* operator[](const View& view) const { return as<float>(view); }

  std::byte* bytes(const View& view) const {
    return buffers[view.buffer] + view.offset * bit_width(view.dtype) / 8;
  }
};

/// The steps that run a region at one set of sizes, and their buffers. It serves one caller at a
/// time.
class Plan {
 public:
  using Work = std::function<void(const Memory&)>;

  using Addresses = std::span<std::byte* const>;

  View allocate(const Dims& shape, const Axes& order, DType dtype = DType::Float32);
  View allocate(const Dims& shape) { return allocate(shape, row_major(std::ssize(shape))); }
  View input(std::size_t index, const Dims& shape, const Axes& order, DType dtype);
  View output(std::size_t index, const Dims& shape, const Axes& order, DType dtype);
  View constant(Tensor tensor);

  /// Has a dense view written straight to an output, if it is the whole of an allocated buffer.
  bool redirect(const View& view, std::size_t output);

  /// Names the nodes that the steps to come compute.
  void attribute(std::vector<const Node*> nodes) { nodes_ = std::move(nodes); }

  /// `touched` is all that the step reads or writes.
  void add(const std::vector<View>& touched, Work work);

  /// Lets the last step write `result` over `operand`, should nothing read that later.
  void allow_overwriting(const View& operand, const View& result);

  /// Shares out the memory. No step may be added after this.
  void finish();

  /// The scratch memory that a run needs.
  const Dims& slot_bytes() const { return slot_bytes_; }

  /// Adds each step's time to `times` unless that is null.
  void run(Addresses slots, Addresses inputs, Addresses outputs, std::vector<LayerTime>* times);

 private:
  enum class Home { Scratch, Input, Output, Constant };

  struct Buffer {
    Home home = Home::Scratch;
    std::size_t index = 0;  ///< Of the slot, the input or the output.
    std::int64_t bytes = 0;
    std::optional<Lifetime> lifetime = std::nullopt;
    std::vector<std::size_t> may_overwrite = {};
  };

  struct Step {
    std::vector<const Node*> nodes;
    Work work;
    const char* name;  ///< For traces. The nodes are far from any cache when a step runs.
  };

  View add_buffer(Home home, std::size_t index, const Dims& shape, const Axes& order, DType dtype);
  void run_step(const Step& step, std::vector<LayerTime>* times) const;

  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
  std::vector<const Node*> nodes_;
  std::vector<Tensor> constants_;
  Dims slot_bytes_;
  Memory memory_;
};

}  // namespace offramp::onednn
