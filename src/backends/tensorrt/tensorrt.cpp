#include "backends/tensorrt/tensorrt.h"

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/engine_set.h"
#include "backends/tensorrt/platform.h"
#include "backends/tensorrt/plugins.h"
#include "backends/tensorrt/strict_fp32.h"
#include "ops/quantized_layers.h"

namespace offramp::tensorrt {
namespace {

class TensorRtBackend final : public Backend {
 public:
  explicit TensorRtBackend(Settings settings) : settings_(std::move(settings)) {}

  std::string_view name() const override { return kName; }
  Device device() const override { return Device::Gpu; }
  bool waits(const Node& /*node*/) const override { return false; }
  bool builds_engines() const override { return true; }
  bool times_while_compiling() const override { return !is_rtx(); }

  Support supports(const Node& node) const override {
    const Support support = converters().check(node);
    const std::string version = settings_.driver ? settings_.driver->info().version : "";
    return support ? check_on({is_rtx(), version, settings_.capability}, node) : support;
  }

  Support keeps_quantized(const Node& node) const override {
    return supports(*ops::find_quantized_weights(node).value().node);
  }

  // On Hopper, TensorRT for RTX takes as long over float8 as over float16.
  bool excels_at(const Node& node) const override {
    const std::optional<ops::Dequantized> weights = ops::find_quantized_weights(node);
    return weights && keeps_quantized(node) &&
           !(is_rtx() && settings_.capability == 90 && is_float(weights->codes()->dtype()));
  }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region,
                                      const CompileContext& context) const override {
    Settings settings = settings_;
    if (context.is_rehearsal) settings.is_refittable = false;
    if (context.is_rehearsal && is_rtx()) settings.store.reset();  // Its kernels are for one plan.
    auto engines = std::make_unique<EngineSet>(std::move(region), std::move(settings), context);
    engines->build_first();
    return engines;
  }

  std::unique_ptr<Executable> load(std::shared_ptr<const Graph> region,
                                   std::span<const Bytes> saved,
                                   const CompileContext& context) const override {
    auto engines = std::make_unique<EngineSet>(std::move(region), settings_, context);
    if (const Support usable = engines->restore(saved); !usable) {
      context.announce_rebuild("building an engine again", usable.reason);
      engines->build_first();
    }
    return engines;
  }

 private:
  // With no driver there is a target, which only RTX can build for.
  bool is_rtx() const { return settings_.driver == nullptr || settings_.driver->info().is_rtx; }

  Settings settings_;
};

}  // namespace

std::shared_ptr<const Backend> backend(Settings settings) {
  // Adding its variable to the environment is not safe once another back end's thread is at work.
  if (settings.driver) const StrictFp32 added(settings.driver->info());
  if (settings.driver) load_plugins(*settings.driver, settings.plugins);
  return std::make_shared<TensorRtBackend>(std::move(settings));
}

}  // namespace offramp::tensorrt
