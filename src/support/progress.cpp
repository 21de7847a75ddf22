#include "support/progress.h"

#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>

#include "support/log.h"

namespace offramp {
namespace {

bool is_shown() {
  return log_level() <= LogLevel::Info ||
         (log_level() == LogLevel::Warning && isatty(STDERR_FILENO) != 0);
}

void show(const std::string& line) {
  if (log_level() <= LogLevel::Info) return write_log(LogLevel::Info, line);
  std::fputs(fmt::format("offramp: {}\n", line).c_str(), stderr);
}

}  // namespace

/// A thread of its own, since the one at work may be deep in another library.
class Progress::Reporter {
 public:
  using Entry = std::list<std::string>::iterator;

  static std::shared_ptr<Reporter> shared(std::chrono::milliseconds period) {
    static auto& mutex = *new std::mutex;
    static auto& living = *new std::weak_ptr<Reporter>;
    const std::scoped_lock lock(mutex);
    std::shared_ptr<Reporter> reporter = living.lock();
    if (!reporter) living = reporter = std::make_shared<Reporter>(period);
    return reporter;
  }

  explicit Reporter(std::chrono::milliseconds period)
      : thread_([this, period](const std::stop_token& stop) { report(stop, period); }) {}

  Entry add(std::string work) {
    const std::scoped_lock lock(mutex_);
    return work_.insert(work_.end(), std::move(work));
  }

  void remove(Entry entry) {
    const std::scoped_lock lock(mutex_);
    work_.erase(entry);
  }

 private:
  void report(const std::stop_token& stop, std::chrono::milliseconds period) {
    std::condition_variable_any sleep;
    std::unique_lock lock(mutex_);
    for (auto elapsed = period;; elapsed += period) {
      if (sleep.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) return;
      if (work_.empty()) continue;
      show(fmt::format("{} ({} s so far)", fmt::join(work_, ": "), elapsed.count() / 1000));
    }
  }

  std::mutex mutex_;
  std::list<std::string> work_;
  std::jthread thread_;
};

Progress::Progress(std::string work, std::chrono::milliseconds period) {
  if (!is_shown()) return;
  reporter_ = Reporter::shared(period);
  entry_ = reporter_->add(std::move(work));
}

Progress::~Progress() {
  if (!reporter_) return;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  log(LogLevel::Debug, "{} took {:.3f} s", *entry_, elapsed.count());
  reporter_->remove(entry_);
}

}  // namespace offramp
