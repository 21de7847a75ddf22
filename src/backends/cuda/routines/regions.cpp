#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/methods.h"
#include "ops/sampling.h"

namespace offramp::cuda::routines {
namespace {

Method pool_regions(const Node& node, const Target& target, const ops::RoiAlign& op, bool aligns) {
  const KernelSet own(KernelText()
                          .element(node.input(0)->dtype())
                          .type("Index", number_type(node.input(2)->dtype()))
                          .constant("kAligns", aligns)
                          .constant("kMaximum", op.maximum)
                          .constant("kHalfPixel", op.half_pixel)
                          .constant("kSamples", op.samples)
                          .file("regions.cuh"),
                      {"pool_regions"}, target);
  return {own.all(), [&node, own, scale = op.scale](Call& call) {
            const Tensor x = call.tensor(node.input(0));
            const Tensor out = call.tensor(node.output());
            own.launch(call, "pool_regions", grid_for_each(out.element_count()), x.data(),
                       call.address(node.input(1)), call.address(node.input(2)), out.data(),
                       per_axis(x.shape()), per_axis(out.shape()), scale);
          }};
}

}  // namespace

Method roi_align(const Node& node, const Target& target) {
  return pool_regions(node, target, *node.op.as<ops::RoiAlign>(), /*aligns=*/true);
}

Method roi_pool(const Node& node, const Target& target) {
  const ops::RoiAlign settings = {.scale = node.op.as<ops::RoiPool>()->scale, .maximum = true};
  return pool_regions(node, target, settings, /*aligns=*/false);
}

}  // namespace offramp::cuda::routines
