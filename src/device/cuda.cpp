// The Gpu and Machine interfaces on NVIDIA's driver.

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "device/cuda_graph.h"
#include "device/cuda_launcher.h"
#include "device/cuda_runtime_kernels.h"
#include "device/driver_entry.h"
#include "device/machine.h"

namespace offramp {
namespace {

using Handle = void*;

constexpr int kMultiprocessorCount = 16;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kDeviceOrdinal = 9;
constexpr unsigned kOrderedWithDefaultStream = 0;
constexpr int kMemoryType = 2;
constexpr unsigned kHostMemory = 1;
constexpr unsigned kPortableAndMapped = 3;
constexpr unsigned kUntimedEvent = 2;
constexpr int kNotReady = 600;
constexpr std::size_t kWordsInAPage = 1024;

struct Driver {
  Entry<unsigned> init{"cuInit"};
  Entry<int*> version{"cuDriverGetVersion"};
  Entry<int*> count{"cuDeviceGetCount"};
  Entry<int*> current_device{"cuCtxGetDevice"};
  Entry<void*, int, const void*> locate{"cuPointerGetAttribute"};
  Entry<int*, int> device{"cuDeviceGet"};
  Entry<char*, int, int> name{"cuDeviceGetName"};
  Entry<int*, int, int> attribute{"cuDeviceGetAttribute"};
  Entry<std::size_t*, int> total_memory{"cuDeviceTotalMem_v2"};
  Entry<std::size_t*, std::size_t*> memory_use{"cuMemGetInfo_v2"};
  Entry<Handle*, int> retain_primary_context{"cuDevicePrimaryCtxRetain"};
  Entry<Handle> push_context{"cuCtxPushCurrent_v2"};
  Entry<Handle*> pop_context{"cuCtxPopCurrent_v2"};
  Entry<void**, std::size_t> allocate{"cuMemAlloc_v2"};
  Entry<void**, std::size_t, unsigned> allocate_pinned{"cuMemHostAlloc"};
  Entry<void*> free{"cuMemFree_v2"};
  Entry<void*> free_pinned{"cuMemFreeHost"};
  Entry<void*, const void*, std::size_t, Stream> copy{"cuMemcpyAsync"};
  Entry<void*, std::uint8_t, std::size_t, Stream> fill_8{"cuMemsetD8Async"};
  Entry<void*, std::uint16_t, std::size_t, Stream> fill_16{"cuMemsetD16Async"};
  Entry<void*, std::uint32_t, std::size_t, Stream> fill_32{"cuMemsetD32Async"};
  Entry<void*, std::size_t, std::uint32_t, std::size_t, std::size_t, Stream> fill_columns{
      "cuMemsetD2D32Async"};
  Entry<Stream*, unsigned> create_stream{"cuStreamCreate"};
  Entry<Stream> destroy_stream{"cuStreamDestroy_v2"};
  Entry<Stream> synchronize{"cuStreamSynchronize"};
  Entry<Stream, int*> is_capturing{"cuStreamIsCapturing"};
  Entry<Handle*, unsigned> create_event{"cuEventCreate"};
  Entry<Handle, Stream> record_event{"cuEventRecord"};
  Entry<Handle> wait_for_event{"cuEventSynchronize"};
  Entry<Handle> query_event{"cuEventQuery"};
  Entry<float*, Handle, Handle> elapsed{"cuEventElapsedTime"};
  Entry<Handle> destroy_event{"cuEventDestroy_v2"};
};

class CudaGpu final : public Gpu {
 public:
  CudaGpu(const Driver& cuda, int index) : cuda_(cuda) {
    int major = 0;
    int minor = 0;
    std::array<char, 256> name{};
    cuda_.device(&device_, index);
    cuda_.name(name.data(), name.size(), device_);
    cuda_.attribute(&major, kCapabilityMajor, device_);
    cuda_.attribute(&minor, kCapabilityMinor, device_);
    cuda_.attribute(&properties_.multiprocessors, kMultiprocessorCount, device_);
    cuda_.version(&properties_.cuda_version);
    cuda_.total_memory(&properties_.memory, device_);
    properties_.index = index;
    properties_.name = name.data();
    properties_.capability = major * 10 + minor;
    properties_.runs_libraries = true;
    properties_.times_kernels = true;
  }

  const Properties& properties() const override { return properties_; }

  std::shared_ptr<void> make_current() override { return std::make_shared<Current>(*this); }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const Current current(*this);
    void* memory = nullptr;
    try {
      cuda_.allocate(&memory, std::max<std::size_t>(bytes, 1));
    } catch (const OutOfMemory&) {
      fail<OutOfMemory>("out of GPU memory: {} more is needed, and {} is free", byte_size(bytes),
                        byte_size(free_memory()));
    }
    return owned(memory, cuda_.free);
  }

  std::shared_ptr<void> allocate_pinned(std::size_t bytes) override {
    const Current current(*this);
    void* memory = nullptr;
    cuda_.allocate_pinned(&memory, bytes, 0);
    return owned(memory, cuda_.free_pinned);
  }

  // Pinned memory is slow to get, and freeing it waits for the GPU, so words are used again.
  std::shared_ptr<std::int32_t> allocate_mapped_word() override {
    const std::scoped_lock lock(words_mutex_);
    if (spare_words_.empty()) {
      const Current current(*this);
      void* page = nullptr;
      cuda_.allocate_pinned(&page, kWordsInAPage * sizeof(std::int32_t), kPortableAndMapped);
      for (std::int32_t& word : std::span(static_cast<std::int32_t*>(page), kWordsInAPage)) {
        spare_words_.push_back(&word);
      }
    }
    std::int32_t* word = spare_words_.back();
    spare_words_.pop_back();
    *word = 0;
    return {word, [this](std::int32_t* released) {
              const std::scoped_lock returning(words_mutex_);
              spare_words_.push_back(released);
            }};
  }

  std::shared_ptr<void> create_stream() override {
    const Current current(*this);
    Stream stream = nullptr;
    cuda_.create_stream(&stream, kOrderedWithDefaultStream);
    return owned(stream, cuda_.destroy_stream);
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    const Current current(*this);
    if (bytes > 0) cuda_.copy(to, from, bytes, stream);
  }

  bool is_pinned(const void* address) override {
    const Current current(*this);
    unsigned type = 0;
    return cuda_.locate.unchecked(&type, kMemoryType, address) == 0 && type == kHostMemory;
  }

  void fill(const Tensor& to, const Tensor& element, Stream stream) override {
    const Current current(*this);
    const std::size_t width = element.byte_count();
    const std::size_t count = to.element_count();
    if (count == 0) return;
    if (width == 1) return cuda_.fill_8(to.data(), *element.data<std::uint8_t>(), count, stream);
    if (width == 2) return cuda_.fill_16(to.data(), *element.data<std::uint16_t>(), count, stream);
    const std::span words(element.data<std::uint32_t>(), width / sizeof(std::uint32_t));
    if (words.front() == words.back()) {
      return cuda_.fill_32(to.data(), words[0], count * words.size(), stream);
    }
    for (std::size_t word = 0; word < words.size(); ++word) {
      cuda_.fill_columns(to.data<std::uint32_t>() + word, width, words[word], 1, count, stream);
    }
  }

  void overwrite(const Overwriting& overwriting, Stream stream) override {
    const Current current(*this);
    own_kernels_.launch(overwriting, stream);
  }

  void settle(const Settlement& settlement, Stream stream) override {
    const Current current(*this);
    own_kernels_.launch(settlement, stream);
  }

  void synchronize(Stream stream) override {
    const Current current(*this);
    cuda_.synchronize(stream);
  }

  std::function<bool()> mark(Stream stream) override {
    const Current current(*this);
    const std::shared_ptr<void> event = new_event(kUntimedEvent);
    cuda_.record_event(event.get(), stream);
    return [this, event] {
      const Current asking(*this);
      return cuda_.query_event.unchecked(event.get()) != kNotReady;
    };
  }

  std::shared_ptr<void> join_capture(Stream stream) override {
    const Current current(*this);
    int status = 0;
    cuda_.is_capturing(stream, &status);
    return status != 0 ? relax_captures() : nullptr;
  }

  Replay capture(const std::function<void(Stream)>& enqueue) override {
    const Current current(*this);
    const std::shared_ptr<KernelGraph> graph = create_cuda_graph(*this);
    graph->capture(enqueue);
    graph->instantiate();
    return [this, graph](Stream target) {
      const Current launching(*this);
      graph->run(target);
    };
  }

  double time(Stream stream, const std::function<void()>& enqueue) override {
    const Current current(*this);
    const std::array events = {new_event(0), new_event(0)};
    cuda_.record_event(events[0].get(), stream);
    enqueue();
    cuda_.record_event(events[1].get(), stream);
    cuda_.wait_for_event(events[1].get());
    float milliseconds = 0;
    cuda_.elapsed(&milliseconds, events[0].get(), events[1].get());
    return milliseconds;
  }

  std::size_t free_memory() override {
    const Current current(*this);
    std::size_t free = 0;
    std::size_t total = 0;
    cuda_.memory_use(&free, &total);
    return free;
  }

  // Made late, so that a driver too old for it still serves TensorRT.
  Launcher& launcher() override {
    std::call_once(creating_launcher_, [&] { launcher_ = create_cuda_launcher(*this); });
    return *launcher_;
  }

 private:
  /// Leaves the thread's own choice of GPU as it found it. If the push fails, so does the call
  /// that needed it, with the cause.
  class Current {
   public:
    explicit Current(CudaGpu& gpu)
        : gpu_(gpu), pushed_(gpu.cuda_.push_context.unchecked(gpu.context()) == 0) {}
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current() {
      Handle popped = nullptr;
      if (pushed_) gpu_.cuda_.pop_context.unchecked(&popped);
    }

   private:
    const CudaGpu& gpu_;
    bool pushed_;
  };

  /// The primary context, which TensorRT and PyTorch use too. It takes hundreds of megabytes, so a
  /// GPU that is only asked what it is gets none.
  Handle context() {
    // Retaining it twice does no harm, and it is never released.
    if (context_ == nullptr) {
      Handle retained = nullptr;
      cuda_.retain_primary_context(&retained, device_);
      context_ = retained;
    }
    return context_;
  }

  std::shared_ptr<void> new_event(unsigned flags) {
    Handle event = nullptr;
    cuda_.create_event(&event, flags);
    return owned(event, cuda_.destroy_event);
  }

  std::shared_ptr<void> owned(Handle handle, const Entry<Handle>& destroy) {
    return {handle, [this, &destroy](Handle released) {
              const Current current(*this);
              destroy.unchecked(released);
            }};
  }

  const Driver& cuda_;
  int device_ = 0;
  std::atomic<Handle> context_ = nullptr;
  Properties properties_;
  std::once_flag creating_launcher_;
  std::unique_ptr<Launcher> launcher_;
  RuntimeKernels own_kernels_;
  std::mutex words_mutex_;
  std::vector<std::int32_t*> spare_words_;
};

class CudaMachine final : public Machine {
 public:
  CudaMachine() {
    cuda_.init(0);
    cuda_.count(&count_);
    require(count_ > 0, "the driver sees none");
  }

  int count() const override { return count_; }

  Gpu& gpu(int index) override {
    const std::scoped_lock lock(mutex_);
    try {
      return gpus_.try_emplace(index, cuda_, index).first->second;
    } catch (const Error& error) {
      fail("GPU {} cannot be used ({})", index, error.what());
    }
  }

  std::optional<int> holder_of(const void* address) override {
    int index = 0;
    if (count_ == 1 || cuda_.locate.unchecked(&index, kDeviceOrdinal, address) == 0) return index;
    return std::nullopt;
  }

  int current() override {
    int index = 0;
    return cuda_.current_device.unchecked(&index) == 0 ? index : 0;
  }

 private:
  Driver cuda_;
  int count_ = 0;
  std::mutex mutex_;
  std::map<int, CudaGpu> gpus_;
};

}  // namespace

std::unique_ptr<Machine> create_cuda_machine() { return std::make_unique<CudaMachine>(); }

}  // namespace offramp
