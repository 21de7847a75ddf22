#include "ops/sampling.h"

#include <algorithm>

#include "import/onnx/importers.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "tensor/elements.h"

namespace offramp::onnx {
namespace {

ops::Interpolation read_interpolation(Site& node, const std::string& fallback) {
  const std::string mode = node.text("mode", fallback);
  // Older opsets say "bilinear" and "bicubic".
  return parse_enum<ops::Interpolation>(mode.starts_with("bi") ? mode.substr(2) : mode);
}

/// Null if the operand is left out or, as opset 11 has it, empty.
const Value* nonempty_input(const Site& node, std::size_t index) {
  const Value* value = node.optional_input(index);
  return value != nullptr && product(value->shape()) != 0 ? value : nullptr;
}

/// The parts of a vector with one entry for each axis. Exporters join the batch and the channels,
/// which are known, to what they compute, and what is known should stay so.
Values parts_of(Builder& b, const Value* vector, const Axes& axes, std::string_view what) {
  require(vector->rank() == 1, "the {} must be a vector, but are {}", what, vector->type);
  const Shape count = {b.symbols().unify(vector->shape()[0], std::ssize(axes),
                                         fmt::format("the counts of {} and of axes", what))};
  if (vector->shape() == count && produced_by<ops::Concat>(vector)) return vector->producer->inputs;
  return {b.reshape(vector, count)};
}

void set_sizes(ops::Resize& op, Builder& b, Site& node, const Axes& axes, const Value* sizes) {
  Shape wanted;
  for (const Value* part : parts_of(b, sizes, axes, "sizes")) {
    std::ranges::copy(node.sizes(part), std::back_inserter(wanted));
  }
  Shape extents;
  for (const std::int64_t axis : axes) extents.push_back(node.input(0)->shape()[axis]);
  const std::string policy = node.text("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch") {
    for (std::size_t index = 0; index < axes.size(); ++index) {
      op.add_axis(axes[index], extents[index], wanted[index]);
    }
    return;
  }

  // All axes take the smallest or the largest of the scales, compared over one denominator.
  require(policy == "not_larger" || policy == "not_smaller",
          "the aspect ratio policy {} is not supported", in_quotes(policy));
  const Size denominator = product(extents);
  Size numerator;
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const Size own = wanted[index] * floor_div(denominator, extents[index]);
    if (index == 0) numerator = own;
    numerator = policy == "not_larger" ? min(numerator, own) : max(numerator, own);
  }
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const Size others = floor_div(denominator, extents[index]);
    const Size rounded = floor_div(numerator * 2 + others, others * 2);
    op.add_axis(axes[index], extents[index], rounded, numerator, denominator);
  }
}

/// Returns the operand that holds the scales if they are computed, and else null.
const Value* set_scales(ops::Resize& op, Builder& b, Site& node, const Axes& axes,
                        const Value* scales) {
  require(scales->dtype() == DType::Float32, "the scales must be float32, but are {}",
          scales->type);
  const Shape& shape = node.input(0)->shape();
  const Values parts = parts_of(b, scales, axes, "scales");
  if (scales->constant) {
    const std::vector<float> values = elements<float>(scales->constant->tensor);
    for (std::size_t index = 0; index < axes.size(); ++index) {
      const Size& from = shape[axes[index]];
      const Size to = ops::scaled_extent(b.symbols(), from, values[index], DType::Float32);
      op.add_scaled_axis(axes[index], from, to, values[index]);
    }
    return nullptr;
  }

  Dims changing;
  Shape extents;
  std::int64_t index = 0;
  for (const Value* part : parts) {
    for (std::int64_t entry = 0; entry < part->shape()[0].constant(); ++entry, ++index) {
      if (part->constant && part->constant->tensor.data<float>()[entry] == 1 && !op.crops())
        continue;
      changing.push_back(index);
      extents.push_back(shape[axes[index]]);
    }
  }
  scales = b.call(ops::Gather{0}, {scales, b.sizes(to_shape(changing))});
  const Value* lengths = b.mul(b.cast(b.sizes(extents), DType::Float32), scales);
  // A scale that is not positive gives a negative size, which fails the call.
  const Shape sizes = node.sizes(b.cast(b.select(b.less(0, scales), lengths, -1), DType::Int64));
  op.computed_scales = true;
  for (std::size_t entry = 0; entry < changing.size(); ++entry) {
    op.add_axis(axes[changing[entry]], extents[entry], sizes[entry]);
  }
  return scales;
}

const Value* apply(ops::Resize op, Builder& b, Values inputs) {
  std::erase(inputs, nullptr);
  bool may_shrink = op.computed_scales;
  for (std::size_t index = 0; index < op.axes.size(); ++index) {
    may_shrink |= !b.symbols().known_at_most(op.denominators[index], op.numerators[index]);
  }
  op.antialias = op.antialias && may_shrink && op.interpolation != ops::Interpolation::Nearest;
  if (op.nearest == ops::NearestMode::CeilIfShrinking && !may_shrink) {
    op.nearest = ops::NearestMode::Floor;
  }
  return op.axes.empty() ? inputs[0] : b.call(std::move(op), inputs);
}

/// Upsample, and Resize as it was in opset 10.
const Value* upsample(Builder& b, Site& node) {
  const Value* x = node.input(0);
  ops::Resize op;
  op.interpolation = read_interpolation(node, "nearest");
  op.nearest = ops::NearestMode::CeilIfShrinking;
  const auto listed = node.find<std::vector<double>>("scales");
  const Value* scales =
      listed ? b.constant(make_tensor(DType::Float32, {std::ssize(*listed)}, *listed))
             : node.input(1);
  scales = set_scales(op, b, node, axes_between(0, x->rank()), scales);
  return apply(op, b, {x, scales});
}

const Value* resize(Builder& b, Site& node) {
  if (node.opset() < 11) return upsample(b, node);
  const Value* x = node.input(0);
  ops::Resize op;
  op.interpolation = read_interpolation(node, "nearest");
  op.coordinates =
      parse_enum<ops::CoordinateMode>(node.text("coordinate_transformation_mode", "half_pixel"));
  op.nearest = parse_enum<ops::NearestMode>(node.text("nearest_mode", "round_prefer_floor"));
  op.cubic_coefficient = node.real("cubic_coeff_a", -0.75);
  op.exclude_outside = node.flag("exclude_outside");
  op.antialias = node.flag("antialias");
  op.extrapolation = node.real("extrapolation_value", 0);

  Axes axes = node.integers("axes", axes_between(0, x->rank()));
  for (std::int64_t& axis : axes) axis = to_axis(axis, x->rank());
  const Value* scales = nonempty_input(node, 2);
  const Value* sizes = nonempty_input(node, 3);
  require((scales == nullptr) != (sizes == nullptr), "it needs either scales or sizes");
  if (sizes != nullptr) {
    set_sizes(op, b, node, axes, sizes);
  } else {
    node.ignore("keep_aspect_ratio_policy");
    scales = set_scales(op, b, node, axes, scales);
  }
  if (!op.crops()) return apply(op, b, {x, scales});
  const Value* region = b.reshape(b.cast(node.input(1), DType::Float32), {2, std::ssize(axes)});
  return apply(op, b, {x, scales, region});
}

const Value* grid_sample(Builder& b, Site& node) {
  const ops::GridSample op = {read_interpolation(node, "linear"),
                              parse_enum<ops::GridPadding>(node.text("padding_mode", "zeros")),
                              node.flag("align_corners")};
  return b.call(op, {node.input(0), node.input(1)});
}

const Value* affine_grid(Builder& b, Site& node) {
  const Value* theta = node.input(0);
  const Shape size = node.sizes(node.input(1));
  require(size.size() == 4 || size.size() == 5, "the size must hold 4 or 5 numbers, but is {}",
          size);
  const Value* grid =
      ops::affine_grid(b, theta, {size.begin() + 2, size.end()}, node.flag("align_corners"));
  b.symbols().unify(theta->shape()[0], size[0], "the batches of theta and of the size");
  return grid;
}

const Value* roi_align(Builder& b, Site& node) {
  const std::string mode = node.text("mode", "avg");
  require(mode == "avg" || mode == "max", "the mode {} is not supported", in_quotes(mode));
  const std::string coordinates = node.text("coordinate_transformation_mode",
                                            node.opset() < 16 ? "output_half_pixel" : "half_pixel");
  require(coordinates == "half_pixel" || coordinates == "output_half_pixel",
          "the coordinate transformation {} is not supported", in_quotes(coordinates));
  const ops::RoiAlign op = {
      .bins = {node.integer("output_height", 1), node.integer("output_width", 1)},
      .scale = node.real("spatial_scale", 1),
      .samples = node.integer("sampling_ratio", 0),
      .half_pixel = coordinates == "half_pixel",
      .maximum = mode == "max"};
  return b.call(op, {node.input(0), node.input(1), node.input(2)});
}

const Value* max_roi_pool(Builder& b, Site& node) {
  const Value* regions = node.input(1);
  require(regions->rank() == 2, "the regions must be a matrix, but are {}", regions->type);
  b.symbols().unify(regions->shape()[1], 5, "the numbers given and needed for a region");
  const Value* images = b.cast(b.squeeze(b.slice(regions, 1, 0, 1), {1}), DType::Int64);
  const ops::RoiPool op = {node.get<Dims>("pooled_shape"), node.real("spatial_scale", 1)};
  return b.call(op, {node.input(0), b.slice(regions, 1, 1, 4), images});
}

}  // namespace

void add_sampling(Importers& table) {
  table.add("AffineGrid", affine_grid);
  table.add("GridSample", grid_sample);
  table.add("MaxRoiPool", max_roi_pool);
  table.add("Resize", resize);
  table.add("RoiAlign", roi_align);
  table.add("Upsample", upsample);
}

}  // namespace offramp::onnx
