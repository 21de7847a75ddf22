#include "backends/cuda/run/runner.h"

#include <algorithm>
#include <list>
#include <typeinfo>

#include "backends/cuda/run/counters.h"
#include "backends/cuda/run/replay.h"
#include "backends/cuda/run/sized_variant.h"
#include "backends/cuda/run/timing.h"
#include "support/interrupt.h"
#include "support/trace.h"

namespace offramp::cuda {
namespace {

constexpr std::size_t kMaxShapes = 64;

// So few launches take no longer than one of a graph.
constexpr std::size_t kFewSteps = 2;

void* scratch_memory(Slots& scratch, std::size_t slot, std::size_t bytes) {
  return scratch.tensor(slot, DType::UInt8, {static_cast<std::int64_t>(bytes)}).data();
}

/// A run of a schedule in a frame.
class FrameSite : public Site {
 public:
  FrameSite(const LoadedSchedule& loaded, Frame& frame, std::vector<std::any>& kept)
      : Site(loaded, frame.sizes, frame.stream), frame_(frame), kept_(kept) {
    is_captured = frame.is_captured;
  }

  /// Queues a step, in the variant that is `chosen` already or that it then chooses.
  void enqueue(std::size_t index, std::optional<SizedVariant>& chosen) {
    const Step& step = loaded.schedule().steps[index_ = index];
    try {
      const TraceRange range(loaded.trace_name(index));
      const Task& task = loaded.schedule().tasks[step.task];
      if (!chosen) chosen = SizedVariant::best_of(task, sizes, loaded);
      chosen->enqueue(*this);
      if (task.waits) loaded.schedule().symbols.value().check(sizes);
    } catch (const Error& error) {
      if (typeid(error) != typeid(Error)) throw;
      fail("{}: {}", step.source, error.what());
    }
  }

  void* workspace(std::size_t bytes, std::size_t part) override {
    return scratch_memory(frame_.scratch, loaded.schedule().slots + part, bytes);
  }

  std::any& kept() override { return kept_[index_]; }

 protected:
  const Step& step() const { return loaded.schedule().steps[index_]; }
  Frame& frame() const { return frame_; }

 private:
  Frame& frame_;
  std::vector<std::any>& kept_;
  std::size_t index_ = 0;
};

/// For a schedule that waits: each step may find sizes that the next needs.
class StepwiseRunner final : public Runner {
 public:
  explicit StepwiseRunner(const LoadedSchedule& loaded)
      : loaded_(loaded), kept_(loaded.schedule().steps.size()) {}

  void run(Frame& frame) override {
    check_interrupt();
    LazySite site(loaded_, frame, kept_);
    site.counters = counters_.get();
    for (std::size_t step = 0; step < kept_.size(); ++step) {
      std::optional<SizedVariant> chosen;
      site.enqueue(step, chosen);
    }
    // An empty output has no kernel to ask for it.
    for (std::size_t index = 0; index < loaded_.schedule().outputs.size(); ++index)
      frame.output(index);
  }

 private:
  struct LazySite final : FrameSite {
    using FrameSite::FrameSite;

    void* address(Operand operand) override {
      const auto [memory, index] = step().operands[operand];
      switch (memory) {
        case Memory::Input: return frame().inputs[index].data();
        case Memory::Output: return frame().output(index).data();
        case Memory::Constant: return loaded.constant(index);
        case Memory::Scratch: break;
      }
      const Type& type = loaded.schedule().tasks[step().task].operands[operand];
      return frame().scratch.tensor(index, type.dtype, evaluate(type.shape, sizes)).data();
    }
  };

  const LoadedSchedule& loaded_;
  std::vector<std::any> kept_;
  std::shared_ptr<void> counters_ = create_counters(loaded_);
};

/// For a schedule whose sizes are all known before it starts.
class ReplayingRunner final : public Runner {
 public:
  explicit ReplayingRunner(const LoadedSchedule& loaded)
      : loaded_(loaded), schedule_(loaded.schedule()), table_(loaded.table()) {}

  void run(Frame& frame) override {
    check_interrupt();
    Recurring& shape = recall(frame.sizes);
    KnownSite site(*this, frame, shape);
    const Replay::Enqueue enqueue = [&](std::size_t step) {
      site.enqueue(step, variant_of(step, shape));
    };
    if (!frame.is_captured && schedule_.steps.size() > kFewSteps) {
      note_moves(shape, frame.scratch);
      shape.replay.run(site, enqueue);
      // Its steps may have taken more memory, but did so before any capture.
      shape.scratch_generation = frame.scratch.generation();
      return;
    }
    for (std::size_t step = 0; step < schedule_.steps.size(); ++step) enqueue(step);
  }

  void reserve(const Bindings& largest, Slots& scratch) override {
    const std::vector<std::size_t> bytes = table_.slot_bytes(largest);
    for (std::size_t slot = 0; slot < bytes.size(); ++slot)
      scratch_memory(scratch, slot, bytes[slot]);
    if (const std::size_t workspace = loaded_.repertoire().workspace_bytes(largest))
      scratch_memory(scratch, schedule_.slots, workspace);
  }

  bool can_capture(Stream /*stream*/) override {
    if (shapes_.empty()) return false;
    for (const std::optional<SizedVariant>& chosen : shapes_.front().variants) {
      if (chosen) chosen->prepare_thread();
    }
    return true;
  }

  std::vector<LayerTime> profile(Frame& frame) override {
    constexpr int kRepeats = 8;
    Recurring& shape = recall(frame.sizes);
    KnownSite site(*this, frame, shape);
    std::vector<LayerTime> times;
    for (const Step& step : schedule_.steps) {
      std::optional<SizedVariant>& chosen = variant_of(times.size(), shape);
      const auto enqueue = [&](int /*repeat*/) { site.enqueue(times.size(), chosen); };
      enqueue(0);
      const double time = time_in_graph(site, kRepeats, enqueue) / 1000;
      const std::string& label = schedule_.tasks[step.task].label;
      times.push_back({fmt::format("{} ({})", label, chosen.value().name()), step.nodes, time});
    }
    return times;
  }

 private:
  /// What is kept of one set of sizes, in case it comes again.
  struct Recurring {
    Bindings sizes;
    std::vector<std::size_t> slot_bytes;
    std::vector<std::optional<SizedVariant>> variants;  // For each task, once a step has needed it.
    std::vector<std::any> kept;                         // For each step.
    Replay replay;
    std::size_t scratch_generation = 0;
    std::vector<void*> addresses = {};  // Of its last replay.
  };

  class KnownSite final : public FrameSite {
   public:
    KnownSite(ReplayingRunner& runner, Frame& frame, Recurring& shape)
        : FrameSite(runner.loaded_, frame, shape.kept), runner_(runner) {
      counters = runner.counters_.get();
      std::vector<void*>& addresses = runner.addresses_;
      addresses.clear();
      for (const Tensor& input : frame.inputs) addresses.push_back(input.data());
      for (std::size_t index = 0; index < runner.schedule_.outputs.size(); ++index) {
        addresses.push_back(frame.output(index).data());
      }
      for (std::size_t slot = 0; slot < shape.slot_bytes.size(); ++slot) {
        addresses.push_back(scratch_memory(frame.scratch, slot, shape.slot_bytes[slot]));
      }
    }

    void* address(Operand operand) override {
      const Place& place = step().operands[operand];
      if (place.memory == Memory::Constant) return loaded.constant(place.index);
      return runner_.addresses_[runner_.table_.position(place)];
    }

   private:
    const ReplayingRunner& runner_;
  };

  std::optional<SizedVariant>& variant_of(std::size_t step, Recurring& shape) const {
    return shape.variants[schedule_.steps[step].task];
  }

  /// Fixed sizes are sure to recur. The first of any others are most likely a rehearsal's, and a
  /// thread that it left in the driver would hold up the first real call.
  Replay::Haste haste_for(const Bindings& sizes) const {
    if (sizes.empty()) return Replay::Haste::AtOnce;
    return shapes_.empty() ? Replay::Haste::Waiting : Replay::Haste::None;
  }

  Recurring& recall(const Bindings& sizes) {
    const auto known = std::ranges::find(shapes_, sizes, &Recurring::sizes);
    if (known != shapes_.end()) {
      shapes_.splice(shapes_.begin(), shapes_, known);
      return *known;
    }
    if (shapes_.size() == kMaxShapes) {
      // Of the older half, one that came only once goes first.
      const auto has_graphs = [](const Recurring& shape) { return shape.replay.has_graphs(); };
      const auto middle = std::next(shapes_.rbegin(), kMaxShapes / 2);
      const auto passing = std::find_if_not(shapes_.rbegin(), middle, has_graphs);
      shapes_.erase(std::prev(passing != middle ? passing.base() : shapes_.end()));
    }
    return shapes_.emplace_front(sizes, table_.slot_bytes(sizes),
                                 std::vector<std::optional<SizedVariant>>(schedule_.tasks.size()),
                                 std::vector<std::any>(schedule_.steps.size()),
                                 Replay(schedule_.steps.size(), haste_for(sizes)));
  }

  void note_moves(Recurring& shape, const Slots& scratch) {
    if (std::exchange(shape.scratch_generation, scratch.generation()) != scratch.generation())
      shape.replay.forget_graphs();
    if (shape.addresses == addresses_) return;
    for (std::size_t position = 0; position < shape.addresses.size(); ++position) {
      if (shape.addresses[position] == addresses_[position]) continue;
      if (!table_.is_callers(position)) {
        shape.replay.forget_graphs();
        continue;
      }
      for (const std::size_t step : table_.steps_at(position)) {
        const std::optional<SizedVariant>& chosen = variant_of(step, shape);
        shape.replay.note_move(step, chosen && chosen->can_be_patched());
      }
    }
    shape.addresses = addresses_;
  }

  const LoadedSchedule& loaded_;
  const Schedule& schedule_;
  const AddressTable& table_;
  std::shared_ptr<void> counters_ = create_counters(loaded_);
  std::list<Recurring> shapes_;   // The latest first.
  std::vector<void*> addresses_;  // Of this run.
};

}  // namespace

std::unique_ptr<Runner> create_runner(const LoadedSchedule& loaded) {
  if (loaded.schedule().waits()) return std::make_unique<StepwiseRunner>(loaded);
  return std::make_unique<ReplayingRunner>(loaded);
}

}  // namespace offramp::cuda
