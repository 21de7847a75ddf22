#include "fakes.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "backends/reference/kernels.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

class FakeRunner final : public Runner {
 public:
  FakeRunner(const KernelSequence& kernels, std::size_t outputs)
      : kernels_(kernels), outputs_(outputs) {}

  // As on a real GPU, the queued work holds addresses and sizes, and nothing else.
  void run(Frame& frame) override {
    const auto view = [](const Tensor& x) { return Tensor(x.dtype(), x.shape(), x.data()); };
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::ranges::transform(frame.inputs, std::back_inserter(inputs), view);
    while (outputs.size() < outputs_) outputs.push_back(view(frame.output(outputs.size())));
    FakeGpu::enqueue(frame.stream, [this, inputs, outputs, sizes = frame.sizes] {
      const std::vector<Tensor> results = kernels_.run(inputs, sizes);
      for (std::size_t index = 0; index < outputs_; ++index) {
        convert_elements(results[index], outputs[index]);
      }
    });
  }

  bool can_capture(Stream /*stream*/) override { return true; }

 private:
  const KernelSequence& kernels_;
  std::size_t outputs_;
};

class FakeExecutable final : public Executable {
 public:
  explicit FakeExecutable(const std::shared_ptr<const Graph>& region)
      : kernels_(reference::compile_graph(region)), outputs_(region->outputs().size()) {}

  std::unique_ptr<Runner> create_runner() override {
    return std::make_unique<FakeRunner>(*kernels_, outputs_);
  }

 private:
  std::unique_ptr<KernelSequence> kernels_;
  std::size_t outputs_;
};

}  // namespace

void FakeGpu::enqueue(Stream stream, std::function<void()> work) {
  static_cast<Work*>(stream)->push_back(std::move(work));
}

std::shared_ptr<void> FakeGpu::allocate(std::size_t bytes) {
  ++allocations;
  const std::size_t rounded = (bytes / kAlignment + 1) * kAlignment;
  void* memory = std::memset(std::aligned_alloc(kAlignment, rounded), 0xff, rounded);
  return {memory, [this](void* released) {
            for (const auto& stream : streams_) synchronize(stream.get());
            std::free(released);
          }};
}

std::shared_ptr<void> FakeGpu::create_stream() {
  return streams_.emplace_back(std::make_shared<Work>());
}

void FakeGpu::copy(void* to, const void* from, std::size_t bytes, Stream stream) {
  ++copies;
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

void FakeGpu::synchronize(Stream stream) {
  for (const auto& work : std::exchange(*static_cast<Work*>(stream), {})) work();
}

Gpu::Replay FakeGpu::capture(const std::function<void(Stream)>& enqueue) {
  ++captures;
  Work recorded;
  enqueue(&recorded);
  return [this, recorded](Stream stream) {
    ++replays;
    std::ranges::copy(recorded, std::back_inserter(*static_cast<Work*>(stream)));
  };
}

double FakeGpu::time(Stream /*stream*/, const std::function<void()>& /*enqueue*/) {
  fail("a fake GPU has no clock");
}

Support FakeBackend::supports(const Node& node) const {
  return declines.contains(node.op.label()) ? declined("no {}", node.op.label()) : accepted();
}

std::unique_ptr<Executable> FakeBackend::compile(std::shared_ptr<const Graph> region) const {
  std::set<std::string> labels;
  for (const Node& node : region->nodes()) labels.insert(node.op.label());
  if (!cannot_build.empty() && std::ranges::includes(labels, cannot_build)) {
    ++failed_builds;
    throw BuildError("no tactic was found");
  }
  return std::make_unique<FakeExecutable>(region);
}

}  // namespace offramp
