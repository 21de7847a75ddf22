#include "ops/sampling.h"

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/formula.h"

// What these layers would not get exactly right is declined, and then comes back as gathers.

namespace offramp::tensorrt {
namespace {

using ops::CoordinateMode;
using ops::Interpolation;
using ops::NearestMode;

layers::InterpolationMode to_layer(Interpolation interpolation) {
  return parse_enum<layers::InterpolationMode>(to_text(interpolation));
}

layers::CoordinateTransformation to_layer(CoordinateMode mode) {
  using enum layers::CoordinateTransformation;
  if (mode == CoordinateMode::Asymmetric) return Asymmetric;
  return mode == CoordinateMode::AlignCorners ? AlignCorners : HalfPixel;
}

layers::ResizeRoundMode to_layer(NearestMode mode) {
  using enum layers::ResizeRoundMode;
  if (mode == NearestMode::RoundPreferFloor) return HalfDown;
  if (mode == NearestMode::RoundPreferCeil) return HalfUp;
  return mode == NearestMode::Ceil ? Ceil : Floor;
}

/// Whether constant indices are safer: the layer finds coordinates in floats, which may round
/// either way at a tie.
bool has_fragile_ties(const ops::Resize& op, const Size& from, const Size& to) {
  if (op.coordinates == CoordinateMode::AlignCorners) return true;
  const auto is_multiple = [](const Size& size, const Size& unit) {
    const Size times = floor_div(size, unit);
    return times.is_constant() && times * unit == size;
  };
  return !is_multiple(to, from) && !is_multiple(from, to);
}

Support check(const ops::Resize& op, const Node& node) {
  const bool picks = op.interpolation == Interpolation::Nearest;
  if (op.antialias) return declined("TensorRT's resize has no antialiasing");
  if (op.computed_scales) return declined("TensorRT's resize takes no computed scales");
  if (op.crops() || op.coordinates == CoordinateMode::TfHalfPixelForNn) {
    return declined("TensorRT's resize has no {}", op.coordinates);
  }
  if (picks && op.nearest == NearestMode::CeilIfShrinking) {
    return declined("TensorRT's resize rounds all axes alike");
  }
  const Shape& shape = node.input(0)->shape();
  const std::int64_t innermost = op.interpolation == Interpolation::Cubic ? 2 : 3;
  if (std::ssize(shape) < innermost) return declined("the rank is too low for TensorRT's resize");
  for (std::size_t index = 0; index < op.axes.size(); ++index) {
    const Size& from = shape[op.axes[index]];
    const Size& to = op.sizes[index];
    if (op.axes[index] < std::ssize(shape) - innermost) {
      return declined("TensorRT resizes only the last {} axes", innermost);
    }
    if (from == 0 || to == 0) return declined("the result is empty");
    if (from * op.numerators[index] != to * op.denominators[index]) {
      return declined("TensorRT's resize takes its scales from the sizes");
    }
    if (picks && has_fragile_ties(op, op.denominators[index], op.numerators[index])) {
      return declined("TensorRT may break ties wrongly");
    }
  }
  return floats_only(node);
}

NetTensors convert(const ops::Resize& op, const Node& /*node*/, Net& net) {
  const layers::Resize layer = {
      .interpolation = to_layer(op.interpolation),
      .transformation = to_layer(op.coordinates),
      .rounding = to_layer(op.nearest),
      .cubic_coefficient = op.cubic_coefficient,
      // Only a cubic filter can tell dropping what lies outside from repeating the edge.
      .exclude_outside = op.exclude_outside && op.interpolation == Interpolation::Cubic,
      .upper_for_single_pixel = op.coordinates == CoordinateMode::PytorchHalfPixel ||
                                op.coordinates == CoordinateMode::AlignCorners};
  return {net.add(layer, {net.input(0), net.sizes(net.result().shape)}, net.result())};
}

Support check(const ops::GridSample& op, const Node& node) {
  const std::int64_t rank = node.input(0)->rank();
  if (rank != 4 && rank != 5) return declined("TensorRT samples grids of 2 or 3 axes");
  if (node.input(0)->dtype() != node.input(1)->dtype()) {
    return declined("the input and the grid differ in type");
  }
  if (op.align_corners && !op.normalized) return declined("TensorRT takes a normalized grid");
  if (op.interpolation == Interpolation::Cubic &&
      (rank == 5 || op.padding != ops::GridPadding::Zeros)) {
    return declined("TensorRT's cubic sampling is known only for images padded with zeros");
  }
  return accepted();
}

NetTensors convert(const ops::GridSample& op, const Node& /*node*/, Net& net) {
  layers::GridSample layer = {to_layer(op.interpolation), layers::SampleMode::Fill,
                              op.align_corners};
  if (op.padding == ops::GridPadding::Border) layer.mode = layers::SampleMode::Clamp;
  if (op.padding == ops::GridPadding::Reflection) layer.mode = layers::SampleMode::Reflect;
  const NetTensor x = net.input(0);
  Formula grid(net, net.input(1));
  if (!op.normalized) {
    const Shape reversed(x.shape().rbegin(), x.shape().rend() - 2);
    const Formula extents = Formula(net, net.sizes(reversed)).as(x.dtype());
    grid = (grid * 2 + 1) / extents - 1;
  }
  return {net.add(layer, {x, grid.tensor()}, net.result())};
}

}  // namespace

void add_sampling(Converters& table) {
  table.add<ops::GridSample>(check, convert);
  table.add<ops::Resize>(check, convert);
}

}  // namespace offramp::tensorrt
