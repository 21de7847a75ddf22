#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>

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

  /// Later work reads these lent weights.
  void borrow(const NamedTensors& weights);

  void encode(const Tensor& source, const Ids& slots);
  void set_marks(std::int32_t seat, std::span<const Mark> marks);

  /// With `times`, it is profiled.
  void launch(const Feed& feed, std::vector<std::vector<LayerTime>>* times = nullptr);

  /// Waits for the oldest step, and gives a token for each of its sequences.
  std::vector<Token> collect();

  /// Forgets the steps that were launched, after one has failed.
  void abandon();

 private:
  struct Part {
    std::unique_ptr<Executor> executor;
    std::vector<Port> inputs;
    std::vector<Port> outputs;
  };

  /// Steps take turns on the sides. So one's inputs go up and another's results come down while a
  /// step runs, and the GPU goes straight from one CUDA graph to the next.
  struct Side {
    std::shared_ptr<Part> step = nullptr;  // Its graphs hold the addresses of what follows.
    Tensor inputs = {};
    Tensor results = {};
    std::int64_t sequences = 0;
    std::function<bool()> is_done = nullptr;
  };

  std::shared_ptr<Part> part_for(CompiledModel& compiled);
  void copy(void* to, const void* from, std::size_t bytes) const;
  std::byte* staging(std::size_t bytes);
  void transfer(void* to, const void* from, std::size_t bytes);
  NamedTensors upload(NamedTensors given, Side& side);
  void run(const Part& part, const NamedTensors& given, std::vector<std::vector<LayerTime>>* times);

  const Model& model_;
  Gpu* gpu_ = nullptr;
  std::shared_ptr<void> stream_;
  std::shared_ptr<void> transfers_;  // A stream too.
  std::shared_ptr<void> staging_;    // Pinned.
  std::size_t staging_bytes_ = 0;

  std::shared_ptr<Part> encoder_;
  std::array<Side, kMaxSteps> sides_;
  std::size_t launched_ = 0;
  std::size_t collected_ = 0;

  // The inputs that come back and the lent weights, by their names. Releasing them waits for the
  // work that uses the rest.
  std::map<std::string, Tensor, std::less<>> kept_;
};

}  // namespace offramp::generation
