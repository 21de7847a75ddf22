#include "backends/cuda/run/constants.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "backends/cuda/run/loaded_schedule.h"
#include "backends/cuda/run/sized_variant.h"
#include "device/packed_memory.h"
#include "device/slots.h"
#include "device/transfer.h"
#include "support/digest.h"

namespace offramp::cuda {
namespace {

using Shared = std::shared_ptr<const Tensor>;

/// So much is uploaded at once of what only the setup reads.
constexpr std::size_t kPassingBytes = 256 << 20;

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
  Type type;
  std::vector<Tensor> sources;  ///< On the host. The key names their addresses, so they must stay.
  const Step* step = nullptr;   ///< Or else it is its one source.
  std::size_t first = 0;        ///< The first constant with this key, which stands for it.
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
    for (const auto& [constant, source, weight] : schedule_.uploads) {
      define(constant,
             {fmt::format("{} {} {}", fmt::ptr(&gpu), fmt::ptr(source.data()), source.byte_count()),
              type_of(source),
              {source}});
    }
    for (const Step& step : schedule_.setup) learn(step);
  }

  Constants run() && {
    std::set<std::size_t> kept;
    for (const Step& step : schedule_.steps) {
      for_each_constant_read(step, [&](std::size_t read) {
        want(read);
        kept.insert(read);
      });
    }
    std::vector<const Step*> needed;
    for (const Step& step : schedule_.setup) {
      const auto is_missing = [&](const Place& place) {
        return recipes_[place.index].readers > 0 && constants_[place.index] == nullptr;
      };
      if (std::ranges::any_of(results_of(step), is_missing)) needed.push_back(&step);
    }
    provide(kept);
    for (std::span rest(needed); !rest.empty();) rest = rest.subspan(perform_some(rest));

    // Only now are they whole.
    for (std::size_t index = 0; index < constants_.size(); ++index) {
      if (recipes_[index].key.empty()) continue;
      constants_[index] = constants_[recipes_[index].first];
      if (constants_[index] != nullptr) registry().add(recipes_[index].key, constants_[index]);
    }
    return std::move(constants_);
  }

  void* address(Operand operand) override {
    return constants_[recipes_[step_->operands[operand].index].first]->data();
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
      if (place.memory == Memory::Constant && used_[step.task][operand])
        visit(recipes_[place.index].first);
    }
  }

  void define(std::size_t constant, Recipe recipe) {
    recipe.first = firsts_.try_emplace(recipe.key, constant).first->second;
    recipes_.at(constant) = std::move(recipe);
  }

  void learn(const Step& step) {
    const Task& task = schedule_.tasks[step.task];
    Digest digest;
    digest.add(fmt::format("{} {}", fmt::ptr(&gpu), task.signature));
    std::vector<Tensor> sources;
    for_each_constant_read(step, [&](std::size_t read) {
      digest.add(recipes_[read].key);
      std::ranges::copy(recipes_[read].sources, std::back_inserter(sources));
    });
    for (Operand result = task.reads; result < task.operands.size(); ++result) {
      define(step.operands[result].index,
             {digest.add("result").text(), task.operands[result], sources, &step});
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

  /// Finds room for those that have none, and uploads those among them that no step makes.
  void provide(std::set<std::size_t> constants) {
    std::erase_if(constants, [&](std::size_t constant) { return constants_[constant] != nullptr; });
    std::vector<std::size_t> bytes;
    for (const std::size_t constant : constants) bytes.push_back(bytes_for(constant));
    const std::vector<std::shared_ptr<void>> memories = allocate_packed(gpu, bytes);
    std::vector<Transfer> transfers;
    for (auto memory = memories.begin(); const std::size_t constant : constants) {
      const Recipe& recipe = recipes_[constant];
      const auto held = std::make_shared<std::pair<Tensor, std::vector<Tensor>>>(
          Tensor(recipe.type.dtype, evaluate(recipe.type.shape), memory->get(), Device::Gpu,
                 *memory),
          recipe.sources);
      ++memory;
      constants_[constant] = {held, &held->first};
      if (recipe.step == nullptr) transfers.push_back({held->first, recipe.sources.at(0)});
    }
    if (!transfers.empty()) upload(gpu, transfers);
  }

  std::size_t bytes_for(std::size_t constant) const {
    const Type& type = recipes_[constant].type;
    return byte_count(type.dtype, evaluate(type.shape));
  }

  /// Returns how many of the first steps it did. What they read is uploaded together.
  std::size_t perform_some(std::span<const Step* const> steps) {
    std::set<std::size_t> uploads;
    std::size_t count = 0;
    for (std::size_t bytes = 0; count < steps.size() && bytes < kPassingBytes; ++count) {
      for_each_constant_read(*steps[count], [&](std::size_t read) {
        if (recipes_[read].step == nullptr && uploads.insert(read).second) bytes += bytes_for(read);
      });
    }
    provide(std::move(uploads));
    for (const Step* step : steps.first(count)) perform(*step);
    return count;
  }

  void perform(const Step& step) {
    const Task& task = schedule_.tasks[step.task];
    std::set<std::size_t> results;
    for (const Place& place : results_of(step)) results.insert(place.index);
    provide(std::move(results));
    step_ = &step;
    SizedVariant::best_of(task, sizes, loaded).enqueue(*this);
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
  std::unordered_map<std::string, std::size_t> firsts_;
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
