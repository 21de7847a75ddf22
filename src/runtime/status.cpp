#include "runtime/status.h"

#include <atomic>
#include <utility>

#include "support/log.h"

namespace offramp {

std::int32_t* MappedWord::address(Gpu& gpu) {
  if (!word_) word_ = gpu.allocate_mapped_word();
  return word_.get();
}

bool MappedWord::is_set() const { return word_ && std::atomic_ref(*word_).load() != 0; }

std::int32_t MappedWord::take() { return is_set() ? std::atomic_ref(*word_).exchange(0) : 0; }

Status::~Status() {
  try {
    raise();
  } catch (const Error& error) {
    log(LogLevel::Error, "nobody read this error: {}", error.what());
  }
}

std::int32_t* Status::word_for(const Plan& plan, Gpu& gpu) {
  faults_ = plan.faults;
  has_state_ = !plan.graph->states().empty();
  return word_.address(gpu);
}

void Status::note_work_on(Stream stream, Gpu& gpu) {
  // PyTorch takes turns with 32 of each priority.
  constexpr std::size_t kMaxStreams = 256;
  if (!streams_.empty() && streams_.back() == stream) return;
  gpu_ = &gpu;
  std::erase(streams_, stream);
  if (streams_.size() == kMaxStreams) streams_.erase(streams_.begin());
  streams_.push_back(stream);
}

void Status::wait() {
  for (const Stream stream : std::exchange(streams_, {})) gpu_->synchronize(stream);
}

void Status::raise() {
  if (const std::int32_t code = word_.take()) fail("{}", describe(code));
}

std::string Status::describe(std::int32_t code) const {
  const std::string& cause = passes::fault_of(*faults_, std::abs(code)).message;
  if (code < 0) {
    return fmt::format(
        "an earlier call was queued behind another thread's that failed, so it gave NaN and left "
        "the state as it was. That one's error was: {}",
        cause);
  }
  return fmt::format(
      "an earlier call failed on the GPU, and gave NaN{}: {}",
      has_state_ ? ", as did those queued behind it, and none changed the state" : "", cause);
}

}  // namespace offramp
