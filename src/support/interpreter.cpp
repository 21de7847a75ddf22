#include "support/interpreter.h"

#include <atomic>

namespace offramp {
namespace {

std::atomic<std::shared_ptr<void> (*)()> releaser = nullptr;

}  // namespace

std::shared_ptr<void> release_interpreter() {
  const auto release = releaser.load();
  return release != nullptr ? release() : nullptr;
}

void set_interpreter_release(std::shared_ptr<void> (*release)()) { releaser = release; }

}  // namespace offramp
