#pragma once

#include <functional>
#include <future>
#include <mutex>
#include <vector>

namespace offramp {

/// Compiles side by side, but whatever may time kernels has the GPU to itself.
class Turns {
 public:
  /// Returns once the GPU is the caller's, which it stays until that work ends.
  using AwaitGpu = std::function<void()>;

  explicit Turns(std::int64_t threads) : threads_(threads) {}

  /// For building engines, which may use the GPU from the start. These are all added first.
  void lead(std::function<void()> work);

  void follow(std::function<void(const AwaitGpu&)> work);

  /// Waits for all, and throws what any threw.
  void finish();

 private:
  std::shared_future<void> start(std::function<void()> work) const;

  std::int64_t threads_;
  std::mutex gpu_;
  std::vector<std::shared_future<void>> leaders_;
  std::vector<std::shared_future<void>> followers_;
};

}  // namespace offramp
