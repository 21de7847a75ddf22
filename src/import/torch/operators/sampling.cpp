#include "ops/sampling.h"

#include <array>
#include <cmath>

#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "ops/indexing.h"
#include "ops/selection.h"

namespace offramp::torch {
namespace {

using ops::CoordinateMode;
using ops::Interpolation;

constexpr std::int64_t kMaxExactRatio = 1 << 10;

/// One axis of an upsampling. A factor, if there is one, places the elements instead of the sizes.
struct Stretch {
  std::int64_t axis = 0;
  Size from;
  Size to;
  std::optional<double> factor = std::nullopt;

  /// The factor, or the ratio of the sizes, as a fraction.
  std::pair<Size, Size> ratio() const {
    if (!factor) return {to, from};
    ops::Resize op;
    op.add_scaled_axis(axis, from, to, static_cast<float>(*factor));
    return op.axes.empty() ? std::pair<Size, Size>(1, 1)
                           : std::pair(op.numerators[0], op.denominators[0]);
  }

  /// The distance in the input between neighbours in the result, in float32.
  const Value* step(Builder& b) const {
    if (factor) return b.full({}, static_cast<float>(1 / *factor), DType::Float32);
    return b.div(b.cast(b.size(from), DType::Float32), b.cast(b.size(to), DType::Float32));
  }

  /// Whether that is a power of two, so that no product with it is rounded.
  bool has_exact_step() const {
    int exponent = 0;
    if (factor) return std::frexp(static_cast<float>(1 / *factor), &exponent) == 0.5F;
    for (std::int64_t times = 1; times <= kMaxExactRatio; times *= 2) {
      if (to == from * times || from == to * times) return true;
    }
    return to == 0;
  }
};

std::vector<Stretch> read_stretches(Builder& b, Call& call, const Value* x) {
  constexpr std::array kScaleNames = {"scales_d", "scales_h", "scales_w"};
  const std::size_t count = x->rank() - 2;
  const bool has_sizes = call.has("output_size");
  const Shape sizes = has_sizes ? call.sizes("output_size") : Shape(count);
  const auto factors = has_sizes ? std::vector<double>(count) : call.reals("scale_factors");
  require(sizes.size() == count && factors.size() == count,
          "it needs a size or a scale for each spatial axis of {}", x->type);
  std::vector<Stretch> stretches;
  for (std::size_t index = 0; index < count; ++index) {
    const auto axis = static_cast<std::int64_t>(index) + 2;
    Stretch& stretch = stretches.emplace_back(axis, x->shape()[axis], sizes[index]);
    const char* name = count == 1 ? "scales" : kScaleNames.at(kScaleNames.size() - count + index);
    const double factor = call.real(name, factors[index]);
    if (factor > 0 || !has_sizes) stretch.factor = factor;
    if (!has_sizes)
      stretch.to = ops::scaled_extent(b.symbols(), stretch.from, factor, DType::Float64);
  }
  return stretches;
}

const Value* upsampled_input(Builder& b, Call& call, std::int64_t count) {
  return of_rank(typed(b, call, call.has("self") ? "self" : "input"), count + 2, "the input");
}

auto upsample_nearest(std::int64_t count, bool from_centres) {
  return [=](Builder& b, Call& call) {
    const Value* x = upsampled_input(b, call, count);
    ops::Resize op;
    if (from_centres) {
      op.coordinates = CoordinateMode::HalfPixel;
      op.nearest = ops::NearestMode::RoundPreferCeil;
    }
    for (const Stretch& stretch : read_stretches(b, call, x)) {
      if (stretch.has_exact_step()) {
        const auto [numerator, denominator] = stretch.ratio();
        op.add_axis(stretch.axis, stretch.from, stretch.to, numerator, denominator);
        continue;
      }
      // PyTorch finds the positions in float32, whose rounding decides which element is taken.
      const Value* at = b.add(b.cast(b.iota(stretch.to), DType::Float32), from_centres ? 0.5 : 0);
      const Value* indices =
          b.min(b.cast(b.mul(at, stretch.step(b)), DType::Int64), b.size(stretch.from - 1));
      x = b.call(ops::Gather{stretch.axis}, {x, indices});
    }
    return op.axes.empty() ? x : b.call(op, {x});
  };
}

auto upsample_blending(std::int64_t count, Interpolation interpolation, bool antialias = false) {
  return [=](Builder& b, Call& call) {
    const Value* x = upsampled_input(b, call, count);
    require(is_float(x->dtype()), "the input must hold floats, but is {}", x->type);
    const bool aligns_corners = call.flag("align_corners");
    ops::Resize op;
    op.interpolation = interpolation;
    op.coordinates =
        aligns_corners && !antialias ? CoordinateMode::AlignCorners : CoordinateMode::HalfPixel;
    if (antialias) op.cubic_coefficient = -0.5;
    op.exclude_outside = antialias;
    for (Stretch stretch : read_stretches(b, call, x)) {
      // These leave an axis as it is if its extent stays, whatever the factor.
      const bool keeps_axis = interpolation == Interpolation::Linear || antialias;
      if (aligns_corners || (keeps_axis && stretch.from == stretch.to)) stretch.factor.reset();
      auto [numerator, denominator] = stretch.ratio();
      if (aligns_corners && antialias) {
        // PyTorch then steps as if the corners met, but still starts half a step in.
        numerator = b.symbols().simplify(max(stretch.to - 1, 1));
        denominator = (stretch.from - 1) * b.symbols().simplify(min(stretch.to - 1, 1));
      }
      op.antialias |= antialias && !b.symbols().known_at_most(denominator, numerator);
      op.add_axis(stretch.axis, stretch.from, stretch.to, numerator, denominator);
    }
    return op.axes.empty() ? x : b.call(op, {x});
  };
}

/// The choice whose number the argument is.
template <class Choice>
Choice chosen(Call& call, const std::string& name, const std::vector<Choice>& choices) {
  const std::int64_t number = call.integer(name);
  require(number >= 0 && number < std::ssize(choices), "there is no {} {}", name, number);
  return choices[number];
}

const Value* grid_sampler(Builder& b, Call& call) {
  using enum Interpolation;
  using enum ops::GridPadding;
  const ops::GridSample op = {
      chosen<Interpolation>(call, "interpolation_mode", {Linear, Nearest, Cubic}),
      chosen<ops::GridPadding>(call, "padding_mode", {Zeros, Border, Reflection}),
      call.flag("align_corners")};
  return b.call(op, {typed(b, call, "input"), typed(b, call, "grid")});
}

const Value* affine_grid(Builder& b, Call& call) {
  const Shape size = call.sizes("size");
  require(size.size() == 4 || size.size() == 5, "the size must hold 4 or 5 numbers, but is {}",
          size);
  return ops::affine_grid(b, call.tensor("theta"), {size.begin() + 2, size.end()},
                          call.flag("align_corners"));
}

/// Each row of `rois` holds the number of an image, and then a box.
Values region_operands(Builder& b, Call& call) {
  const Value* regions = of_rank(call.tensor("rois"), 2, "rois");
  const Value* images = b.cast(b.squeeze(b.slice(regions, 1, 0, 1), {1}), DType::Int64);
  const Value* boxes = b.cast(b.slice(regions, 1, 1, 4), call.result_dtype());
  return {typed(b, call, "input"), boxes, images};
}

Dims read_bins(Call& call) { return {call.integer("pooled_height"), call.integer("pooled_width")}; }

const Value* roi_align(Builder& b, Call& call) {
  const ops::RoiAlign op = {.bins = read_bins(call),
                            .scale = call.real("spatial_scale"),
                            .samples = std::max<std::int64_t>(call.integer("sampling_ratio"), 0),
                            .half_pixel = call.flag("aligned")};
  return b.call(op, region_operands(b, call));
}

Values roi_pool(Builder& b, Call& call) {
  const ops::RoiPool op = {read_bins(call), call.real("spatial_scale")};
  return without_gradient_results(call, b.apply(op, region_operands(b, call)));
}

const Value* nms(Builder& b, Call& call) {
  const Value* boxes = b.cast(of_rank(call.tensor("dets"), 2, "the boxes"), DType::Float32);
  // A box whose corners are the wrong way round overlaps nothing.
  const Value* low = b.slice(boxes, 1, 0, 2);
  boxes = b.concat({low, b.max(b.slice(boxes, 1, 2, 2), low)}, 1);
  const Size& count = boxes->shape()[0];
  const Values operands = {b.with_rank(boxes, 3), b.with_rank(call.tensor("scores"), 3),
                           b.size(count), call.scalar("iou_threshold").tensor(b, DType::Float32)};
  const Value* kept = b.call(ops::NonMaxSuppression{ops::new_count(b, "boxes", count)}, operands);
  return b.squeeze(b.slice(kept, 1, 2, 1), {1});
}

}  // namespace

void add_sampling(Importers& table) {
  for (const std::int64_t count : {1, 2, 3}) {
    table.add(fmt::format("_upsample_nearest_exact{}d", count), upsample_nearest(count, true));
    table.add(fmt::format("upsample_nearest{}d", count), upsample_nearest(count, false));
  }
  for (const char* name : {"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"}) {
    table.add(name, grid_sampler);
  }
  table.add("_upsample_bicubic2d_aa", upsample_blending(2, Interpolation::Cubic, true));
  table.add("_upsample_bilinear2d_aa", upsample_blending(2, Interpolation::Linear, true));
  table.add("affine_grid_generator", affine_grid);
  table.add("torchvision::nms", nms);
  table.add("torchvision::roi_align", roi_align);
  table.add("torchvision::roi_pool", roi_pool);
  table.add("upsample_bicubic2d", upsample_blending(2, Interpolation::Cubic));
  table.add("upsample_bilinear2d", upsample_blending(2, Interpolation::Linear));
  table.add("upsample_linear1d", upsample_blending(1, Interpolation::Linear));
  table.add("upsample_trilinear3d", upsample_blending(3, Interpolation::Linear));
}

}  // namespace offramp::torch
