// How the kernel tuner tells a wrong variant from a right one.

#include "backends/cuda/schedule/spot_check.h"

#include "fakes.h"
#include "helpers.h"

namespace offramp::cuda {
namespace {

TEST(SpotCheck, OnlyAWayWithTheTrustedResultAgrees) {
  FakeGpu gpu;
  const std::shared_ptr<void> stream = gpu.create_stream();
  for (const std::int64_t count : {5, 1'000'003}) {
    const Tensor x = allocate_tensor(DType::Float32, {count}, &gpu);
    const Tensor y = allocate_tensor(DType::Float32, {count}, &gpu);
    const auto scaling = [&](float factor, std::int64_t length) {
      return [&, factor, length] {
        FakeGpu::enqueue(stream.get(), [&, factor, length] {
          for (std::int64_t at = 0; at < length; ++at) {
            y.data<float>()[at] = factor * x.data<float>()[at];
          }
        });
      };
    };
    const SpotCheck check({{x}, {y}, gpu, stream.get()}, 1e-4, scaling(2, count));
    EXPECT_TRUE(check.agrees(scaling(2.00002F, count)));
    EXPECT_FALSE(check.agrees(scaling(2.002F, count)));
    EXPECT_FALSE(check.agrees(scaling(2, count - 1)));
    EXPECT_FALSE(check.agrees(scaling(2, 0)));
  }
}

}  // namespace
}  // namespace offramp::cuda
