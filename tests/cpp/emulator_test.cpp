// The emulated GPU must notice what it promises to, or the tests that rely on it prove little.

#include <gmock/gmock.h>

#include <cmath>

#include "backends/cuda/run/kernel.h"
#include "support/error.h"
#include "support/library.h"

namespace offramp {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Gpu& emulated_gpu() {
  Gpu* (*find)() = nullptr;
  Library(install_folder() / "libofframp_emulator.so").find(find, "offramp_emulated_gpu");
  return *find();
}

/// Runs two blocks of 100 threads on 1000 floats, and gives the first.
float run_kernel(std::string_view body) {
  Gpu& gpu = emulated_gpu();
  const std::string source = fmt::format(R"({} extern "C" __global__ void test(float* x) {{ {} }})",
                                         cuda::kernel_files().at("prelude.cuh"), body);
  const std::shared_ptr<void> kernel = gpu.launcher().load({"test", source});
  const Tensor x = allocate_tensor(DType::Float32, {1000}, &gpu);
  cuda::Arguments arguments(x.data());
  gpu.launcher().launch(kernel.get(), {{2, 1, 1}, 100}, arguments.pointers(), nullptr);
  return *x.data<float>();
}

TEST(Emulator, ThreadsMeet) {
  EXPECT_EQ(run_kernel(R"(
    await_inputs();
    __shared__ float sums[4];
    float sum = threadIdx.x;
    for (int bit = 1; bit < 32; bit *= 2) sum += __shfl_xor_sync(~0U, sum, bit);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    *x = sums[0] + sums[1] + sums[2];)"),
            95 * 96 / 2);
}

TEST(Emulator, FreshMemoryIsPoisoned) {
  EXPECT_TRUE(std::isnan(run_kernel("await_inputs();")));
  EXPECT_TRUE(std::isnan(run_kernel("await_inputs(); __shared__ float fresh; *x = fresh;")));
}

TEST(Emulator, FaultsFailTheLaunch) {
  const std::map<std::string, std::string> faults = {
      {"*x = 0;", "never calls await_inputs"},
      {"await_inputs(); x[1000] = 0;", "writes outside"},
      {"await_inputs(); *x = x[2000];", "not allocated"},
      {"await_inputs(); *(Chunk<float, 4>*)(x + 1) = {};", "misaligned"},
      {"await_inputs(); threadIdx.x == 3 ? __syncthreads() : __syncwarp();", "never come"}};
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { run_kernel(fault.first); }, ThrowsMessage<Error>(HasSubstr(fault.second)));
  }
}

TEST(Emulator, ACaptureNeitherWaitsNorAllocates) {
  Gpu& gpu = emulated_gpu();
  EXPECT_THROW(gpu.capture([&](Stream stream) { gpu.synchronize(stream); }), Error);
  EXPECT_THROW(gpu.capture([&](Stream) { gpu.allocate(1); }), Error);
}

}  // namespace
}  // namespace offramp
