#include "backends/cuda/run/constants.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "backends/cuda/run/loaded_schedule.h"
#include "backends/cuda/run/sized_variant.h"
#include "device/slots.h"
#include "support/digest.h"

namespace offramp::cuda {
namespace {

using Shared = std::shared_ptr<const Tensor>;

/// The constants that are on any GPU, by a key that says how they were made.
class Registry {
 public:
  Shared find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = known_.find(key);
    return found != known_.end() ? found->second.lock() : nullptr;
  }

  void add(const std::string& key, const Shared& constant) {
    const std::scoped_lock lock(mutex_);
    if (known_.size() >= sweep_at_) {
      std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = 2 * known_.size() + 1;
    }
    known_[key] = constant;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Tensor>> known_;
  std::size_t sweep_at_ = 0;
};

Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

/// How a constant is made.
struct Recipe {
  std::string key;
  std::vector<Tensor> sources;  ///< On the host. The key names their addresses, so they must stay.
  const Step* step = nullptr;   ///< Or else it is its one source.
  std::size_t readers = 0;      ///< That have yet to run. A step of the schedule never has.
};

class Setup final : public Site {
 public:
  Setup(const LoadedSchedule& loaded, Bindings& none, Stream stream)
      : Site(loaded, none, stream),
        schedule_(loaded.schedule()),
        recipes_(schedule_.constants),
        constants_(schedule_.constants),
        scratch_(&gpu) {
    for (const Task& task : schedule_.tasks) used_.push_back(task.used_operands());
    for (const Upload& upload : schedule_.uploads) {
      const Tensor& source = upload.tensor;
      recipes_.at(upload.constant) = {
          fmt::format("{} {} {}", fmt::ptr(&gpu), fmt::ptr(source.data()), source.byte_count()),
          {source}};
    }
    for (const Step& step : schedule_.setup) learn(step);
  }

  Constants run() && {
    for (const Step& step : schedule_.steps)
      for_each_constant_read(step, [&](auto read) { want(read); });
    for (const Step& step : schedule_.setup) {
      const auto is_missing = [&](const Place& place) {
        return recipes_[place.index].readers > 0 && constants_[place.index] == nullptr;
      };
      if (std::ranges::any_of(results_of(step), is_missing)) perform(step);
    }
    for (const Upload& upload : schedule_.uploads) {
      if (recipes_[upload.constant].readers > 0) provide(upload.constant);
    }
    gpu.synchronize(stream);
    // Only now are they whole.
    for (std::size_t index = 0; index < constants_.size(); ++index) {
      if (constants_[index] != nullptr) registry().add(recipes_[index].key, constants_[index]);
    }
    return std::move(constants_);
  }

  void* address(Operand operand) override {
    return constants_[step_->operands[operand].index]->data();
  }

  void* workspace(std::size_t bytes, std::size_t part) override {
    return scratch_.tensor(part, DType::UInt8, {static_cast<std::int64_t>(bytes)}).data();
  }

  std::any& kept() override { return kept_; }

 private:
  std::span<const Place> results_of(const Step& step) const {
    return std::span(step.operands).subspan(schedule_.tasks[step.task].reads);
  }

  void for_each_constant_read(const Step& step,
                              const std::function<void(std::size_t)>& visit) const {
    for (Operand operand = 0; operand < schedule_.tasks[step.task].reads; ++operand) {
      const Place& place = step.operands[operand];
      if (place.memory == Memory::Constant && used_[step.task][operand]) visit(place.index);
    }
  }

  void learn(const Step& step) {
    Digest digest;
    digest.add(fmt::format("{} {}", fmt::ptr(&gpu), schedule_.tasks[step.task].signature));
    std::vector<Tensor> sources;
    for_each_constant_read(step, [&](std::size_t read) {
      digest.add(recipes_[read].key);
      std::ranges::copy(recipes_[read].sources, std::back_inserter(sources));
    });
    for (const Place& place : results_of(step)) {
      recipes_[place.index] = {digest.add("result").text(), sources, &step};
    }
  }

  /// Counts a reader, and finds out what must be made for it.
  void want(std::size_t constant) {
    std::vector<std::size_t> pending = {constant};
    while (!pending.empty()) {
      const std::size_t next = pending.back();
      pending.pop_back();
      Recipe& recipe = recipes_[next];
      if (recipe.readers++ > 0) continue;
      constants_[next] = registry().find(recipe.key);
      if (constants_[next] != nullptr || recipe.step == nullptr) continue;
      for_each_constant_read(*recipe.step, [&](std::size_t read) { pending.push_back(read); });
    }
  }

  void allocate(std::size_t constant, DType dtype, const Dims& shape) {
    const auto held = std::make_shared<std::pair<Tensor, std::vector<Tensor>>>(
        allocate_tensor(dtype, shape, &gpu), recipes_[constant].sources);
    constants_[constant] = {held, &held->first};
  }

  void provide(std::size_t constant) {
    if (constants_[constant] != nullptr) return;
    const Tensor& source = recipes_[constant].sources.at(0);
    allocate(constant, source.dtype(), source.shape());
    gpu.copy(constants_[constant]->data(), source.data(), source.byte_count(), stream);
  }

  void perform(const Step& step) {
    const Task& task = schedule_.tasks[step.task];
    for_each_constant_read(step, [&](std::size_t read) { provide(read); });
    for (Operand result = task.reads; result < task.operands.size(); ++result) {
      const Type& type = task.operands[result];
      allocate(step.operands[result].index, type.dtype, evaluate(type.shape));
    }
    step_ = &step;
    SizedVariant::best_of(task, sizes, gpu).enqueue(*this);
    // A kernel may read constants before the one ahead of it has ended.
    gpu.synchronize(stream);
    for_each_constant_read(step, [&](std::size_t read) {
      if (--recipes_[read].readers == 0) constants_[read] = nullptr;
    });
    for (const Place& place : results_of(step)) {
      if (recipes_[place.index].readers == 0) constants_[place.index] = nullptr;
    }
  }

  const Schedule& schedule_;
  std::vector<std::vector<bool>> used_;  // For each task.
  std::vector<Recipe> recipes_;
  Constants constants_;
  Slots scratch_;
  const Step* step_ = nullptr;
  std::any kept_;
};

}  // namespace

Constants make_constants(const LoadedSchedule& loaded) {
  Bindings none;
  const std::shared_ptr<void> stream = loaded.gpu().create_stream();
  return Setup(loaded, none, stream.get()).run();
}

}  // namespace offramp::cuda
