#include "backends/cuda/run/kernel.h"

#include <algorithm>
#include <map>

#include "backends/cuda/run/nvrtc.h"
#include "support/error.h"
#include "support/pages.h"
#include "support/progress.h"
#include "support/share_out.h"

namespace offramp::cuda {
namespace {

std::shared_ptr<Kernel> interned(const std::string& key, KernelImage image, int capability) {
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::map<std::string, std::weak_ptr<Kernel>>;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<Kernel>& entry = known[key];
  std::shared_ptr<Kernel> kernel = entry.lock();
  if (!kernel) entry = kernel = std::make_shared<Kernel>(key, std::move(image), capability);
  return kernel;
}

}  // namespace

const std::map<std::string_view, std::string_view>& kernel_files() {
  static const auto& files = *new std::map<std::string_view, std::string_view>{
#include "kernel_files.inc"
#include "shared_kernel_files.inc"
  };
  return files;
}

std::span<void*> Arguments::pointers() {
  pointers_.clear();
  for (TensorMap& cell : cells_) pointers_.push_back(&cell);
  return pointers_;
}

std::shared_ptr<Kernel> Kernel::of(KernelImage image, int capability) {
  static const std::uint64_t files = hash_bytes(fmt::format("{}", kernel_files()));
  const std::string key = fmt::format("sm{}/{:016x}", capability, hash_bytes(image.source) ^ files);
  return interned(key, std::move(image), capability);
}

std::shared_ptr<Kernel> Kernel::restored(const std::string& key, const KernelImage& image,
                                         int capability) {
  std::shared_ptr<Kernel> kernel =
      interned(key, {image.name, image.source, {}, image.shared_bytes}, capability);
  const std::scoped_lock lock(kernel->mutex_);
  // A copy, since the kernel may outlive the file.
  if (kernel->image_.binary.size() == 0)
    kernel->image_.binary = Bytes(std::string(image.binary.view()));
  return kernel;
}

bool Kernel::is_compiled() {
  const std::scoped_lock lock(mutex_);
  return image_.binary.size() > 0;
}

Bytes Kernel::binary() {
  const std::scoped_lock lock(mutex_);
  if (image_.binary.size() == 0) image_.binary = compile_source(image_, capability_);
  return image_.binary;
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

void compile_all(const Kernels& kernels) {
  std::vector<Kernel*> pending;
  for (const auto& kernel : kernels) {
    if (!kernel->is_compiled()) pending.push_back(kernel.get());
  }
  // The longest go first, and each thread takes the next when it is free.
  std::ranges::sort(pending, std::greater(),
                    [](Kernel* kernel) { return std::pair(kernel->source().size(), kernel); });
  pending.erase(std::ranges::unique(pending).begin(), pending.end());
  if (pending.empty()) return;
  const Progress progress(fmt::format("compiling {}", counted(pending.size(), "kernel")));
  share_out(pending.size(), [&](std::size_t index) { pending[index]->binary(); });
  trim_heap();  // NVRTC leaves some 10 MB free in the arena of each thread.
}

}  // namespace offramp::cuda
