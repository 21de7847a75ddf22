#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

// Operators that read a tensor between its elements. Element i lies at coordinate i.

namespace offramp::ops {

OFFRAMP_ENUM(Interpolation, Nearest, Linear, Cubic);

/// Where element i of m lies in an input of n that is resized by the scale s:
///
///   Asymmetric          i / s
///   HalfPixel           (i + 1/2) / s - 1/2
///   HalfPixelSymmetric  the same, moved so that the two centres meet when m is not n * s
///   PytorchHalfPixel    as HalfPixel, but 0 if m is 1
///   TfHalfPixelForNn    (i + 1/2) / s
///   AlignCorners        i * (n - 1) / (m - 1)
///   TfCropAndResize     evenly from the start of a region to its end
OFFRAMP_ENUM(CoordinateMode, Asymmetric, HalfPixel, HalfPixelSymmetric, PytorchHalfPixel,
             TfHalfPixelForNn, AlignCorners, TfCropAndResize);

/// Which element is the nearest. `CeilIfShrinking` is `Floor` on an axis that does not shrink.
OFFRAMP_ENUM(NearestMode, Floor, Ceil, RoundPreferFloor, RoundPreferCeil, CeilIfShrinking);

/// (input, scales [axes] if they are computed, region [2, axes] if it crops), the last two float32.
/// The region holds starts and ends, with 0 for the first element and 1 for the last.
struct Resize {
  static constexpr std::string_view name = "resize";
  Axes axes;
  Shape sizes;
  /// The scale of each axis as a fraction, so that no rounding decides which element is nearest.
  /// Of a scale that is computed, they give a lower bound.
  Shape numerators;
  Shape denominators;
  bool computed_scales = false;
  Interpolation interpolation = Interpolation::Nearest;
  CoordinateMode coordinates = CoordinateMode::Asymmetric;
  NearestMode nearest = NearestMode::Floor;
  double cubic_coefficient = -0.75;
  /// Whether elements beyond the edge lose their weight, rather than repeat the edge.
  bool exclude_outside = false;
  /// Widens the filter on the axes that shrink.
  bool antialias = false;
  /// The result where a region reaches beyond the input.
  double extrapolation = 0;
  OFFRAMP_FIELDS(axes, sizes, numerators, denominators, computed_scales, interpolation, coordinates,
                 nearest, cubic_coefficient, exclude_outside, antialias, extrapolation);

  bool crops() const { return coordinates == CoordinateMode::TfCropAndResize; }

  /// Each adds an axis, unless it would stay as it is.
  void add_axis(std::int64_t axis, const Size& from, const Size& to);
  void add_axis(std::int64_t axis, const Size& from, const Size& to, const Size& numerator,
                const Size& denominator);

  /// Takes the scale for the simplest fraction that rounds to it.
  void add_scaled_axis(std::int64_t axis, const Size& from, const Size& to, float scale);

  Facts facts() const { return {.suits_16_bits = true}; }
  Role role(std::size_t operand) const { return operand == 0 ? Role::Data : Role::Setting; }
  bool is_batch_axis(std::int64_t place, std::int64_t /*rank*/) const {
    return std::ranges::count(axes, place) == 0;
  }

  Types infer(Operands& in) const;
  Values decompose(Builder& b, const Values& in) const;
};

/// `extent * scale` in floats of that type, rounded down: in float32, 0.7 of 10 is 7, but 1.3 of 90
/// is 116. No size expression can tell the two apart, so one that varies must not be of the second
/// kind.
Size scaled_extent(Symbols& symbols, const Size& extent, double scale, DType dtype);

/// What lies beyond the edge of the input.
OFFRAMP_ENUM(GridPadding, Zeros, Border, Reflection);

/// (input [batch, channels, spatial...], grid [batch, points..., spatial axes])
///
/// A point lists its coordinates from the last axis to the first, with the input between -1 and 1.
struct GridSample {
  static constexpr std::string_view name = "grid_sample";
  Interpolation interpolation = Interpolation::Linear;
  GridPadding padding = GridPadding::Zeros;
  /// Whether -1 and 1 are the centres of the outer elements, rather than their edges.
  bool align_corners = false;
  /// If not, the grid holds plain coordinates, which spares them two roundings.
  bool normalized = true;
  OFFRAMP_FIELDS(interpolation, padding, align_corners, normalized);

  bool is_batch_axis(std::int64_t place, std::int64_t /*rank*/) const { return place == 0; }
  Role role(std::size_t operand) const { return operand == 1 ? Role::Coordinates : Role::Data; }

  Types infer(Operands& in) const;
  Values decompose(Builder& b, const Values& in) const;
};

/// The grid that the matrices `theta` [batch, axes, axes + 1] make of a regular one.
const Value* affine_grid(Builder& b, const Value* theta, const Shape& extents, bool align_corners);

/// The type rule of operators on (images [batch, channels, height, width], boxes [count, 4] as
/// left, top, right and bottom, the image of each box [count]). Each box is divided into `bins`.
inline Types pooled_regions(Operands& in, const Dims& bins) {
  in.expect_count(3);
  in.expect_float(0);
  in.expect_rank(0, 4);
  in.expect_indices(2);
  in.expect_rank(2, 1);
  const Size count = in[2].shape[0];
  in.expect_type(1, {in[0].dtype, {count, 4}});
  require(bins.size() == 2 && bins[0] > 0 && bins[1] > 0,
          "a region needs a positive height and width, but has {}", bins);
  for (const std::size_t axis : {2, 3}) in.at_most(1, in[0].shape[axis], "the extent of an image");
  return {{in[0].dtype, {count, in[0].shape[1], bins[0], bins[1]}}};
}

/// Samples each bin of each box on an even grid, bilinearly, and averages the samples.
struct RoiAlign {
  static constexpr std::string_view name = "roi_align";
  Dims bins;
  double scale = 1;  ///< From the boxes' coordinates to the images'.
  /// Along each side of a bin. With 0, as many as the side is long.
  std::int64_t samples = 0;
  /// Whether element i lies at i + 1/2 for the boxes. If not, a box has sides of at least 1.
  bool half_pixel = true;
  /// Takes the largest of the samples' weighted corners instead.
  bool maximum = false;
  OFFRAMP_FIELDS(bins, scale, samples, half_pixel, maximum);

  static constexpr std::int64_t kMaxSamples = 1 << 16;

  Facts facts() const { return {.indexing = Indexing{.operand = 2}}; }
  Role role(std::size_t operand) const { return operand == 1 ? Role::Coordinates : Role::Data; }

  Types infer(Operands& in) const {
    require(samples >= 0 && samples <= kMaxSamples, "a bin cannot have {} samples", samples);
    return pooled_regions(in, bins);
  }
};

/// Rounds each box to whole elements, and takes the maximum of each bin. An empty bin gives 0.
struct RoiPool {
  static constexpr std::string_view name = "roi_pool";
  Dims bins;
  double scale = 1;
  OFFRAMP_FIELDS(bins, scale);

  Facts facts() const { return {.indexing = Indexing{.operand = 2}}; }
  Role role(std::size_t operand) const { return operand == 1 ? Role::Coordinates : Role::Data; }

  Types infer(Operands& in) const { return pooled_regions(in, bins); }
};

using SamplingOps = OpList<Resize, GridSample, RoiAlign, RoiPool>;

}  // namespace offramp::ops
