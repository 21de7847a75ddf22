#include "generation/stepper.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "support/log.h"
#include "tensor/elements.h"
#include "tensor/fill.h"

namespace offramp::generation {
namespace {

std::size_t aligned(std::size_t bytes) {
  return (bytes + Gpu::kAlignment - 1) / Gpu::kAlignment * Gpu::kAlignment;
}

/// A tensor that starts `offset` bytes into `memory`, and keeps it alive.
Tensor within(const Tensor& memory, std::size_t offset, DType dtype, Dims shape) {
  return {dtype, std::move(shape), memory.data() + offset, memory.device(),
          std::make_shared<Tensor>(memory)};
}

/// The tokens and their log-probabilities take half of the results each.
std::pair<Tensor, Tensor> parts_of(const Tensor& results, std::int64_t sequences) {
  return {within(results, 0, DType::Int32, {sequences}),
          within(results, results.byte_count() / 2, DType::Float32, {sequences})};
}

/// What to take of memory that is slow to get, and may be needed larger later.
std::size_t roomy(std::size_t bytes) { return std::max<std::size_t>(2 * bytes, 256 << 10); }

Gpu* gpu_of(const Model& model) {
  const bool uses_gpu = model.step->running_plan()->uses_gpu();
  return uses_gpu ? find_gpu(static_cast<int>(model.step->options().device)) : nullptr;
}

}  // namespace

Stepper::Stepper(const Model& model)
    : model_(model),
      gpu_(gpu_of(model)),
      stream_(gpu_ != nullptr ? gpu_->create_stream() : nullptr),
      transfers_(gpu_ != nullptr ? gpu_->create_stream() : nullptr),
      encoder_(model.encoder ? part_for(*model.encoder) : nullptr) {
  const auto zeros = [&](DType dtype, const Dims& shape) {
    const Tensor tensor = allocate_tensor(dtype, shape, gpu_);
    const Tensor zero = make_tensor(dtype, {}, Dims{0});
    gpu_ != nullptr ? gpu_->fill(tensor, zero, stream_.get()) : fill_elements(tensor, zero);
    return tensor;
  };
  for (Side& side : sides_) {
    side.step = gpu_ == nullptr && sides_[0].step ? sides_[0].step : part_for(*model.step);
    side.results =
        zeros(DType::UInt8, {2, static_cast<std::int64_t>(aligned(model.seats * sizeof(float)))});
  }
  kept_[port::kMarks] = zeros(DType::UInt8, {model.seats + 1, model.vocabulary});
  for (const Value* state : states_of(model.step->graph())) {
    kept_[state->name] = allocate_tensor(state->dtype(), cache_shape(*state, model.seats), gpu_);
  }
}

std::shared_ptr<Stepper::Part> Stepper::part_for(CompiledModel& compiled) {
  const std::optional<Stream> stream = stream_ ? std::optional(stream_.get()) : std::nullopt;
  return std::make_shared<Part>(compiled.create_executor(stream), compiled.inputs(),
                                compiled.outputs());
}

std::byte* Stepper::staging(std::size_t bytes) {
  if (staging_bytes_ < bytes) {
    staging_ = gpu_->allocate_pinned(roomy(bytes));
    staging_bytes_ = roomy(bytes);
  }
  return static_cast<std::byte*>(staging_.get());
}

void Stepper::transfer(void* to, const void* from, std::size_t bytes) {
  gpu_->copy(to, from, bytes, transfers_.get());
  gpu_->synchronize(transfers_.get());
}

void Stepper::copy(void* to, const void* from, std::size_t bytes) const {
  gpu_ != nullptr ? gpu_->copy(to, from, bytes, stream_.get()) : void(std::memcpy(to, from, bytes));
}

std::int64_t Stepper::max_pages() const {
  return model_.step->graph().symbols().ranges().at(symbol::kPages).max;
}

std::size_t Stepper::page_bytes() const {
  std::size_t bytes = 0;
  for (const Value* cache : caches_of(model_.step->graph())) {
    bytes += byte_count(cache->dtype(), cache_shape(*cache, 1));
  }
  return std::max<std::size_t>(bytes, 1);
}

std::size_t Stepper::spare_bytes() const {
  if (gpu_ != nullptr) return gpu_->free_memory() / 5 * 4;
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) / 4 * sysconf(_SC_PAGESIZE));
}

// A cache at a time, so that only one is ever held twice.
void Stepper::grow_to(std::int64_t pages) {
  const Values caches = caches_of(model_.step->graph());
  for (const Value* cache : caches) {
    Tensor& kept = kept_[cache->name];
    const Tensor larger = allocate_tensor(cache->dtype(), cache_shape(*cache, pages), gpu_);
    if (kept.byte_count() > 0) copy(larger.data(), kept.data(), kept.byte_count());
    kept = within(larger, 0, cache->dtype(), cache_shape(*cache, kept.shape()[0]));
  }
  for (const Value* cache : caches) {
    Tensor& kept = kept_[cache->name];
    kept = within(kept, 0, cache->dtype(), cache_shape(*cache, pages));
  }
}

void Stepper::set_marks(std::int32_t seat, std::span<const Mark> marks) {
  copy(kept_.at(port::kMarks).data<Mark>() + seat * marks.size(), marks.data(), marks.size());
}

void Stepper::run(const Part& part, const NamedTensors& given,
                  std::vector<std::vector<LayerTime>>* times) {
  const auto tensors_for = [&](const std::vector<Port>& ports) {
    std::vector<Tensor> tensors;
    tensors.reserve(ports.size());
    for (const Port& port : ports) {
      std::string_view name = port.name;
      if (name.ends_with(port::kNextSuffix)) name.remove_suffix(port::kNextSuffix.size());
      if (const auto kept = kept_.find(name); kept != kept_.end()) {
        tensors.push_back(kept->second);
        continue;
      }
      const auto found = std::ranges::find(given, name, &NamedTensors::value_type::first);
      if (found == given.end()) fail("the model has the unknown port {}", in_quotes(port.name));
      tensors.push_back(found->second);
    }
    return tensors;
  };
  part.executor->run_into(tensors_for(part.inputs), tensors_for(part.outputs), times);
}

void Stepper::borrow(const NamedTensors& weights) {
  for (const auto& [name, weight] : weights) kept_[name] = weight;
}

void Stepper::encode(const Tensor& source, const Ids& slots) {
  run(*encoder_, {{port::kSource, source}, {port::kCrossSlots, tensor_of(slots)}}, nullptr);
}

// One copy takes them all. Their addresses follow from their shapes, so a shape's CUDA graph holds.
NamedTensors Stepper::upload(NamedTensors given, Side& side) {
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : given) bytes += aligned(tensor.byte_count());
  if (side.inputs.byte_count() < bytes) {
    side.inputs = allocate_tensor(DType::UInt8, {static_cast<std::int64_t>(roomy(bytes))}, gpu_);
  }
  std::byte* const packed = staging(bytes);
  std::size_t offset = 0;
  for (auto& [name, tensor] : given) {
    std::memcpy(packed + offset, tensor.data(), tensor.byte_count());
    tensor = {tensor.dtype(), tensor.shape(), side.inputs.data() + offset, Device::Gpu};
    offset += aligned(tensor.byte_count());
  }
  transfer(side.inputs.data(), packed, bytes);
  return given;
}

void Stepper::launch(const Feed& feed, std::vector<std::vector<LayerTime>>* times) {
  invariant(launched_ - collected_ < kMaxSteps, "a side is free");
  Side& side = sides_[launched_ % kMaxSteps];
  const Side& before = sides_[(launched_ + kMaxSteps - 1) % kMaxSteps];
  side.sequences = feed.count_sequences();
  NamedTensors given = feed.tensors(/*rounds_up=*/gpu_ != nullptr);
  if (gpu_ != nullptr) given = upload(std::move(given), side);
  const auto [drawn, log_probability] = parts_of(side.results, side.sequences);
  given.emplace_back(port::kDrawn, drawn);
  given.emplace_back(port::kLogProbability, log_probability);
  given.emplace_back(port::kDrawnBefore, parts_of(before.results, model_.seats).first);
  run(*side.step, given, times);
  if (gpu_ != nullptr) side.is_done = gpu_->mark(stream_.get());
  ++launched_;
}

std::vector<Token> Stepper::collect() {
  const Side& side = sides_[collected_++ % kMaxSteps];
  Tensor results = side.results;
  if (gpu_ != nullptr) {
    while (!side.is_done()) std::this_thread::yield();
    results = {results.dtype(), results.shape(), staging(results.byte_count())};
    transfer(results.data(), side.results.data(), results.byte_count());
  }
  const auto [drawn, log_probability] = parts_of(results, side.sequences);
  std::vector<Token> tokens;
  tokens.reserve(side.sequences);
  for (std::int64_t row = 0; row < side.sequences; ++row) {
    const std::int64_t id = drawn.data<std::int32_t>()[row];
    invariant(id >= 0 && id < model_.vocabulary, "a step draws one of the tokens");
    tokens.push_back({id, log_probability.data<float>()[row]});
  }
  return tokens;
}

// The step that failed may have been queued in part.
void Stepper::abandon() try {
  collected_ = launched_;
  if (gpu_ != nullptr) gpu_->synchronize(stream_.get());
} catch (const Error& error) {
  log(LogLevel::Info, "the GPU has failed: {}", error.what());
}

}  // namespace offramp::generation
