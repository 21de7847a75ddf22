#include <cmath>
#include <utility>

#include "import/onnx/operators/plugins/plugins.h"
#include "ops/sampling.h"

namespace offramp::onnx {
namespace {

/// RoiAlign's attributes, but for its way of pooling. `bins` is their default.
ops::RoiAlign read_bins(Fields& fields, std::int64_t bins, std::int64_t samples) {
  return {.bins = {fields.integer("output_height", bins), fields.integer("output_width", bins)},
          .samples = std::max<std::int64_t>(fields.integer("sampling_ratio", samples), 0)};
}

const Value* roi_align(Builder& b, Site& node) {
  Fields fields(node);
  ops::RoiAlign op = read_bins(fields, 1, 0);
  op.scale = fields.real("spatial_scale", 1);
  op.half_pixel = fields.flag("coordinate_transformation_mode", true);
  op.maximum = !fields.flag("mode", true);
  return b.call(op, {node.input(0), node.input(1), node.input(2)});
}

/// MMCV's regions: [count, 5], with the image before the box.
struct Regions {
  Regions(Builder& b, const Site& node, std::size_t index) {
    const Value* given = input_of_rank(node, index, 2, "the regions");
    b.symbols().unify(given->shape()[1], 5, "the numbers given and needed for a region");
    images = b.cast(b.squeeze(b.slice(given, 1, 0, 1), {1}), DType::Int64);
    boxes = b.slice(given, 1, 1, 4);
  }

  const Value* images;
  const Value* boxes;
};

/// MMCV's maximum is that of whole samples, so each is given a bin of its own.
const Value* pooled(Builder& b, ops::RoiAlign op, bool takes_largest, const Values& operands) {
  if (!takes_largest) return b.call(op, operands);
  require(op.samples > 0 && op.samples <= ops::RoiAlign::kMaxSamples,
          "to pool by the maximum it needs a fixed sampling_ratio, but has {}", op.samples);
  const Dims bins = op.bins;
  const std::int64_t samples = std::exchange(op.samples, 1);
  op.bins = {bins[0] * samples, bins[1] * samples};
  const Value* all = b.call(op, operands);
  const Value* by_bin =
      b.reshape(all, {all->shape()[0], all->shape()[1], bins[0], samples, bins[1], samples});
  return b.squeeze(b.reduce(ops::ReduceKind::Max, by_bin, {3, 5}), {3, 5});
}

const Value* mmcv_roi_align(Builder& b, Site& node) {
  Fields fields(node);
  ops::RoiAlign op = read_bins(fields, 7, 0);
  op.scale = fields.real("spatial_scale", 1);
  op.half_pixel = fields.flag("aligned", true);
  const std::string mode = node.text("mode", "avg");
  require(mode == "avg" || mode == "max", "the mode {} is not supported", in_quotes(mode));
  const Regions regions(b, node, 1);
  return pooled(b, op, mode == "max", {node.input(0), regions.boxes, regions.images});
}

/// Each region is pooled from the level of a pyramid that suits its size.
const Value* multi_level_roi_align(Builder& b, Site& node) {
  Fields fields(node);
  ops::RoiAlign op = read_bins(fields, 7, 2);
  op.half_pixel = fields.flag("aligned");
  const bool takes_largest = !fields.flag("pool_mode");
  const std::vector<double> strides = fields.reals("featmap_strides");
  const std::size_t levels = node.inputs().size() - 1;
  require(levels > 0 && levels <= strides.size(), "it has {}, but {}",
          counted(levels, "feature map"), counted(strides.size(), "stride"));

  const Regions regions(b, node, 0);
  const Value* low = b.widen(b.slice(regions.boxes, 1, 0, 2));
  const Value* high = b.widen(b.slice(regions.boxes, 1, 2, 2));
  const Value* area = b.reduce(ops::ReduceKind::Product, b.sub(high, low), {1});
  const Value* size =
      b.add(b.div(b.unary(ops::UnaryKind::Sqrt, area), fields.real("finest_scale", 56)), 1e-6);
  if (const double factor = fields.real("roi_scale_factor", -1); factor > 0) {
    const Value* centre = b.mul(b.add(low, high), 0.5);
    const Value* reach = b.sub(b.mul(b.add(b.sub(high, low), 1), factor / 2), 0.5);
    low = b.sub(centre, reach);
    high = b.add(centre, reach);
  }
  const Value* boxes = b.concat({low, b.max(low, high)}, 1);

  const Value* result = nullptr;
  const Value* is_coarser = nullptr;  // Than the level at hand.
  for (std::size_t level = levels; level-- > 0;) {
    // The regions of other levels are emptied, so that they take few samples.
    const Value* reaches = b.less_equal(std::ldexp(1.0, static_cast<int>(level)), size);
    const Value* own = level > 0 ? b.select(reaches, boxes, 0) : boxes;
    if (is_coarser != nullptr) own = b.select(is_coarser, 0, own);
    const Value* features = node.input(level + 1);
    op.scale = 1 / strides[level];
    const Value* here =
        pooled(b, op, takes_largest, {features, b.cast(own, features->dtype()), regions.images});
    result = result != nullptr ? b.select(b.unsqueeze(is_coarser, {2, 3}), result, here) : here;
    is_coarser = reaches;
  }
  return result;
}

/// The base anchors, moved to each place of a feature map. Two vectors have its height and width.
const Value* grid_priors(Builder& b, Site& node) {
  Fields fields(node);
  const Value* base = input_of_rank(node, 0, 2, "the base anchors");
  const Size height = input_of_rank(node, 1, 1, "the operand for the height")->shape()[0];
  const Size width = input_of_rank(node, 2, 1, "the operand for the width")->shape()[0];
  const auto shifts = [&](const Size& extent, const std::string& stride, std::int64_t axis) {
    const Value* steps = b.mul(b.cast(b.iota(extent), base->dtype()), fields.real(stride));
    return b.broadcast(b.along_axis(steps, axis, 4), {height, width, 1, 1});
  };
  const Value* y = shifts(height, "stride_h", 0);
  const Value* x = shifts(width, "stride_w", 1);
  return b.reshape(b.add(b.concat({x, y, x, y}, 3), base), {height * width * base->shape()[0], 4});
}

}  // namespace

void add_region_plugins(Plugins& plugins) {
  plugins.add(kTensorRT, "ROIAlign_TRT", roi_align, {"1", "2"});
  plugins.add(kMMDeploy, "GridPriorsTRT", grid_priors);
  plugins.add(kMMDeploy, "MMCVMultiLevelRoiAlign", multi_level_roi_align);
  plugins.add(kMMDeploy, "MMCVRoiAlign", mmcv_roi_align);
}

}  // namespace offramp::onnx
