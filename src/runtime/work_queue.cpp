#include "runtime/work_queue.h"

#include "support/error.h"
#include "tensor/elements.h"
#include "tensor/fill.h"

namespace offramp {

Gpu& WorkQueue::gpu() {
  if (gpu_ == nullptr) gpu_ = find_gpu(device_);
  if (gpu_ == nullptr) fail("this call needs a GPU, but {}", why_no_gpu());
  return *gpu_;
}

Stream WorkQueue::own_stream() {
  if (!own_stream_) own_stream_ = gpu().create_stream();
  return own_stream_.get();
}

void WorkQueue::switch_stream(std::optional<Stream> stream) {
  const bool must_wait = stream_ != stream && std::exchange(has_left_work_, false);
  const std::optional<Stream> earlier = std::exchange(stream_, stream);
  if (!must_wait) return;
  const std::shared_ptr<void> capture = join_capture();
  gpu().synchronize(earlier.value_or(own_stream_.get()));
}

std::shared_ptr<void> WorkQueue::join_capture() {
  // The default stream cannot be captured.
  return stream_.value_or(nullptr) != nullptr ? gpu().join_capture(stream()) : nullptr;
}

void WorkQueue::note_replay(const Gpu::Replay& again) {
  if (!again) script_.reset();
  if (script_) script_->push_back(again);
}

void WorkQueue::copy(const Tensor& from, const Tensor& to) {
  if (from.element_count() == 0) return;
  if (from.device() == Device::Host || to.device() == Device::Host) script_.reset();
  if (from.device() == Device::Host && to.device() == Device::Host) {
    return convert_elements(from, to);
  }
  add([&gpu = gpu(), to = to.data(), from = from.data(), bytes = from.byte_count()](Stream stream) {
    gpu.copy(to, from, bytes, stream);
  });
  host_awaits_copy_ = host_awaits_copy_ || to.device() == Device::Host;
}

void WorkQueue::finish_copies() {
  if (host_awaits_copy_) finish_call();
}

// Pinned memory is read only when the copy runs.
void WorkQueue::copy_at_once(const Tensor& from, const Tensor& to) {
  const bool is_upload = from.device() == Device::Host && to.device() == Device::Gpu;
  if (!is_upload || !gpu().is_pinned(from.data())) return copy(from, to);
  const auto staged = std::make_shared<Tensor>(copy_of(from));
  copy(*staged, to);
  keep(staged);
}

void WorkQueue::fill(const Tensor& to, const Tensor& element) {
  if (to.device() == Device::Host) return fill_elements(to, element);
  add([&gpu = gpu(), to, element](Stream stream) { gpu.fill(to, element, stream); });
}

bool WorkQueue::leave() {
  has_left_work_ = has_left_work_ || has_work_;
  return std::exchange(has_work_, false);
}

void WorkQueue::finish_call() {
  if (has_work_) finish_all();
}

void WorkQueue::finish_all() {
  const bool must_wait = has_work_ || has_left_work_;
  has_work_ = has_left_work_ = host_awaits_copy_ = false;
  if (must_wait) gpu().synchronize(stream());
}

// Freeing memory waits for all that the GPU has been given.
void WorkQueue::finish_before_capture() {
  if (std::exchange(has_left_work_, false)) gpu().allocate(0).reset();
}

}  // namespace offramp
