// Keeps what the libraries answered.

#include <algorithm>
#include <map>
#include <mutex>

#include "backends/cuda/libraries/loader.h"
#include "backends/cuda/libraries/nvidia/candidates.h"
#include "device/machine.h"
#include "support/error.h"
#include "support/log.h"

namespace offramp::cuda {
namespace {

constexpr std::size_t kMaxProblems = 1024;

/// The candidates for one problem. Each is built when it is first asked for.
class Ranking {
 public:
  template <class Problem>
  std::shared_ptr<const Algorithm> at(const Problem& problem, std::size_t rank) {
    const std::scoped_lock lock(mutex_);
    if (!std::exchange(listed_, true)) {
      attempt([&] { unbuilt_ = candidates(problem); });
      built_.resize(unbuilt_.size());
    }
    for (; rank < built_.size(); ++rank) {
      if (const Candidate build = std::exchange(unbuilt_[rank], nullptr)) {
        attempt([&] { built_[rank] = build(); });
      }
      if (built_[rank]) return built_[rank];
    }
    return nullptr;
  }

 private:
  static void attempt(const std::function<void()>& action) {
    try {
      action();
    } catch (const Error& error) {
      log(LogLevel::Debug, "a library's algorithm is passed over: {}", error.what());
    }
  }

  std::mutex mutex_;
  bool listed_ = false;
  std::vector<Candidate> unbuilt_;
  std::vector<std::shared_ptr<const Algorithm>> built_;
};

/// An algorithm belongs to the GPU that was current. When full, it forgets the problem that was
/// last asked about longest ago.
template <class Problem>
class Rankings {
 public:
  std::shared_ptr<const Algorithm> find(const Problem& problem, int rank) {
    return of(problem)->at(problem, rank);
  }

 private:
  struct Entry {
    std::shared_ptr<Ranking> ranking = std::make_shared<Ranking>();
    std::uint64_t last_use = 0;
  };

  std::shared_ptr<Ranking> of(const Problem& problem) {
    const int gpu = current_gpu().properties().index;
    const std::scoped_lock lock(mutex_);
    Entry& entry = entries_[{gpu, problem}];
    entry.last_use = ++uses_;
    if (entries_.size() > kMaxProblems) {
      const auto last_use = [](const auto& item) { return item.second.last_use; };
      entries_.erase(std::ranges::min_element(entries_, {}, last_use));
    }
    return entry.ranking;
  }

  std::mutex mutex_;
  std::map<std::pair<int, Problem>, Entry> entries_;
  std::uint64_t uses_ = 0;
};

/// Whether a library loads. It is tried once, when it is first needed.
struct Status {
  bool works = true;
  std::string description;

  Status(std::string_view name, std::string (*version)()) {
    try {
      const std::shared_ptr<void> current = current_gpu().make_current();
      description = fmt::format("{} {}", name, version());
    } catch (const Error& error) {
      works = false;
      description = fmt::format("{} is not used: {}", name, error.what());
      log(LogLevel::Info, "{}", description);
    }
  }
};

const Status& cublas() {
  static const Status status("cuBLASLt", cublas_version);
  return status;
}

const Status& cudnn() {
  static const Status status("cuDNN", cudnn_version);
  return status;
}

class NvidiaLibraries final : public Libraries {
 public:
  std::shared_ptr<const Algorithm> find(const MatrixProblem& problem, int rank) override {
    return cublas().works ? products_.find(problem, rank) : nullptr;
  }

  std::shared_ptr<const Algorithm> find(const ConvolutionProblem& problem, int rank) override {
    return enter_cudnn() ? convolutions_.find(problem, rank) : nullptr;
  }

  std::shared_ptr<const Algorithm> find(const AttentionProblem& problem, int rank) override {
    return enter_cudnn() ? attentions_.find(problem, rank) : nullptr;
  }

  std::vector<std::string> describe() override {
    return {cublas().description, cudnn().description};
  }

 private:
  static bool enter_cudnn() {
    if (cudnn().works) prepare_thread_for_cudnn();
    return cudnn().works;
  }

  Rankings<MatrixProblem> products_;
  Rankings<ConvolutionProblem> convolutions_;
  Rankings<AttentionProblem> attentions_;
};

}  // namespace
}  // namespace offramp::cuda

offramp::cuda::Libraries* offramp_create_cuda_libraries() {
  return new offramp::cuda::NvidiaLibraries;
}
