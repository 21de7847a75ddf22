// A GPU in host memory, which runs our kernels on the CPU and refuses what a real one might not
// forgive. Work is done as soon as it is queued.

#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "device/machine.h"
#include "device/overwriting.h"
#include "memory.h"
#include "module.h"
#include "settle.h"
#include "support/error.h"
#include "support/log.h"
#include "support/replacing.h"
#include "tensor/fill.h"
#include "threads.h"

namespace offramp::emulator {
namespace {

using Work = std::function<void()>;

struct Capture {
  std::deque<Work> work;
  bool freed_memory = false;
};

thread_local Capture* capturing = nullptr;
thread_local int current_index = 0;

// Offramp carries on after some errors, such as a failed capture, so tests ask for the count.
std::atomic<int> faults = 0;
std::atomic<int> revisions = 0;
std::atomic<int> waits = 0;

[[noreturn]] void refuse(const std::string& what) {
  ++faults;
  log(LogLevel::Warning, "emulator: {}", what);
  fail("emulator: {}", what);
}

void forbid_in_capture(std::string_view what) {
  if (capturing != nullptr) refuse(fmt::format("{} during a capture", what));
}

void enqueue(Stream stream, Work work) {
  if (capturing == nullptr) return work();
  if (stream != capturing) forbid_in_capture("work on another stream");
  capturing->work.push_back(std::move(work));
}

class EmulatedGraph final : public KernelGraph {
 public:
  explicit EmulatedGraph(Launcher& launcher) : launcher_(launcher) {}

  void capture(const std::function<void(Stream)>& record) override {
    record_into(capture_, record);
  }
  void* last_launch() override { return &capture_.work.back(); }

  std::future<void> instantiate(std::launch /*policy*/) override {
    is_instantiated_ = true;
    return std::async(std::launch::deferred, [] {});
  }

  void revise(void* launch, void* kernel, const Grid& grid, std::span<void*> arguments) override {
    if (!is_instantiated_) refuse("a graph is revised before it is instantiated");
    Capture one;
    record_into(one, [&](Stream stream) { launcher_.launch(kernel, grid, arguments, stream); });
    *static_cast<Work*>(launch) = one.work.front();
    ++revisions;
  }

  void run(Stream stream) override {
    if (!is_instantiated_) refuse("a graph is run before it is instantiated");
    forbid_in_capture("a graph's launch");
    for (const Work& work : capture_.work) enqueue(stream, work);
  }

 private:
  static void record_into(Capture& capture, const std::function<void(Stream)>& record) {
    forbid_in_capture("a capture");
    {
      const std::shared_ptr<void> scope(capturing = &capture, [](void*) { capturing = nullptr; });
      record(&capture);
    }
    if (capture.freed_memory) refuse("memory was freed during a capture");
  }

  Launcher& launcher_;
  Capture capture_;
  bool is_instantiated_ = false;
};

class EmulatedGpu final : public Gpu, Launcher {
 public:
  explicit EmulatedGpu(int index) { properties_.index = index; }

  const Properties& properties() const override { return properties_; }
  std::shared_ptr<void> create_stream() override { return std::make_shared<char>(); }
  void synchronize(Stream /*stream*/) override {
    forbid_in_capture("a wait");
    ++waits;
  }
  std::size_t free_memory() override { return limit_ - std::min<std::size_t>(limit_, used_); }
  Launcher& launcher() override { return *this; }
  bool is_pinned(const void* /*address*/) override { return false; }
  std::shared_ptr<void> join_capture(Stream /*stream*/) override { return nullptr; }

  std::shared_ptr<void> allocate_pinned(std::size_t bytes) override {
    return {std::malloc(bytes), std::free};
  }

  std::shared_ptr<std::int32_t> allocate_mapped_word() override {
    return std::make_shared<std::int32_t>();
  }

  std::function<bool()> mark(Stream /*stream*/) override {
    return [] { return true; };
  }

  void fill(const Tensor& to, const Tensor& element, Stream stream) override {
    if (!memory_.holds(to.data(), to.byte_count())) refuse("a fill is not in the GPU's memory");
    const Tensor here(to.dtype(), to.shape(), to.data());
    enqueue(stream, [here, element] { fill_elements(here, element); });
  }

  void overwrite(const Overwriting& work, Stream stream) override {
    const std::size_t bytes = work.count * work.row_bytes;
    if (!memory_.holds(work.table, work.table_rows * work.row_bytes) || !memory_.holds(work.rows) ||
        !memory_.holds(work.updates, bytes) || !memory_.holds(work.replaced, bytes) ||
        !memory_.holds(work.places)) {
      refuse("an overwriting is not in the GPU's memory");
    }
    enqueue(stream, [work] { overwrite_on_host(work); });
  }

  void settle(const Settlement& settlement, Stream stream) override {
    for (const Settlement::Repair& repair : settlement.repairs) {
      const std::size_t bytes = repair.rows != nullptr ? repair.row_bytes : repair.bytes;
      if (!memory_.holds(repair.to, bytes)) refuse("a repair is not in the GPU's memory");
    }
    enqueue(stream, [settlement] { emulator::settle(settlement); });
  }

  bool holds(const void* address) { return memory_.holds(address); }
  std::size_t used() const { return used_; }
  void limit_memory(std::size_t bytes) { limit_ = bytes; }

  std::shared_ptr<void> make_current() override {
    const int outer = std::exchange(current_index, properties_.index);
    return {nullptr, [outer](void*) { current_index = outer; }};
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    forbid_in_capture("an allocation");
    if (bytes > free_memory()) {
      fail<OutOfMemory>("out of GPU memory: {} more is needed", byte_size(bytes));
    }
    used_ += bytes;
    return {memory_.allocate(bytes), [this, bytes](void* address) {
              used_ -= bytes;
              if (capturing != nullptr) capturing->freed_memory = true;
              memory_.release(address);
            }};
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    if (!memory_.holds(to) || !memory_.holds(from)) forbid_in_capture("a copy with the host");
    enqueue(stream, [=, this] {
      for (const void* address : {static_cast<const void*>(to), from}) {
        if (memory_.holds(address) && !memory_.holds(address, bytes)) {
          refuse("a copy runs past its allocation");
        }
      }
      std::memmove(to, from, bytes);
    });
  }

  Replay capture(const std::function<void(Stream)>& record) override {
    const std::shared_ptr<KernelGraph> graph = create_graph();
    graph->capture(record);
    graph->instantiate();
    return [graph](Stream stream) { graph->run(stream); };
  }

  std::unique_ptr<KernelGraph> create_graph() override {
    return std::make_unique<EmulatedGraph>(launcher());
  }

  std::uint64_t create_condition(Stream stream) override {
    if (capturing == nullptr || stream != capturing)
      refuse("a condition is made outside a capture");
    const auto condition = std::make_shared<unsigned>();
    enqueue(stream, [condition] { *condition = 0; });
    return reinterpret_cast<std::uintptr_t>(condition.get());
  }

  void capture_conditional(Stream stream, std::uint64_t condition, bool repeats,
                           const std::function<void(Stream)>& body) override {
    const std::shared_ptr<KernelGraph> graph = create_graph();
    {
      const Replacing<Capture*> nested(capturing, nullptr);
      graph->capture(body);
      graph->instantiate();
    }
    enqueue(stream, [=] {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      for (bool may = true; may && *reinterpret_cast<const unsigned*>(condition) != 0;
           may = repeats)
        graph->run(nullptr);
    });
  }

  double time(Stream /*stream*/, const std::function<void()>& work) override {
    forbid_in_capture("a wait");
    const auto start = std::chrono::steady_clock::now();
    work();
    const auto elapsed = std::chrono::steady_clock::now() - start;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }

  std::shared_ptr<void> load(const KernelImage& image) override {
    return std::make_shared<OwnKernel>(std::make_shared<LazyKernel>(image), this);
  }

  void launch(void* kernel, const Grid& grid, std::span<void*> arguments, Stream stream) override {
    const auto& own = *static_cast<const OwnKernel*>(kernel);
    if (own.gpu != this) refuse("a kernel is launched on another GPU than it was loaded on");
    if (current_index != properties_.index) refuse("a kernel is launched with another GPU current");
    // Each argument lies in a cell of the largest size.
    std::vector<TensorMap> cells;
    for (const void* argument : arguments) {
      cells.push_back(*static_cast<const TensorMap*>(argument));
    }
    enqueue(stream, [=, this, lazy = own.kernel]() mutable {
      try {
        run(lazy->get().module, grid, cells);
      } catch (const Error& error) {
        refuse(fmt::format("kernel {} ({}): {}", lazy->image.name, lazy->loaded.source_file,
                           error.what()));
      }
    });
  }

  TensorMap map_tiles(const TileLayout& /*layout*/) override {
    refuse("sm75 has no copy engine for tiles");
  }

 private:
  /// Most variants are never launched, and compiling one for the host is slow.
  struct LazyKernel {
    KernelImage image;
    std::once_flag loading = {};
    LoadedKernel loaded = {};

    const LoadedKernel& get() {
      std::call_once(loading, [&] { loaded = load_kernel(image); });
      return loaded;
    }
  };

  struct OwnKernel {
    std::shared_ptr<LazyKernel> kernel;
    const Gpu* gpu;
  };

  void run(const Module& module, const Grid& grid, std::vector<TensorMap>& cells) {
    require(cells.size() == module.parameters, "it has {} parameters, but was given {} arguments",
            module.parameters, cells.size());
    std::vector<void*> arguments;
    std::map<std::size_t, const void*> addresses;
    for (std::size_t index = 0; index < cells.size(); ++index) {
      const void* address = *static_cast<void**>(arguments.emplace_back(&cells[index]));
      if (!module.is_pointer[index] || address == nullptr) continue;
      require(memory_.holds(address), "argument {} does not point into the GPU's memory", index);
      addresses[index] = address;
    }
    run_grid(module, grid, arguments.data());
    for (const auto& [index, address] : addresses) {
      require(memory_.is_intact(address), "it writes outside the allocation of argument {}", index);
    }
  }

  Properties properties_ = {.name = "an emulated GPU",
                            .capability = 75,
                            .cuda_version = 13000,
                            .memory = std::size_t{4} << 30,
                            .multiprocessors = 4};
  Memory memory_;
  std::atomic<std::size_t> limit_ = properties_.memory;
  std::atomic<std::size_t> used_ = 0;
};

class EmulatedMachine final : public offramp::Machine {
 public:
  int count() const override { return std::ssize(gpus_); }
  EmulatedGpu& gpu(int index) override { return gpus_.at(index); }
  int current() override { return current_index; }

  std::optional<int> holder_of(const void* address) override {
    for (EmulatedGpu& gpu : gpus_) {
      if (gpu.holds(address)) return gpu.properties().index;
    }
    return std::nullopt;
  }

 private:
  std::array<EmulatedGpu, 2> gpus_ = {EmulatedGpu(0), EmulatedGpu(1)};
};

EmulatedMachine& machine() {
  static auto& instance = *new EmulatedMachine;
  return instance;
}

}  // namespace
}  // namespace offramp::emulator

extern "C" offramp::Gpu* offramp_emulated_gpu() { return &offramp::emulator::machine().gpu(0); }

extern "C" void offramp_emulate_gpu() {
  offramp::substitute_machine(&offramp::emulator::machine());
}

extern "C" std::size_t offramp_memory_in_use(int gpu) {
  return offramp::emulator::machine().gpu(gpu).used();
}

/// It is never freed.
extern "C" void* offramp_allocate(int gpu, std::size_t bytes) {
  static auto& held = *new std::vector<std::shared_ptr<void>>;
  return held.emplace_back(offramp::emulator::machine().gpu(gpu).allocate(bytes)).get();
}

extern "C" void offramp_limit_memory(int gpu, std::size_t bytes) {
  offramp::emulator::machine().gpu(gpu).limit_memory(bytes);
}

/// How many launches of graphs have been given other arguments since this was last called.
extern "C" int offramp_take_revisions() { return offramp::emulator::revisions.exchange(0); }

extern "C" int offramp_take_waits() { return offramp::emulator::waits.exchange(0); }

/// How often it has refused something since this was last called.
extern "C" int offramp_take_faults() { return offramp::emulator::faults.exchange(0); }
