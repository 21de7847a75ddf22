// A wrapped plan on a fake GPU, behind a driver that stands for TensorRT.

#include "compiler/plan_files.h"

#include "fakes.h"
#include "helpers.h"
#include "runtime/executor.h"

namespace offramp {
namespace {

using namespace tensorrt;

/// Gives each element of its input twice in a row.
struct Doubler final : Execution {
  Needs set_shapes(const std::vector<Dims>& shapes, bool /*for_any_shape*/) override {
    count = shapes.at(0).at(0);
    return {16, {{2 * count}}};
  }

  void enqueue(const std::vector<void*>& addresses, const Tensor& /*scratch*/,
               Stream stream) override {
    FakeGpu::enqueue(stream, [addresses, count = count] {
      for (std::int64_t index = 0; index < 2 * count; ++index) {
        static_cast<float*>(addresses.at(1))[index] = static_cast<float*>(addresses[0])[index / 2];
      }
    });
  }

  bool can_capture(Stream /*stream*/) override { return true; }
  void start_profiling() override {}
  std::vector<std::pair<std::string, double>> take_layer_times() override { return {}; }
  std::string describe_layers() override { return ""; }

  std::int64_t count = 0;
};

/// Its plan is the description of its tensors.
struct FakeEngine final : Engine {
  explicit FakeEngine(const Bytes& plan) : tensors(plan.view()) {}
  std::unique_ptr<Execution> create_execution(Kernels /*kernels*/) override {
    return std::make_unique<Doubler>();
  }
  Bytes kernel_cache() override { return Bytes(std::string("kernels")); }
  std::string describe_tensors() override { return tensors; }

  std::string tensors;
};

struct FakeDriver final : Driver {
  const Info& info() const override { return about; }
  BuildResult build(const BuildRequest& /*request*/) override { fail("it builds nothing"); }
  std::unique_ptr<Engine> load(const LoadRequest& request) override {
    return std::make_unique<FakeEngine>(request.plan);
  }
  bool register_plugins(const std::string& /*path*/) override { return false; }

  Info about = {"fake", false, "10.0"};
};

class WrappedPlanTest : public testing::Test {
 protected:
  /// The output comes first, as it may in an engine.
  Compilation wrap(int input, int output, bool is_linear = true) {
    plan = fmt::format(R"([
        {{"name": "y", "is_input": false, "dtype": "float32", "shape": [{}],
          "is_linear": {}, "is_on_host": false}},
        {{"name": "x", "is_input": true, "dtype": "float32", "shape": [{}],
          "is_linear": true, "is_on_host": false, "profile": [[1], [2], [3]]}}])",
                       output, is_linear, input);
    return wrap_plan(Bytes(plan), {}, Settings{std::make_shared<FakeDriver>()}, gpu);
  }

  static std::vector<float> run(Executor& executor, const std::vector<float>& x) {
    return elements<float>(executor.run({{"x", floats(x)}}).at(0).second);
  }

  FakeGpu gpu;
  std::string plan;
};

TEST_F(WrappedPlanTest, OneOfFixedShapesIsCaptured) {
  Executor executor(wrap(2, 4).plan, {.gpu = &gpu});
  for (const float x : {1.F, 2.F, 3.F, 4.F}) {
    EXPECT_THAT(run(executor, {x, -x}), ElementsAre(x, x, -x, -x));
  }
  EXPECT_GT(gpu.replays, 0);
}

TEST_F(WrappedPlanTest, OutputsTakeTheShapesThatTheEngineFinds) {
  Executor executor(wrap(-1, -1).plan, {.gpu = &gpu});
  EXPECT_THAT(run(executor, {5}), ElementsAre(5, 5));
  EXPECT_THAT(run(executor, {1, 2, 3}), ElementsAre(1, 1, 2, 2, 3, 3));
  EXPECT_THAT([&] { run(executor, {1, 2, 3, 4}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("1..3")));
}

TEST_F(WrappedPlanTest, WhatIsSavedOrExportedIsThePlan) {
  const Compilation wrapped = wrap(-1, -1);
  const Artifacts saved = wrapped.artifacts();
  EXPECT_EQ(find_wrapped_plan(saved)->at(1).view(), plan);
  EXPECT_EQ(plan_of(wrapped, {}).view(), plan);
  EXPECT_EQ(wrapped.report().regions.at(0).engine_bytes, plan.size());
}

TEST_F(WrappedPlanTest, AVectorizedFormatIsRefused) {
  EXPECT_THAT([&] { wrap(2, 4, /*is_linear=*/false); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("not in the linear format")));
}

}  // namespace
}  // namespace offramp
