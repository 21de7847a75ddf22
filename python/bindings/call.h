#pragma once

#include <functional>
#include <span>
#include <unordered_map>

#include "bindings/pytorch.h"
#include "compiler/compiled_model.h"

namespace offramp::python {

/// What a context holds.
struct HeldExecutor {
  std::shared_ptr<Executor> executor;
  bool has_own_stream = false;  ///< If so, each call waits for its work.

  Executor* operator->() const { return executor.get(); }
};

void bind_states(nb::class_<HeldExecutor>& executor);

/// What its calls run, or null if it is for another GPU, and so must first be compiled again.
std::shared_ptr<const Plan> plan_at_hand(CompiledModel& model);

/// Whether a call on the caller's stream does nothing but launch kernels that are ready.
bool only_launches(CompiledModel& model);

/// One run, from Python's values to Python's results.
///
/// If a value is PyTorch's and on a GPU, the call is one for PyTorch's current stream. On that
/// stream it reads tensors where they lie, and writes results that PyTorch's allocator gave.
class Call {
 public:
  /// Lends an executor for a stream, or for one of its own. It is called without Python's lock.
  using Lender = std::function<std::shared_ptr<Executor>(std::optional<Stream>)>;

  /// `values` choose the stream, and the library of the results. They must outlive the call.
  Call(Lender lender, std::span<const nb::object> values);
  Call(const HeldExecutor& context, std::span<const nb::object> values);

  /// The input `port`, from `value`, which must outlive the call.
  Tensor read(const Port& port, nb::handle value);

  /// For a tensor of PyTorch's that the caller views by itself, and has made no stream wait for.
  /// Its memory is kept from other streams until this one has read it.
  void protect(nb::handle tensor);

  /// Takes the inputs in the model's order, and gives the outputs in the model's order. One that
  /// `only_launches` is spared the system call that it takes to watch for Ctrl-C.
  /// Of `written_back`, as an executor takes it, an output that is its input gives None.
  nb::list run(std::span<const Tensor> inputs, bool only_launches,
               std::span<const CallFrame::Shared> written_back = {});

 private:
  Stream stream();
  Tensor allocate(DType dtype, const Dims& shape);
  nb::object find_allocated(const Tensor& output);

  Lender lender_;
  std::shared_ptr<Executor> executor_;
  std::span<const nb::object> values_;

  PyTorch* torch_ = nullptr;  // Null unless the call is in step with PyTorch's stream on `gpu_`.
  int gpu_ = 0;
  std::optional<Stream> torch_stream_;  // If the call is on that stream itself.
  std::vector<nb::handle> protected_;
  std::unordered_map<const void*, nb::object> allocated_;
};

}  // namespace offramp::python
