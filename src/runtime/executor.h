#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/graph_cache.h"
#include "runtime/plan.h"
#include "runtime/signature.h"

namespace offramp {

/// Carries out a Plan for one caller. It is what a Context holds.
class Executor {
 public:
  struct Settings {
    std::optional<Stream> stream = std::nullopt;
    std::int64_t threads = 0;
    Gpu* gpu = nullptr;  ///< Null for the machine's own, which is only looked for when needed.
  };

  /// Gives GPU memory for a fresh output, which must be safe to write on the executor's stream.
  using Allocator = std::function<Tensor(DType, const Dims&)>;

  Executor(std::shared_ptr<const Plan> plan, Settings settings);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  NamedTensors run(const NamedTensors& inputs, const Allocator& allocator = nullptr);
  void bind(const NamedTensors& inputs, const NamedTensors& outputs);
  void run_bound();
  void reset();
  Stream stream();

 private:
  /// The caller's side of one run.
  struct Call {
    Signature::Arguments arguments;
    std::vector<std::optional<Tensor>> outputs;  // By position in the graph. Fresh if not given.
    Device fresh_device = Device::Host;
    Allocator allocator = nullptr;
    bool is_bound = false;  // Whether its GPU addresses will come again, so a graph may hold them.
  };

  struct Memory {
    Slots values;
    Slots scratch;
  };

  Gpu& gpu();
  Memory& memory_on(Device device);
  void execute(Call& call);
  void fetch(std::size_t index, const Call& call);
  Tensor place(std::size_t index, Call& call);
  Tensor& destination(std::size_t output, Call& call);
  void run_step(const Plan::Step& step, Runner& runner, Call& call, Device device, Stream stream);
  void run_on_gpu(std::size_t index, Call& call);
  void deliver(Call& call);
  void copy(const Tensor& from, const Tensor& to);
  void finish_copies();

  std::shared_ptr<const Plan> plan_;
  Settings settings_;
  Signature signature_;
  std::shared_ptr<void> own_stream_;
  Memory host_memory_;
  std::optional<Memory> gpu_memory_;
  std::map<const Plan::Step*, std::unique_ptr<Runner>> host_runners_;
  std::map<std::size_t, GraphCache> gpu_stages_;
  std::vector<Tensor> states_;  // Empty until first used, and after a reset.
  std::optional<Call> bound_;

  std::vector<Tensor> buffers_;  // Where each of the plan's buffers is in this run.
  Bindings sizes_;
  bool has_queued_work_ = false;
  bool host_awaits_copy_ = false;
};

}  // namespace offramp
