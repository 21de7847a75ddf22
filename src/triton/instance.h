#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "triton/exchange.h"
#include "triton/model.h"

namespace offramp::triton {

/// One context of a model. Triton gives it a thread, and if it has state, one sequence at a time.
class Instance {
 public:
  Instance(TRITONBACKEND_ModelInstance* instance, Model& model);

  /// Answers each of them.
  void execute(std::span<Exchange> exchanges) noexcept;

 private:
  /// The requests that shared a run, for Triton's statistics. Times are in nanoseconds.
  struct Batch {
    std::uint64_t start = 0;
    std::uint64_t compute_start = 0;
    std::uint64_t compute_end = 0;
    std::size_t answered = 0;
    std::size_t rows = 0;
  };

  void run(std::span<Exchange> exchanges);
  void enter_sequence(const Exchange& exchange);
  void reply(Exchange& exchange, const OfframpAnswer& answer) noexcept;
  void finish(Exchange& exchange, TRITONSERVER_Error* error) noexcept;
  Place place() const { return {*program_, *context_, gpu_}; }

  TRITONBACKEND_ModelInstance* instance_;
  bool has_batches_;
  bool keeps_state_ = false;
  std::optional<int> gpu_;
  std::shared_ptr<const OfframpProgram> program_;
  Owned<OfframpContext, offramp_context_release> context_;
  std::string sequence_;  // Whose state the context holds.
  Batch batch_;
};

}  // namespace offramp::triton
