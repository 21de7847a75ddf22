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
  std::shared_ptr<const Algorithm> at(const Problem& problem, std::size_t rank, bool may_compile) {
    const std::scoped_lock lock(mutex_);
    if (!std::exchange(listed_, true)) {
      attempt([&] {
        unbuilt_ = std::visit([](const auto& held) { return candidates(held); }, problem);
      });
      built_.resize(unbuilt_.size());
    }
    for (; rank < built_.size(); ++rank) {
      if (!may_compile && !unbuilt_[rank].is_precompiled) continue;
      if (const auto build = std::exchange(unbuilt_[rank].build, nullptr)) {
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
class Rankings {
 public:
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

 private:
  struct Entry {
    std::shared_ptr<Ranking> ranking = std::make_shared<Ranking>();
    std::uint64_t last_use = 0;
  };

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
  std::shared_ptr<const Algorithm> find(const Problem& problem, int rank) override {
    return find(problem, rank, /*may_compile=*/true);
  }

  std::shared_ptr<const Algorithm> find_precompiled(const Problem& problem, int rank) override {
    return find(problem, rank, /*may_compile=*/false);
  }

  std::vector<std::string> describe() override {
    return {cublas().description, cudnn().description};
  }

 private:
  std::shared_ptr<const Algorithm> find(const Problem& problem, int rank, bool may_compile) {
    const Status& library = std::holds_alternative<MatrixProblem>(problem) ? cublas() : cudnn();
    if (!library.works) return nullptr;
    return rankings_.at(problem.index()).of(problem)->at(problem, rank, may_compile);
  }

  std::array<Rankings, std::variant_size_v<Problem>> rankings_;
};

}  // namespace
}  // namespace offramp::cuda

offramp::cuda::Libraries* offramp_create_cuda_libraries() {
  return new offramp::cuda::NvidiaLibraries;
}
