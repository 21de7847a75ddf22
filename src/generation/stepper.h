#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "generation/feed.h"
#include "generation/model.h"
#include "generation/sampling.h"
#include "offramp/generator.h"

namespace offramp::generation {

/// Runs a model's graphs, and owns the memory that lasts from step to step. On a GPU all its work
/// is queued on one stream, so whatever comes later sees what came before.
class Stepper {
 public:
  /// How many steps may have been launched and not collected.
  static constexpr std::size_t kMaxSteps = 2;

  /// The model must outlive it. It starts with no pages.
  explicit Stepper(const Model& model);

  Device device() const { return gpu_ != nullptr ? Device::Gpu : Device::Host; }

  /// The most pages that the model can address, and what one takes in all its caches.
  std::int64_t max_pages() const;
  std::size_t page_bytes() const;

  /// The memory that the caches may take, unless the user says.
  std::size_t spare_bytes() const;

  /// Pages keep their contents. If it fails, there are as many as before.
  void grow_to(std::int64_t pages);

  void encode(const Tensor& source, const Ids& slots);
  void set_marks(std::int32_t seat, std::span<const Mark> marks);

  /// With `times`, it is profiled.
  void launch(const Feed& feed, std::vector<std::vector<LayerTime>>* times = nullptr);

  /// Waits for the oldest step, and gives a token for each of its sequences.
  std::vector<Token> collect();

  /// Forgets the steps that were launched, after one has failed.
  void abandon();

 private:
  /// The host's side of one step. It is pinned, so that copies do not wait.
  struct Mailbox {
    Tensor inputs = {};
    Tensor results = {};
    std::int64_t sequences = 0;
    std::function<bool()> is_done = nullptr;
  };

  struct Part {
    std::unique_ptr<Executor> executor;
    std::vector<Port> inputs;
    std::vector<Port> outputs;
  };

  Part part_for(CompiledModel& compiled);
  Tensor allocate_for_host(std::size_t bytes) const;
  void copy(void* to, const void* from, std::size_t bytes) const;
  NamedTensors upload(NamedTensors given, Mailbox& mailbox);
  void run(const Part& part, const NamedTensors& given, std::vector<std::vector<LayerTime>>* times);

  const Model& model_;
  Gpu* gpu_ = nullptr;
  std::shared_ptr<void> stream_;
  Part step_;
  std::optional<Part> encoder_;

  std::array<Mailbox, kMaxSteps> mailboxes_;
  std::size_t launched_ = 0;
  std::size_t collected_ = 0;

  // Releasing these waits for the work that uses all of the above.
  std::map<std::string, Tensor, std::less<>> kept_;  // The inputs that come back, by their names.
  Tensor inputs_;
  Tensor results_;
};

}  // namespace offramp::generation
