#include "fakes.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "../emulator/settle.h"
#include "backends/compile_context.h"
#include "backends/reference/kernels.h"
#include "device/overwriting.h"
#include "passes/rewrite.h"
#include "tensor/elements.h"
#include "tensor/fill.h"

namespace offramp {
namespace {

Tensor on_host(const Tensor& x) { return {x.dtype(), x.shape(), x.data()}; }

void drain(Stream stream) {
  for (const auto& work : std::exchange(*static_cast<FakeGpu::Work*>(stream), {})) work();
}

/// As on a real GPU, an integer divided by zero is some number, and no error.
std::shared_ptr<const Graph> forgiving(const std::shared_ptr<const Graph>& region) {
  const auto divides = [](const Node& node) {
    return node.op.label() == "div" && is_integer(node.input(1)->dtype());
  };
  if (std::ranges::none_of(region->nodes(), divides)) return region;
  return std::make_shared<Graph>(rewrite(*region, [&](Builder& b, const Node& node) {
    if (!divides(node)) return std::optional<Values>();
    const Value* divisor = b.select(b.equal(node.input(1), 0), 1, node.input(1));
    return std::optional(Values{b.div(node.input(0), divisor)});
  }));
}

class FakeExecutable final : public Executable {
 public:
  FakeExecutable(const std::shared_ptr<const Graph>& region, const FakeBackend& backend)
      : backend_(backend),
        kernels_(reference::compile_graph(forgiving(region))),
        outputs_(region->outputs().size()),
        waits_(backend.waits(region->nodes().front())),
        cost_(backend.region_cost) {
    for (const Node& node : region->nodes()) {
      if (backend.costs.contains(node.op.label())) cost_ += backend.costs.at(node.op.label());
    }
  }

  bool keeps_graphs() const override { return backend_.keeps_graphs; }
  std::size_t input_alignment(std::size_t /*input*/) const override {
    return backend_.keeps_graphs ? 16 : Gpu::kAlignment;
  }
  void activate() override { backend_.on_activating(); }
  std::unique_ptr<Runner> create_runner() override { return std::make_unique<FakeRunner>(*this); }

  bool is_built_for(const Bindings& sizes) const override {
    return std::ranges::all_of(
        sizes, [&](const auto& size) { return size.second <= backend_.largest_size; });
  }

 private:
  struct FakeRunner final : Runner {
    explicit FakeRunner(const FakeExecutable& of) : region(of) {}

    void reserve(const Bindings& sizes, Slots& scratch) override {
      const auto bytes = static_cast<std::int64_t>(region.backend_.scratch_per_row);
      if (bytes > 0) scratch.tensor(0, DType::UInt8, {sizes.at("n"), bytes});
    }

    void run(Frame& frame) override {
      if (!frame.is_captured) reserve(frame.sizes, frame.scratch);
      std::vector<Tensor> inputs;
      std::ranges::transform(frame.inputs, std::back_inserter(inputs), on_host);
      region.waits_ ? region.wait_and_run(inputs, frame) : region.enqueue(inputs, frame);
    }

    bool can_capture(Stream /*stream*/) override { return !region.waits_; }

    const FakeExecutable& region;
  };

  void wait_and_run(const std::vector<Tensor>& inputs, Frame& frame) const {
    drain(frame.stream);
    Slots scratch;
    const auto output = [&](std::size_t index) { return on_host(frame.output(index)); };
    Frame here = {inputs, output, frame.sizes, scratch};
    kernels_->run(here);
  }

  // As on a real GPU, the queued work holds addresses and sizes, and nothing else.
  void enqueue(const std::vector<Tensor>& inputs, Frame& frame) const {
    std::vector<Tensor> outputs;
    while (outputs.size() < outputs_) outputs.push_back(on_host(frame.output(outputs.size())));
    FakeGpu::enqueue(frame.stream, [this, inputs, outputs, sizes = frame.sizes] {
      const std::vector<Tensor> results = kernels_->run(inputs, sizes);
      for (std::size_t index = 0; index < outputs_; ++index) {
        convert_elements(results[index], outputs[index]);
      }
      FakeGpu::clock +=
          cost_ + backend_.element_cost * static_cast<double>(outputs[0].element_count());
      if (met_.insert(sizes).second) FakeGpu::clock += backend_.new_size_cost;
      backend_.after_running(outputs);
    });
  }

  const FakeBackend& backend_;
  std::unique_ptr<KernelSequence> kernels_;
  std::size_t outputs_;
  bool waits_;
  double cost_;
  mutable std::set<Bindings> met_;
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
            for (const auto& stream : streams_) drain(stream.get());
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

std::shared_ptr<std::int32_t> FakeGpu::allocate_mapped_word() {
  return std::make_shared<std::int32_t>();
}

void FakeGpu::fill(const Tensor& to, const Tensor& element, Stream stream) {
  enqueue(stream, [here = on_host(to), element] { fill_elements(here, element); });
}

void FakeGpu::overwrite(const Overwriting& overwriting, Stream stream) {
  enqueue(stream, [overwriting] { overwrite_on_host(overwriting); });
}

void FakeGpu::settle(const Settlement& settlement, Stream stream) {
  enqueue(stream, [settlement] { emulator::settle(settlement); });
}

void FakeGpu::synchronize(Stream stream) {
  require(stream != callers_capture, "a stream was waited for during its capture");
  ++waits;
  drain(stream);
}

std::function<bool()> FakeGpu::mark(Stream stream) {
  const auto is_done = std::make_shared<bool>(false);
  enqueue(stream, [is_done] { *is_done = true; });
  return [is_done] { return *is_done; };
}

std::shared_ptr<void> FakeGpu::join_capture(Stream stream) {
  return stream == callers_capture ? std::make_shared<char>() : nullptr;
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

double FakeGpu::time(Stream stream, const std::function<void()>& enqueue) {
  ++timings;
  drain(stream);
  const double start = clock;
  enqueue();
  drain(stream);
  return clock - start;
}

Support FakeBackend::supports(const Node& node) const {
  ++questions;
  return declines.contains(node.op.label()) ? declined("no {}", node.op.label()) : accepted();
}

std::unique_ptr<Executable> FakeBackend::compile(std::shared_ptr<const Graph> region,
                                                 const CompileContext& context) const {
  std::set<std::string> labels;
  for (const Node& node : region->nodes()) labels.insert(node.op.label());
  if (!cannot_build.empty() && std::ranges::includes(labels, cannot_build)) {
    ++failed_builds;
    throw BuildError("no tactic was found");
  }
  ++builds;
  rehearsals += context.is_rehearsal ? 1 : 0;
  for (std::size_t most = 0; most < region->nodes().size();) {
    if (most_nodes.compare_exchange_weak(most, region->nodes().size())) break;
  }
  return std::make_unique<FakeExecutable>(region, *this);
}

std::string regions(const Compilation& compiled) {
  std::vector<std::string> parts;
  for (const Report::Region& region : compiled.placement.regions) {
    parts.push_back(fmt::format("{}: {}", region.backend, fmt::join(region.nodes, " ")));
  }
  return fmt::to_string(fmt::join(parts, " | "));
}

}  // namespace offramp
