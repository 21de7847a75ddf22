#include "device/cuda_graph.h"

#include "device/driver_entry.h"

namespace offramp {
namespace {

using Handle = void*;

constexpr unsigned kNonBlockingStream = 1;
constexpr int kThreadLocalCapture = 1;
constexpr int kRelaxedCapture = 2;
constexpr int kConditionalNode = 13;
constexpr unsigned kReplaceDependencies = 1;

struct KernelNode {
  Handle function;
  std::array<unsigned, 3> blocks;
  std::array<unsigned, 3> threads;
  unsigned shared_bytes;
  void** arguments;
  void** extra = nullptr;
};

struct ConditionalNode {
  int kind = kConditionalNode;
  std::array<int, 3> reserved = {};
  std::uint64_t condition = 0;
  int repeats = 0;
  unsigned body_count = 1;
  Handle* bodies = nullptr;  // The driver sets it.
  Handle context = nullptr;
  std::array<std::int64_t, 26> padding = {};
};

struct Driver {
  Entry<Stream*, unsigned> create_stream{"cuStreamCreate"};
  Entry<Stream> destroy_stream{"cuStreamDestroy_v2"};
  Entry<Stream, int> begin_capture{"cuStreamBeginCapture_v2"};
  Entry<Stream, int*, std::uint64_t*, Handle*, const Handle**, std::size_t*> describe_capture{
      "cuStreamGetCaptureInfo_v2"};
  Entry<Stream, Handle*> end_capture{"cuStreamEndCapture"};
  Entry<int*> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
  Entry<Handle> destroy_graph{"cuGraphDestroy"};
  Entry<Handle*, Handle, std::uint64_t> instantiate{"cuGraphInstantiateWithFlags"};
  Entry<Handle, Handle, const KernelNode*> set_kernel{"cuGraphExecKernelNodeSetParams"};
  Entry<Handle, Stream> launch{"cuGraphLaunch"};
  Entry<Handle> destroy_instance{"cuGraphExecDestroy"};
};

/// What only a driver with conditional nodes has.
struct NewerDriver {
  Entry<Handle*> current_context{"cuCtxGetCurrent"};
  Entry<std::uint64_t*, Handle, Handle, unsigned, unsigned> create_condition{
      "cuGraphConditionalHandleCreate"};
  Entry<Handle*, Handle, const Handle*, std::size_t, ConditionalNode*> add_node{"cuGraphAddNode"};
  Entry<Stream, Handle*, std::size_t, unsigned> set_dependencies{
      "cuStreamUpdateCaptureDependencies"};
  Entry<Stream, Handle, const Handle*, const void*, std::size_t, int> begin_capture{
      "cuStreamBeginCaptureToGraph"};
};

template <class Functions = Driver>
const Functions& cuda() {
  static const Functions functions;
  return functions;
}

/// How far a capture has come.
struct Frontier {
  Handle graph = nullptr;
  const Handle* nodes = nullptr;
  std::size_t count = 0;

  explicit Frontier(Stream stream) {
    int status = 0;
    cuda().describe_capture(stream, &status, nullptr, &graph, &nodes, &count);
    require(graph != nullptr, "the capture was spoilt");
  }
};

/// On a stream of its own: the caller's may be the default one, which cannot be captured.
void capture_into(Handle& graph, const std::function<void(Stream)>& begin,
                  const std::function<void(Stream)>& enqueue) {
  Stream stream = nullptr;
  cuda().create_stream(&stream, kNonBlockingStream);
  const std::shared_ptr<void> owner(stream,
                                    [](Stream done) { cuda().destroy_stream.unchecked(done); });
  begin(stream);
  try {
    enqueue(stream);
  } catch (...) {
    cuda().end_capture.unchecked(stream, &graph);
    throw;
  }
  cuda().end_capture(stream, &graph);
}

class CudaGraph final : public KernelGraph {
 public:
  explicit CudaGraph(Gpu& gpu) : gpu_(gpu) {}
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  ~CudaGraph() override {
    const auto current = gpu_.make_current();
    if (instance_ != nullptr) cuda_.destroy_instance.unchecked(instance_);
    if (graph_ != nullptr) cuda_.destroy_graph.unchecked(graph_);
  }

  void capture(const std::function<void(Stream)>& enqueue) override {
    const auto begin = [&](Stream stream) {
      cuda_.begin_capture(stream_ = stream, kThreadLocalCapture);
    };
    capture_into(graph_, begin, enqueue);
  }

  void* last_launch() override {
    const Frontier frontier(stream_);
    require(frontier.count == 1, "the capture was spoilt");
    return *frontier.nodes;
  }

  std::future<void> instantiate(std::launch policy) override {
    return std::async(policy, [this] {
      const auto current = gpu_.make_current();
      // Or else it would spoil a capture that another thread has begun.
      const auto relaxed = relax_captures();
      cuda_.instantiate(&instance_, graph_, 0);
    });
  }

  void revise(void* launch, void* kernel, const Grid& grid, std::span<void*> arguments) override {
    const auto& [function, shared_bytes] = *static_cast<const CudaKernel*>(kernel);
    const KernelNode node = {
        function, grid.blocks, {grid.threads, 1, 1}, shared_bytes, arguments.data()};
    cuda_.set_kernel(instance_, launch, &node);
  }

  void run(Stream stream) override { cuda_.launch(instance_, stream); }

 private:
  const Driver& cuda_ = cuda();
  Gpu& gpu_;
  Stream stream_ = nullptr;  // While it captures.
  Handle graph_ = nullptr;   // Kept, since its nodes name those of the instance.
  Handle instance_ = nullptr;
};

}  // namespace

std::unique_ptr<KernelGraph> create_cuda_graph(Gpu& gpu) {
  return std::make_unique<CudaGraph>(gpu);
}

std::shared_ptr<void> relax_captures() {
  const auto outer = std::make_shared<int>(kRelaxedCapture);
  cuda().exchange_capture_mode(outer.get());
  return {outer.get(), [outer](void*) { cuda().exchange_capture_mode.unchecked(outer.get()); }};
}

std::uint64_t create_cuda_condition(Stream stream) {
  Handle context = nullptr;
  std::uint64_t condition = 0;
  cuda<NewerDriver>().current_context(&context);
  cuda<NewerDriver>().create_condition(&condition, Frontier(stream).graph, context, 0, 0);
  return condition;
}

void capture_cuda_conditional(Stream stream, std::uint64_t condition, bool repeats,
                              const std::function<void(Stream)>& body) {
  const auto& driver = cuda<NewerDriver>();
  ConditionalNode settings = {.condition = condition, .repeats = repeats ? 1 : 0};
  driver.current_context(&settings.context);
  const Frontier before(stream);
  Handle node = nullptr;
  driver.add_node(&node, before.graph, before.nodes, before.count, &settings);
  driver.set_dependencies(stream, &node, 1, kReplaceDependencies);
  Handle nested = settings.bodies[0];
  const auto begin = [&](Stream own) {
    driver.begin_capture(own, nested, nullptr, nullptr, 0, kThreadLocalCapture);
  };
  capture_into(nested, begin, body);
}

}  // namespace offramp
