#pragma once

#include <cstdint>
#include <string_view>
#include <variant>

#include "offramp/tensor.h"
#include "support/reflect.h"

// The layer schema that both drivers follow. Each struct is one of TensorRT's `add...` calls with
// its settings, and each enum has TensorRT's own names. The C++ driver must handle every struct to
// compile, and a test holds the Python driver to the same list.
//
// Inputs beyond those that the `add...` call takes are set by position afterwards.

namespace offramp::tensorrt::layers {

/// A position in `Network::weights`.
using WeightsId = std::int64_t;
inline constexpr WeightsId kNoWeights = -1;

/// A position in `Network::layers`, and so in TensorRT's own list of them.
using LayerId = std::int64_t;
inline constexpr LayerId kNoLayer = -1;

OFFRAMP_ENUM(ActivationType, Relu, Sigmoid, Tanh, GeluErf, GeluTanh);
OFFRAMP_ENUM(CoordinateTransformation, AlignCorners, Asymmetric, HalfPixel);
OFFRAMP_ENUM(ElementWiseOperation, Sum, Prod, Max, Min, Sub, Div, Pow, FloorDiv, And, Or, Xor,
             Equal, Greater, Less);
OFFRAMP_ENUM(GatherMode, Default, Element, Nd);
OFFRAMP_ENUM(InterpolationMode, Nearest, Linear, Cubic);
OFFRAMP_ENUM(PoolingType, Max, Average);
OFFRAMP_ENUM(ReduceOperation, Sum, Prod, Max, Min, Avg);
OFFRAMP_ENUM(ResizeRoundMode, HalfUp, HalfDown, Floor, Ceil);
OFFRAMP_ENUM(SampleMode, StrictBounds, Wrap, Clamp, Fill, Reflect);
OFFRAMP_ENUM(ScatterMode, Element, Nd);
OFFRAMP_ENUM(TripLimitKind, Count, While);
OFFRAMP_ENUM(UnaryOperation, Exp, Log, Sqrt, Recip, Abs, Neg, Sin, Cos, Tan, Sinh, Cosh, Asin, Acos,
             Atan, Asinh, Acosh, Atanh, Ceil, Floor, Erf, Not, Sign, Round, Isinf, Isnan);

struct Activation {
  static constexpr std::string_view kind = "activation";
  ActivationType type = ActivationType::Relu;
  OFFRAMP_FIELDS(type);
};

struct Cast {
  static constexpr std::string_view kind = "cast";
  DType to = DType::Float32;
  OFFRAMP_FIELDS(to);
};

struct Concatenation {
  static constexpr std::string_view kind = "concatenation";
  std::int64_t axis = 0;
  OFFRAMP_FIELDS(axis);
};

struct Constant {
  static constexpr std::string_view kind = "constant";
  Dims shape;
  WeightsId weights = kNoWeights;
  OFFRAMP_FIELDS(shape, weights);
};

/// A kernel or a bias that is computed comes as input 1 or 2.
struct Convolution {
  static constexpr std::string_view kind = "convolution";
  bool transposed = false;  ///< Makes it a deconvolution layer.
  std::int64_t filters = 0;
  Dims window;
  WeightsId kernel = kNoWeights;
  WeightsId bias = kNoWeights;
  Dims strides;
  Dims dilations;
  Dims pre_padding;
  Dims post_padding;
  std::int64_t groups = 1;
  OFFRAMP_FIELDS(transposed, filters, window, kernel, bias, strides, dilations, pre_padding,
                 post_padding, groups);
};

/// (input, axis as a constant of rank 0)
struct CumulativeSum {
  static constexpr std::string_view kind = "cumulative_sum";
  bool exclusive = false;
  bool reverse = false;
  OFFRAMP_FIELDS(exclusive, reverse);
};

/// (input, scale)
struct Dequantize {
  static constexpr std::string_view kind = "dequantize";
  DType to = DType::Float32;
  std::int64_t axis = 0;
  OFFRAMP_FIELDS(to, axis);
};

struct ElementWise {
  static constexpr std::string_view kind = "elementwise";
  ElementWiseOperation operation = ElementWiseOperation::Sum;
  OFFRAMP_FIELDS(operation);
};

struct Gather {
  static constexpr std::string_view kind = "gather";
  GatherMode mode = GatherMode::Default;
  std::int64_t axis = 0;  ///< In `Nd` mode, the number of batch axes.
  OFFRAMP_FIELDS(mode, axis);
};

/// (input, grid)
struct GridSample {
  static constexpr std::string_view kind = "grid_sample";
  InterpolationMode interpolation = InterpolationMode::Linear;
  SampleMode mode = SampleMode::Fill;
  bool align_corners = false;
  OFFRAMP_FIELDS(interpolation, mode, align_corners);
};

struct Identity {
  static constexpr std::string_view kind = "identity";
};

/// A fill layer. (shape, start, steps)
struct Linspace {
  static constexpr std::string_view kind = "linspace";
  DType dtype = DType::Int64;
  OFFRAMP_FIELDS(dtype);
};

struct MatrixMultiply {
  static constexpr std::string_view kind = "matrix_multiply";
};

/// (input, scale, bias)
struct Normalization {
  static constexpr std::string_view kind = "normalization";
  std::uint32_t axes = 0;
  double epsilon = 0;
  OFFRAMP_FIELDS(axes, epsilon);
};

struct Pooling {
  static constexpr std::string_view kind = "pooling";
  PoolingType type = PoolingType::Max;
  Dims window;
  Dims strides;
  Dims pre_padding;
  Dims post_padding;
  bool count_padding = false;
  OFFRAMP_FIELDS(type, window, strides, pre_padding, post_padding, count_padding);
};

/// (input, scale)
struct Quantize {
  static constexpr std::string_view kind = "quantize";
  DType to = DType::Int8;
  std::int64_t axis = 0;
  OFFRAMP_FIELDS(to, axis);
};

/// The reduced axes stay.
struct Reduce {
  static constexpr std::string_view kind = "reduce";
  ReduceOperation operation = ReduceOperation::Sum;
  std::uint32_t axes = 0;
  OFFRAMP_FIELDS(operation, axes);
};

/// A shuffle layer in which 0 means 0. A shape that is computed comes as input 1.
struct Reshape {
  static constexpr std::string_view kind = "reshape";
  Dims shape;
  OFFRAMP_FIELDS(shape);
};

/// (input, the result's shape)
struct Resize {
  static constexpr std::string_view kind = "resize";
  InterpolationMode interpolation = InterpolationMode::Nearest;
  CoordinateTransformation transformation = CoordinateTransformation::Asymmetric;
  ResizeRoundMode rounding = ResizeRoundMode::Floor;
  double cubic_coefficient = -0.75;
  bool exclude_outside = false;
  bool upper_for_single_pixel =
      false;  ///< An extent of 1 reads the first pixel, not the formula's.
  OFFRAMP_FIELDS(interpolation, transformation, rounding, cubic_coefficient, exclude_outside,
                 upper_for_single_pixel);
};

/// (data, indices, updates)
struct Scatter {
  static constexpr std::string_view kind = "scatter";
  ScatterMode mode = ScatterMode::Element;
  std::int64_t axis = 0;
  OFFRAMP_FIELDS(mode, axis);
};

struct Select {
  static constexpr std::string_view kind = "select";
};

struct ShapeOf {
  static constexpr std::string_view kind = "shape";
};

/// Inputs 1 to 3 replace the three lists, and input 4 is the value to fill with.
struct Slice {
  static constexpr std::string_view kind = "slice";
  Dims start;
  Dims size;
  Dims stride;
  SampleMode mode = SampleMode::StrictBounds;
  OFFRAMP_FIELDS(start, size, stride, mode);
};

struct SoftMax {
  static constexpr std::string_view kind = "softmax";
  std::uint32_t axes = 0;
  OFFRAMP_FIELDS(axes);
};

/// Gives values and int32 indices. A k that is computed comes as input 1, of rank 0.
struct TopK {
  static constexpr std::string_view kind = "top_k";
  bool largest = true;
  std::int64_t k = 1;
  std::uint32_t axes = 0;
  OFFRAMP_FIELDS(largest, k, axes);
};

/// A shuffle layer.
struct Transpose {
  static constexpr std::string_view kind = "transpose";
  Dims order;
  OFFRAMP_FIELDS(order);
};

struct Unary {
  static constexpr std::string_view kind = "unary";
  UnaryOperation operation = UnaryOperation::Exp;
  OFFRAMP_FIELDS(operation);
};

// Conditionals and loops have no nested lists. As in TensorRT, a layer is inside one if it depends
// on a `ConditionalInput` or a `Recurrence` other than through one of its outputs.

/// Begins a conditional. It has no outputs.
struct Condition {
  static constexpr std::string_view kind = "condition";
};

struct ConditionalInput {
  static constexpr std::string_view kind = "conditional_input";
  LayerId condition = kNoLayer;
  OFFRAMP_FIELDS(condition);
};

/// (if true, if false)
struct ConditionalOutput {
  static constexpr std::string_view kind = "conditional_output";
  LayerId condition = kNoLayer;
  OFFRAMP_FIELDS(condition);
};

/// (initial value). A loop goes by its first recurrence, which itself names none.
struct Recurrence {
  static constexpr std::string_view kind = "recurrence";
  LayerId loop = kNoLayer;
  OFFRAMP_FIELDS(loop);
};

/// It has no outputs.
struct TripLimit {
  static constexpr std::string_view kind = "trip_limit";
  LayerId loop = kNoLayer;
  TripLimitKind limit = TripLimitKind::Count;
  OFFRAMP_FIELDS(loop, limit);
};

/// (next value): completes a recurrence, and is the loop output that gives its last value.
struct LastValue {
  static constexpr std::string_view kind = "last_value";
  LayerId recurrence = kNoLayer;
  OFFRAMP_FIELDS(recurrence);
};

/// (row, count): the loop output that concatenates on a new first axis.
struct StackedRows {
  static constexpr std::string_view kind = "stacked_rows";
  LayerId loop = kNoLayer;
  OFFRAMP_FIELDS(loop);
};

using Settings =
    std::variant<Activation, Cast, Concatenation, Constant, Convolution, CumulativeSum, Dequantize,
                 ElementWise, Gather, GridSample, Identity, Linspace, MatrixMultiply, Normalization,
                 Pooling, Quantize, Reduce, Reshape, Resize, Scatter, Select, ShapeOf, Slice,
                 SoftMax, TopK, Transpose, Unary, Condition, ConditionalInput, ConditionalOutput,
                 Recurrence, TripLimit, LastValue, StackedRows>;

}  // namespace offramp::tensorrt::layers
