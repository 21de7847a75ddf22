#pragma once

#include <memory>
#include <vector>

#include "runtime/plan.h"

namespace offramp {

/// A word that the GPU may write at any time.
class MappedWord {
 public:
  /// It is allocated when first asked for.
  std::int32_t* address(Gpu& gpu);

  bool is_set() const;

  /// Returns it, and leaves 0.
  std::int32_t take();

 private:
  std::shared_ptr<std::int32_t> word_;
};

/// Where one caller learns of the faults in its calls that returned before their work was done.
/// It belongs to one thread at a time, and must outlive that work.
class Status {
 public:
  Status() = default;
  Status(const Status&) = delete;
  Status& operator=(const Status&) = delete;

  /// Logs a fault that nobody has read.
  ~Status();

  /// Where a call of that plan leaves its fault.
  std::int32_t* word_for(const Plan& plan, Gpu& gpu);

  void note_work_on(Stream stream, Gpu& gpu);

  /// Waits for the streams that have been noted since the last time.
  void wait();

  bool has_fault() const { return word_.is_set(); }

  /// Fails if there is a fault, which is then forgotten.
  void raise();

 private:
  std::string describe(std::int32_t code) const;

  MappedWord word_;
  std::shared_ptr<const Plan::Faults> faults_;
  bool has_state_ = false;
  Gpu* gpu_ = nullptr;
  std::vector<Stream> streams_;  // The most recent last.
};

}  // namespace offramp
