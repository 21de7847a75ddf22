#include "generation/stepper.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <thread>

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

Tensor allocate_bytes(std::size_t bytes, Gpu* gpu) {
  return allocate_tensor(DType::UInt8, {static_cast<std::int64_t>(bytes)}, gpu);
}

Gpu* gpu_of(const Model& model) {
  const bool uses_gpu = model.step->running_plan()->uses_gpu();
  return uses_gpu ? find_gpu(static_cast<int>(model.step->options().device)) : nullptr;
}

}  // namespace

Stepper::Stepper(const Model& model)
    : model_(model),
      gpu_(gpu_of(model)),
      stream_(gpu_ != nullptr ? gpu_->create_stream() : nullptr),
      step_(part_for(*model.step)),
      results_(allocate_bytes(2 * aligned(model.seats * sizeof(float)), gpu_)) {
  if (model.encoder) encoder_ = part_for(*model.encoder);
  for (Mailbox& mailbox : mailboxes_) mailbox.results = allocate_for_host(results_.byte_count());
  for (const char* name : {port::kLatest, port::kMarks}) {
    const Type& type = input_of(model.step->graph(), name).type;
    const Tensor& kept = kept_[name] = allocate_tensor(type.dtype, evaluate(type.shape), gpu_);
    const Tensor zero = make_tensor(type.dtype, {}, Dims{0});
    gpu_ != nullptr ? gpu_->fill(kept, zero, stream_.get()) : fill_elements(kept, zero);
  }
  for (const Value* state : states_of(model.step->graph())) {
    kept_[state->name] = allocate_tensor(state->dtype(), cache_shape(*state, model.seats), gpu_);
  }
}

Stepper::Part Stepper::part_for(CompiledModel& compiled) {
  const std::optional<Stream> stream = stream_ ? std::optional(stream_.get()) : std::nullopt;
  return {compiled.create_executor(stream), compiled.inputs(), compiled.outputs()};
}

Tensor Stepper::allocate_for_host(std::size_t bytes) const {
  if (gpu_ == nullptr) return allocate_bytes(bytes, nullptr);
  const std::shared_ptr<void> memory = gpu_->allocate_pinned(bytes);
  return {DType::UInt8, {static_cast<std::int64_t>(bytes)}, memory.get(), Device::Host, memory};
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

void Stepper::encode(const Tensor& source, const Ids& slots) {
  run(encoder_.value(), {{port::kSource, source}, {port::kCrossSlots, tensor_of(slots)}}, nullptr);
}

// One copy takes them all. Their addresses follow from their shapes, so a shape's CUDA graph holds.
NamedTensors Stepper::upload(NamedTensors given, Mailbox& mailbox) {
  constexpr std::size_t kLeastBytes = 256 << 10;
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : given) bytes += aligned(tensor.byte_count());
  const std::size_t roomy = std::max(2 * bytes, kLeastBytes);
  if (inputs_.byte_count() < bytes) inputs_ = allocate_bytes(roomy, gpu_);
  if (mailbox.inputs.byte_count() < bytes) mailbox.inputs = allocate_for_host(roomy);
  std::size_t offset = 0;
  for (auto& [name, tensor] : given) {
    std::memcpy(mailbox.inputs.data() + offset, tensor.data(), tensor.byte_count());
    tensor = {tensor.dtype(), tensor.shape(), inputs_.data() + offset, Device::Gpu};
    offset += aligned(tensor.byte_count());
  }
  copy(inputs_.data(), mailbox.inputs.data(), bytes);
  return given;
}

void Stepper::launch(const Feed& feed, std::vector<std::vector<LayerTime>>* times) {
  invariant(launched_ - collected_ < kMaxSteps, "a step has a mailbox");
  Mailbox& mailbox = mailboxes_[launched_ % kMaxSteps];
  mailbox.sequences = feed.count_sequences();
  NamedTensors given = feed.tensors(/*rounds_up=*/gpu_ != nullptr);
  if (gpu_ != nullptr) given = upload(std::move(given), mailbox);
  const auto [drawn, log_probability] = parts_of(results_, mailbox.sequences);
  given.emplace_back(port::kDrawn, drawn);
  given.emplace_back(port::kLogProbability, log_probability);
  run(step_, given, times);

  // All ones are NaN, which stays if the GPU fails.
  std::memset(mailbox.results.data(), 0xff, results_.byte_count());
  copy(mailbox.results.data(), results_.data(), results_.byte_count());
  if (gpu_ != nullptr) mailbox.is_done = gpu_->mark(stream_.get());
  ++launched_;
}

std::vector<Token> Stepper::collect() {
  const Mailbox& mailbox = mailboxes_[collected_++ % kMaxSteps];
  while (gpu_ != nullptr && !mailbox.is_done()) std::this_thread::yield();
  const auto [drawn, log_probability] = parts_of(mailbox.results, mailbox.sequences);
  std::vector<Token> tokens;
  tokens.reserve(mailbox.sequences);
  for (std::int64_t row = 0; row < mailbox.sequences; ++row) {
    tokens.push_back({drawn.data<std::int32_t>()[row], log_probability.data<float>()[row]});
  }
  if (gpu_ != nullptr && std::isnan(tokens[0].log_probability)) gpu_->synchronize(stream_.get());
  for (const Token& token : tokens) {
    invariant(token.id >= 0 && token.id < model_.vocabulary, "a step draws one of the tokens");
  }
  return tokens;
}

void Stepper::abandon() {
  for (const Mailbox& mailbox : mailboxes_) {
    while (mailbox.is_done && !mailbox.is_done()) std::this_thread::yield();
  }
  collected_ = launched_;
}

}  // namespace offramp::generation
