#include "backends/cuda/routines/kernel_set.h"

#include "backends/cuda/codegen/elements.h"
#include "support/error.h"

namespace offramp::cuda::routines {

KernelText& KernelText::type(std::string_view name, std::string_view type) {
  text_ += fmt::format("using {} = {};\n", name, type);
  return *this;
}

KernelText& KernelText::element(DType dtype) { return type("Element", element_type(dtype)); }

KernelText& KernelText::constant(std::string_view name, std::int64_t value) {
  text_ += fmt::format("constexpr int {} = {};\n", name, value);
  return *this;
}

KernelText& KernelText::file(std::string_view name) {
  text_ += fmt::format("#include \"{}\"\n", name);
  return *this;
}

KernelImage KernelText::image(std::string_view entry) const {
  return {std::string(entry),
          fmt::format("#define ENTRY_{} ,\n#include \"routine.cuh\"\n{}", entry, text_)};
}

KernelSet::KernelSet(const KernelText& text, std::initializer_list<std::string_view> entries,
                     const Target& target) {
  for (const std::string_view entry : entries) {
    kernels_.push_back(Kernel::of(text.image(entry), target.capability));
  }
}

Kernel& KernelSet::find(std::string_view entry) const {
  const auto found = std::ranges::find(kernels_, entry, &Kernel::name);
  invariant(found != kernels_.end(), "a routine launches only kernels that it has asked for");
  return **found;
}

Kernels joined(std::initializer_list<Kernels> lists) {
  Kernels all;
  for (const Kernels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Copier::Copier(const Target& target)
    : kernels_(KernelText().file("copy.cuh"), {"copy_bytes"}, target) {}

void Copier::run(Call& call, const Tensor& from, void* to) const {
  constexpr std::int64_t kBytesAtOnce = 16;
  const auto bytes = static_cast<std::int64_t>(from.byte_count());
  const Grid grid = grid_for_each(divided_up(bytes, kBytesAtOnce));
  kernels_.launch(call, "copy_bytes", grid, from.data(), to, bytes);
}

Grid grid_of_blocks(std::int64_t blocks, std::int64_t threads) {
  require(blocks <= kMaxExtent, "it needs {} blocks of threads, which no GPU can start", blocks);
  return {{static_cast<unsigned>(blocks), 1, 1}, static_cast<unsigned>(threads)};
}

Grid grid_for_each(std::int64_t count) {
  constexpr std::int64_t kMostBlocks = 1 << 16;
  return grid_of_blocks(std::min(divided_up(count, kThreads), kMostBlocks));
}

PerAxis per_axis(const Dims& values) {
  PerAxis result = {};
  std::copy_n(values.begin(), std::min(values.size(), result.size()), result.begin());
  return result;
}

Tensor download(Call& call, const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape());
  call.gpu().copy(copy.data(), tensor.data(), tensor.byte_count(), call.stream());
  call.gpu().synchronize(call.stream());
  return copy;
}

}  // namespace offramp::cuda::routines
