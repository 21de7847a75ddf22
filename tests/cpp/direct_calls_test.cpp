// Calls of regions whose runners keep CUDA graphs of their own, on a fake GPU.

#include "backends/reference/reference.h"
#include "fakes.h"
#include "helpers.h"
#include "runtime/executor.h"

namespace offramp {
namespace {

constexpr const char* kNegating = R"(
  size n in 1..1000 opt 4
  %x = input "x" : float32[n]  %y = unary{kind=neg}(%x)  output "y" = %y)";

class DirectCalls : public testing::Test {
 protected:
  DirectCalls() { backend->keeps_graphs = true; }

  std::unique_ptr<Executor> executor() {
    const auto plan = compile_graph(parse(kNegating), {}, {{backend, reference::backend()}}).plan;
    return std::make_unique<Executor>(plan,
                                      Executor::Settings{.stream = stream.get(), .gpu = &gpu});
  }

  /// `count` ones, so many elements into an allocation.
  Tensor ones(std::int64_t count, std::int64_t offset = 0) {
    const Tensor& memory =
        kept.emplace_back(allocate_tensor(DType::Float32, {count + offset}, &gpu));
    std::fill_n(memory.data<float>(), count + offset, 1.F);
    return {DType::Float32, {count}, memory.data<float>() + offset, Device::Gpu};
  }

  float first_of(const Tensor& y) {
    gpu.synchronize(stream.get());
    return *y.data<float>();
  }

  FakeGpu gpu;
  std::shared_ptr<void> stream = gpu.create_stream();
  std::shared_ptr<FakeBackend> backend = std::make_shared<FakeBackend>();
  std::vector<Tensor> kept;
};

TEST_F(DirectCalls, CopyOnlyWhatIsMisaligned) {
  const auto calls = executor();
  for (const std::int64_t count : {3, 3, 3, 700, 3}) {
    EXPECT_EQ(first_of(calls->run_in_order(std::array{ones(count, 4)}).at(0)), -1);
  }
  EXPECT_EQ(gpu.copies + gpu.captures, 0);
  EXPECT_EQ(first_of(calls->run_in_order(std::array{ones(3, 1)}).at(0)), -1);
  EXPECT_EQ(gpu.copies, 1);
}

TEST_F(DirectCalls, AreCapturedOnlyIfBoundAndRepeated) {
  const auto calls = executor();
  const Tensor y = ones(3);
  for (int round = 0; round < 3; ++round) {
    calls->bind({{"x", ones(3)}}, {{"y", y}});
    calls->run_bound();
    calls->run({{"x", ones(5)}});
    calls->run_bound();
  }
  EXPECT_EQ(gpu.captures, 0);
  *y.data<float>() = 0;
  for (int round = 0; round < 3; ++round) calls->run_bound();
  EXPECT_EQ(gpu.captures, 1);
  EXPECT_EQ(gpu.replays, 3);
  EXPECT_EQ(first_of(y), -1);
}

TEST_F(DirectCalls, FindMemoryReservedAsFarAsItIsPlentiful) {
  backend->scratch_per_row = 1000;
  const auto allocations_at = [&](std::int64_t count) {
    const auto calls = executor();
    calls->prepare();
    calls->bind({{"x", ones(count)}}, {{"y", ones(count)}});
    const int before = gpu.allocations;
    calls->run_bound();
    calls->wait();
    return gpu.allocations - before;
  };
  gpu.spare_bytes = 100'000'000;
  EXPECT_EQ(allocations_at(1000), 0);
  gpu.spare_bytes = 1'000'000;
  EXPECT_EQ(allocations_at(50), 0);
  EXPECT_EQ(allocations_at(1000), 1);
}

}  // namespace
}  // namespace offramp
