#include "device/cuda_launcher.h"

#include "device/cuda_graph.h"
#include "device/driver_entry.h"

namespace offramp {
namespace {

using Handle = void*;

constexpr int kMaxDynamicSharedBytes = 8;
constexpr int kPercentForSharedMemory = 9;
constexpr int kClusterDimension = 4;
constexpr int kProgrammaticSerialization = 6;
constexpr int kUInt16Elements = 1;
constexpr int kNotInterleaved = 0;
constexpr int kSwizzle128Bytes = 3;
constexpr int kPromoteTo128Bytes = 2;
constexpr int kFillWithZeros = 0;

// The graphs of earlier drivers have no edge for a kernel that starts early.
constexpr int kFirstCudaForEarlyStarts = 12030;

struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<unsigned, 16> value = {};
};

struct LaunchConfig {
  std::array<unsigned, 3> blocks;
  std::array<unsigned, 3> threads;
  unsigned shared_bytes;
  Stream stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

class CudaLauncher final : public Launcher {
 public:
  explicit CudaLauncher(Gpu& gpu)
      : gpu_(gpu),
        starts_early_(gpu.properties().capability >= 90 &&
                      gpu.properties().cuda_version >= kFirstCudaForEarlyStarts) {}

  std::shared_ptr<void> load(const KernelImage& image) override {
    const auto current = gpu_.make_current();
    Handle module = nullptr;
    load_module_(&module, image.binary.data());
    const std::shared_ptr<CudaKernel> loaded(new CudaKernel{.shared_bytes = image.shared_bytes},
                                             [this, module](const CudaKernel* released) {
                                               const auto unloading = gpu_.make_current();
                                               unload_module_.unchecked(module);
                                               delete released;
                                             });
    find_function_(&loaded->function, module, image.name.c_str());
    set_attribute_(loaded->function, kMaxDynamicSharedBytes, static_cast<int>(image.shared_bytes));
    // Left to choose, the driver sets aside only what this kernel needs, and the next must wait.
    if (starts_early_ && image.shared_bytes > 0) {
      set_attribute_(loaded->function, kPercentForSharedMemory, 100);
    }
    return loaded;
  }

  void launch(void* kernel, const Grid& grid, std::span<void*> arguments, Stream stream) override {
    const auto& [function, shared_bytes] = *static_cast<const CudaKernel*>(kernel);
    std::array<LaunchAttribute, 2> attributes;
    unsigned count = 0;
    if (starts_early_) attributes[count++] = {kProgrammaticSerialization, {1}};
    if (grid.cluster > 1) attributes[count++] = {kClusterDimension, {grid.cluster, 1, 1}};
    const LaunchConfig config = {grid.blocks, {grid.threads, 1, 1}, shared_bytes,
                                 stream,      attributes.data(),    count};
    launch_(&config, function, arguments.data(), nullptr);
  }

  TensorMap map_tiles(const TileLayout& layout) override {
    TensorMap map{};
    const auto rank = static_cast<unsigned>(layout.extents.size());
    const TileLayout::Windows& windows = layout.windows;
    std::vector<std::uint32_t> steps(rank, 1);
    std::ranges::copy(windows.steps, steps.begin() + 1);
    if (windows.steps.empty()) {
      map_boxes_(&map, kUInt16Elements, rank, layout.address, layout.extents.data(),
                 layout.strides.data(), layout.box.data(), steps.data(), kNotInterleaved,
                 kSwizzle128Bytes, kPromoteTo128Bytes, kFillWithZeros);
    } else {
      map_windows_(&map, kUInt16Elements, rank, layout.address, layout.extents.data(),
                   layout.strides.data(), windows.first.data(), windows.last.data(), layout.box[0],
                   layout.box[1], steps.data(), kNotInterleaved, kSwizzle128Bytes,
                   kPromoteTo128Bytes, kFillWithZeros);
    }
    return map;
  }

  std::unique_ptr<KernelGraph> create_graph() override { return create_cuda_graph(gpu_); }

  std::uint64_t create_condition(Stream stream) override { return create_cuda_condition(stream); }

  void capture_conditional(Stream stream, std::uint64_t condition, bool repeats,
                           const std::function<void(Stream)>& body) override {
    capture_cuda_conditional(stream, condition, repeats, body);
  }

 private:
  template <class... Box>
  using Mapper = Entry<TensorMap*, int, unsigned, const void*, const std::uint64_t*,
                       const std::uint64_t*, Box..., const std::uint32_t*, int, int, int, int>;

  Gpu& gpu_;
  bool starts_early_;
  Entry<Handle*, const void*> load_module_{"cuModuleLoadData"};
  Entry<Handle> unload_module_{"cuModuleUnload"};
  Entry<Handle*, Handle, const char*> find_function_{"cuModuleGetFunction"};
  Entry<Handle, int, int> set_attribute_{"cuFuncSetAttribute"};
  Entry<const LaunchConfig*, Handle, void**, void**> launch_{"cuLaunchKernelEx"};
  Mapper<const std::uint32_t*> map_boxes_{"cuTensorMapEncodeTiled"};
  Mapper<const int*, const int*, unsigned, unsigned> map_windows_{"cuTensorMapEncodeIm2col"};
};

}  // namespace

std::unique_ptr<Launcher> create_cuda_launcher(Gpu& gpu) {
  return std::make_unique<CudaLauncher>(gpu);
}

}  // namespace offramp
