// Calls that return before their work is done, on a fake GPU that does none until it is waited for.

#include <cmath>
#include <thread>

#include "backends/reference/reference.h"
#include "fakes.h"
#include "helpers.h"
#include "runtime/executor_pool.h"

namespace offramp {
namespace {

// y = total + 12 / i, in integers, and that is the next total too.
constexpr const char* kDividing = R"(
  %i = input "i" : int64[1]  %total = input "total" : float32[1]
  %twelve = constant int64[1] [12]
  %q = binary{kind=div}(%twelve, %i)  %f = cast{to=float32}(%q)  %y = binary(%total, %f)
  output "y" = %y  output "next" = %y)";

class Faults : public testing::Test {
 protected:
  std::shared_ptr<const Plan> plan(bool has_state) {
    Graph graph = parse(kDividing);
    if (has_state) graph.add_state({1, 1, floats({0})});
    return compile_graph(graph, {}, {{backend, reference::backend()}}).plan;
  }

  Executor::Settings settings() { return {.stream = stream.get(), .gpu = &gpu}; }

  Tensor on_gpu(const Tensor& x) {
    const Tensor copy = allocate_tensor(x.dtype(), x.shape(), &gpu);
    std::copy_n(x.data(), x.byte_count(), copy.data());
    return kept.emplace_back(copy);
  }

  static Tensor number(std::int64_t value) { return make_tensor(DType::Int64, {1}, Dims{value}); }

  Tensor call(Executor& executor, std::int64_t divisor) {
    return kept.emplace_back(executor.run({{"i", on_gpu(number(divisor))}}).at(0).second);
  }

  float value_of(const Tensor& y) {
    gpu.synchronize(stream.get());
    return *y.data<float>();
  }

  FakeGpu gpu;
  std::shared_ptr<void> stream = gpu.create_stream();
  std::shared_ptr<FakeBackend> backend = std::make_shared<FakeBackend>();
  std::vector<Tensor> kept;  // Releasing one would run the work.
};

TEST_F(Faults, NoCallWaitsAndNoneBehindAFaultChangesTheState) {
  Executor executor(plan(/*has_state=*/true), settings());
  EXPECT_EQ(value_of(call(executor, 12)), 1);
  const int waits = gpu.waits;
  const std::array results = {call(executor, 6), call(executor, 0), call(executor, 4)};
  EXPECT_EQ(gpu.waits, waits);
  EXPECT_EQ(value_of(results[0]), 3);
  EXPECT_TRUE(std::isnan(value_of(results[1])));
  EXPECT_TRUE(std::isnan(value_of(results[2])));
  EXPECT_THAT(error_of([&] { call(executor, 1); }), HasSubstr("an integer is divided by zero"));
  EXPECT_EQ(value_of(call(executor, 3)), 7);
  executor.wait();
}

TEST_F(Faults, AWaitRaisesTheFaultOfABoundCall) {
  Executor executor(plan(/*has_state=*/true), settings());
  const Tensor divisor = on_gpu(number(12));
  const Tensor y = on_gpu(floats({0}));
  executor.bind({{"i", divisor}}, {{"y", y}});
  for (int index = 0; index < 8; ++index) executor.run_bound();
  executor.wait();
  const int replays = gpu.replays;
  executor.run_bound();
  EXPECT_EQ(gpu.replays, replays + 1);
  executor.wait();
  *divisor.data<std::int64_t>() = 0;
  executor.run_bound();
  EXPECT_THAT(error_of([&] { executor.wait(); }), HasSubstr("none changed the state"));
  *divisor.data<std::int64_t>() = 6;
  executor.run_bound();
  EXPECT_EQ(value_of(y), 11);
}

TEST_F(Faults, EachThreadHearsOnlyOfItsOwn) {
  const auto pool = std::make_shared<ExecutorPool>(plan(/*has_state=*/false), settings());
  const auto divide = [&](std::int64_t divisor) {
    const NamedTensors inputs = {{"i", on_gpu(number(divisor))}, {"total", on_gpu(floats({0}))}};
    const NamedTensors outputs = pool->borrow(stream.get())->run(inputs);
    return value_of(outputs.at(0).second);
  };
  EXPECT_TRUE(std::isnan(divide(0)));
  std::jthread([&] { EXPECT_EQ(divide(4) + divide(6), 5); }).join();
  EXPECT_THAT(error_of([&] { divide(4); }), HasSubstr("an earlier call failed"));
  EXPECT_EQ(divide(4), 3);
}

TEST_F(Faults, AnErrorThatNobodyReadIsLogged) {
  testing::internal::CaptureStderr();
  {
    Executor executor(plan(/*has_state=*/true), settings());
    call(executor, 0);
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("nobody read this error"));
}

TEST_F(Faults, APinnedInputIsReadAtTheCall) {
  Executor executor(plan(/*has_state=*/false), settings());
  const Tensor total = floats({100});
  const NamedTensors outputs = executor.run({{"i", on_gpu(number(4))}, {"total", total}});
  *total.data<float>() = 0;
  EXPECT_EQ(value_of(outputs.at(0).second), 103);
}

TEST_F(Faults, ACallGoesIntoTheCallersGraph) {
  Executor executor(plan(/*has_state=*/true), settings());
  EXPECT_EQ(value_of(call(executor, 12)), 1);
  gpu.callers_capture = stream.get();
  const Tensor y = call(executor, 6);
  gpu.callers_capture = nullptr;
  const FakeGpu::Work graph = std::exchange(*static_cast<FakeGpu::Work*>(stream.get()), {});
  const auto replay = [&] {
    for (const auto& work : graph) work();
    return *y.data<float>();
  };
  EXPECT_EQ(replay(), 3);
  EXPECT_EQ(value_of(call(executor, 3)), 7);
  EXPECT_EQ(replay(), 9);
}

}  // namespace
}  // namespace offramp
