#include "backends/tensorrt/tf32_probe.h"

#include <atomic>

#include "backends/tensorrt/plan_builder.h"
#include "backends/tensorrt/strict_fp32.h"
#include "support/log.h"

namespace offramp::tensorrt {
namespace {

// Large enough for the tensor cores.
constexpr std::int64_t kOrder = 256;

// TF32 has ten bits after the point, and so takes this for 1.
constexpr float kElement = 1 + 0x1p-12F;

Bytes plan_of_a_square(const Settings& settings) {
  const Dims shape = {kOrder, kOrder};
  const std::vector<std::string> sizes(2, std::to_string(kOrder));
  const Network square = {.inputs = {{"x", 0, DType::Float32, shape, sizes}},
                          .layers = {{layers::MatrixMultiply(), "square", "", {0, 0}, {1}}},
                          .outputs = {{"y", 1, DType::Float32, shape, sizes}}};
  try {
    return run_builder({square, {}, settings.capability, settings.device}, settings).plan;
  } catch (const BuildError& error) {
    fail<Unavailable>("it cannot be told whether TensorRT uses TF32: {}", error.what());
  }
}

bool rounds_to_tf32(const Settings& settings) {
  const Bytes plan = plan_of_a_square(settings);
  const StrictFp32 strict(settings.driver->info());
  const auto engine = settings.driver->load({.plan = plan, .names = {{"x"}, {"y"}}});
  const std::unique_ptr<Execution> execution = engine->create_execution(Kernels::ForEachShape);
  strict.note_context();

  Gpu& gpu = *find_gpu(settings.device);
  const std::shared_ptr<void> stream = gpu.create_stream();
  const Tensor x = allocate_tensor(DType::Float32, {kOrder, kOrder}, &gpu);
  const Tensor y = allocate_tensor(DType::Float32, x.shape(), &gpu);
  const std::size_t bytes = execution->set_shapes({x.shape()}, true).scratch_bytes;
  const Tensor scratch = allocate_tensor(DType::UInt8, {static_cast<std::int64_t>(bytes)}, &gpu);
  const std::vector<float> elements(kOrder * kOrder, kElement);
  float sum = 0;
  gpu.copy(x.data(), elements.data(), x.byte_count(), stream.get());
  execution->enqueue({x.data(), y.data()}, scratch, stream.get());
  gpu.copy(&sum, y.data(), sizeof sum, stream.get());
  gpu.synchronize(stream.get());
  log(LogLevel::Debug, "tensorrt: a sum that is {} in TF32 comes out as {}", kOrder, sum);
  return sum < kOrder * kElement;
}

}  // namespace

void expect_no_tf32(const Settings& settings) {
  enum class Verdict { Unknown, Strict, Rounds };
  static std::atomic<Verdict> verdict = Verdict::Unknown;
  if (!settings.driver->info().is_rtx || !StrictFp32::may_be_too_late()) return;
  if (verdict == Verdict::Unknown) {
    verdict = rounds_to_tf32(settings) ? Verdict::Rounds : Verdict::Strict;
  }
  if (verdict == Verdict::Strict) return;
  fail<Unavailable>(
      "another library ran TensorRT for RTX first, so it computes float32 products in TF32\n"
      "  hint: start the process with NVIDIA_TF32_OVERRIDE=0, or accept that with the precision "
      "tf32");
}

}  // namespace offramp::tensorrt
