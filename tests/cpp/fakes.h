#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "compiler/pipeline.h"

namespace offramp {

/// A GPU in host memory. Its work runs only when it is waited for, so a missing wait shows.
class FakeGpu final : public Gpu {
 public:
  using Work = std::vector<std::function<void()>>;

  static void enqueue(Stream stream, std::function<void()> work);

  const Properties& properties() const override { return properties_; }
  std::shared_ptr<void> make_current() override { return nullptr; }
  std::shared_ptr<void> allocate(std::size_t bytes) override;
  std::shared_ptr<void> allocate_pinned(std::size_t bytes) override { return allocate(bytes); }
  std::shared_ptr<void> create_stream() override;
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override;
  std::shared_ptr<std::int32_t> allocate_mapped_word() override;
  bool is_pinned(const void* /*address*/) override { return true; }
  void fill(const Tensor& to, const Tensor& element, Stream stream) override;
  void overwrite(const Overwriting& overwriting, Stream stream) override;
  void settle(const Settlement& settlement, Stream stream) override;
  void synchronize(Stream stream) override;
  std::function<bool()> mark(Stream stream) override;
  std::shared_ptr<void> join_capture(Stream stream) override;
  Replay capture(const std::function<void(Stream)>& enqueue) override;
  double time(Stream stream, const std::function<void()>& enqueue) override;
  std::size_t free_memory() override { return spare_bytes; }
  Launcher& launcher() override { fail("a fake GPU runs no kernels"); }

  /// Milliseconds, which only the work of a FakeBackend adds to.
  static inline double clock = 0;

  Stream callers_capture = nullptr;  ///< A stream whose work a test keeps, to run it many times.

  std::size_t spare_bytes = 0;

  int allocations = 0;
  int waits = 0;
  int timings = 0;
  int copies = 0;
  int captures = 0;
  int replays = 0;

 private:
  Properties properties_ = {"a fake GPU"};
  std::vector<std::shared_ptr<Work>> streams_;
};

/// Runs the reference kernels on a FakeGpu.
class FakeBackend final : public Backend {
 public:
  std::string_view name() const override { return title; }
  Device device() const override { return Device::Gpu; }
  bool builds_engines() const override { return has_engines; }
  Support supports(const Node& node) const override;
  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region,
                                      const CompileContext& context) const override;

  std::string title = "fake";
  bool has_engines = true;
  bool keeps_graphs = false;
  std::size_t scratch_per_row = 0;     ///< What its runners reserve, times the size "n".
  std::set<std::string> declines;      ///< Labels of operators.
  std::set<std::string> cannot_build;  ///< A region that holds all these labels fails to build.
  mutable std::atomic<int> builds = 0;
  mutable std::atomic<int> failed_builds = 0;

  double region_cost = 0;                  ///< In milliseconds.
  std::map<std::string, double> costs;     ///< Likewise, by label.
  double element_cost = 0;                 ///< Likewise, for each element of the first output.
  double new_size_cost = 0;                ///< Likewise, when a region first meets some sizes.
  std::int64_t largest_size = kMaxExtent;  ///< That its regions are built for.
  mutable std::atomic<std::size_t> most_nodes = 0;  ///< In any region that it has built.
  mutable std::atomic<int> rehearsals = 0;
  mutable std::atomic<int> questions = 0;
  std::function<void()> on_activating = [] {};
  std::function<void(const std::vector<Tensor>& outputs)> after_running = [](const auto&) {};
};

/// Such as "fake: abs neg | reference: exp".
std::string regions(const Compilation& compiled);

}  // namespace offramp
