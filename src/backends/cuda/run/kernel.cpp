#include "backends/cuda/run/kernel.h"

#include <algorithm>
#include <atomic>
#include <map>

#include "backends/cuda/codegen/nvrtc.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/parallel.h"

namespace offramp::cuda {
namespace {

std::string key_of(const KernelImage& image, int capability) {
  return fmt::format("sm{}/{:016x}", capability, hash_bytes(image.source));
}

}  // namespace

std::string_view kernel_file(std::string_view name) {
  static const std::map<std::string_view, std::string_view> files = {
#include "kernel_files.inc"
  };
  return files.at(name);
}

std::vector<void*> Arguments::pointers() {
  std::vector<void*> pointers;
  pointers.reserve(cells_.size());
  for (TensorMap& cell : cells_) pointers.push_back(&cell);
  return pointers;
}

std::shared_ptr<Kernel> Kernel::of(KernelImage image, int capability) {
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::map<std::string, std::weak_ptr<Kernel>>;
  image.source.insert(0, kernel_file("prelude.cuh"));
  const std::scoped_lock lock(mutex);
  std::weak_ptr<Kernel>& entry = known[key_of(image, capability)];
  std::shared_ptr<Kernel> kernel = entry.lock();
  if (!kernel) entry = kernel = std::make_shared<Kernel>(std::move(image), capability);
  return kernel;
}

Kernel::Kernel(KernelImage image, int capability)
    : image_(std::move(image)), capability_(capability), key_(key_of(image_, capability)) {}

Bytes Kernel::binary() {
  const std::scoped_lock lock(mutex_);
  if (image_.binary.size() == 0) image_.binary = compile_source(image_, capability_);
  return image_.binary;
}

void Kernel::restore(Bytes binary) {
  const std::scoped_lock lock(mutex_);
  if (image_.binary.size() == 0) image_.binary = std::move(binary);
}

void* Kernel::load(Gpu& gpu) {
  const std::scoped_lock lock(loading_);
  std::shared_ptr<void>& loaded = loaded_[&gpu];
  if (!loaded) {
    binary();
    loaded = gpu.launcher().load(image_);
  }
  return loaded.get();
}

void Kernel::launch(Gpu& gpu, const Grid& grid, Arguments arguments, Stream stream) {
  if (std::ranges::count(grid.blocks, 0U) > 0) return;
  std::vector<void*> pointers = arguments.pointers();
  gpu.launcher().launch(load(gpu), grid, pointers, stream);
}

void compile_all(const Kernels& kernels) {
  constexpr std::int64_t kWorthAThread = 1 << 30;
  std::vector<Kernel*> pending;
  for (const auto& kernel : kernels) pending.push_back(kernel.get());
  // The longest go first, and each thread takes the next when it is free.
  std::ranges::sort(pending, std::greater(),
                    [](Kernel* kernel) { return std::pair(kernel->source().size(), kernel); });
  pending.erase(std::ranges::unique(pending).begin(), pending.end());
  std::atomic<std::size_t> next = 0;
  parallel_for(std::ssize(pending), kWorthAThread, [&](std::int64_t, std::int64_t) {
    for (std::size_t index = next++; index < pending.size(); index = next++) {
      check_interrupt();
      pending[index]->binary();
    }
  });
}

}  // namespace offramp::cuda
