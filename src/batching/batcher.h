#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "batching/rows.h"
#include "device/slots.h"
#include "runtime/executor.h"

namespace offramp::batching {

/// Runs many requests in as few calls as a program allows. For one thread at a time.
class Batcher {
 public:
  struct Request {
    std::size_t number = 0;  ///< The caller's own.
    NamedTensors inputs;
  };

  struct Answer {
    std::size_t request = 0;
    NamedTensors outputs = {};  ///< Their memory lasts until the reply returns.
    std::exception_ptr error = nullptr;
    std::size_t merged = 1;  ///< How many requests shared the call.
  };

  using Reply = std::function<void(const Answer&)>;

  /// `copies` follows the work that makes the inputs. All four must outlive this.
  Batcher(Executor& executor, const Signature& signature, const Rows& rows, WorkQueue& copies);

  /// Gives each request what it would get alone, be that an error.
  void run(std::span<const Request> requests, const Reply& reply);

 private:
  struct Member {
    std::size_t request = 0;
    NamedTensors inputs;
    std::int64_t rows = 0;  ///< 0 if it goes to the program as it is. Else its inputs are in order.
  };

  Member member_for(const Request& request) const;
  std::vector<std::vector<Member>> group(std::span<const Request> requests) const;
  void answer(std::span<const Member> members, const Reply& reply);
  std::vector<Tensor> join(std::span<const Member> members);
  NamedTensors call(std::span<const Tensor> inputs);
  Slots& slots_on(Device device);

  Executor& executor_;
  const Signature& signature_;
  const Rows& rows_;
  WorkQueue& copies_;
  std::vector<Port> inputs_ = signature_.inputs();
  std::vector<Port> outputs_ = signature_.outputs();
  Slots on_host_;  // Each has one for every input, and then for every output.
  std::optional<Slots> on_gpu_;
};

}  // namespace offramp::batching
