#include <cmath>

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/extremes.h"
#include "backends/tensorrt/converters/formula.h"
#include "ops/sampling.h"

// TensorRT has RoiAlign only as a plugin, and TensorRT for RTX has no plugins.

namespace offramp::tensorrt {
namespace {

using enum layers::UnaryOperation;
constexpr DType kReal = DType::Float32;

/// The bins along one side of each box. Their tensors are [boxes, bins, any, any].
class Side {
 public:
  Side(Net& net, const ops::RoiAlign& op, std::int64_t axis)
      : net_(net),
        extent_(net.input(0).shape()[axis + 2]),
        last_(Formula::of(net, extent_ - 1, kReal)),
        starts_(edge(op, 1 - axis)),
        width_(edge(op, 3 - axis) - starts_) {
    if (!op.half_pixel) width_ = width_.at_least(1);
    width_ = width_ / static_cast<double>(op.bins[axis]);
    starts_ = starts_ + Formula::counting(net, op.bins[axis], kReal, 2) * width_;
  }

  /// The two elements beside each sample, and their weights: [boxes, bins, samples, 2].
  std::pair<Formula, Formula> taps(std::int64_t samples) const {
    const Formula sample = Formula::counting(net_, samples, kReal, 1);
    const Formula at = starts_ + (sample + 0.5) * width_ / static_cast<double>(samples);
    const Formula places = clamped(at).map(Floor) + Formula::counting(net_, 2, kReal);
    return {places.at_most(last_).as(DType::Int64), weight(at, places)};
  }

  /// The weight of every element in every bin, when a bin has as many samples as it is long:
  /// [boxes, bins, extent, 1]. Samples then lie over half an element apart, so few reach each one.
  Formula dense_weights() const {
    constexpr std::int64_t kReach = 6;
    const Formula samples = width_.map(Ceil);
    const Formula divisor = samples.at_least(1);
    const Formula places = Formula::counting(net_, extent_, kReal, 1);
    const Formula spacing = (width_ / divisor).at_least(0.5);
    const Formula first = ((places - 1 - starts_) / spacing - 0.5).map(Floor);
    const Formula sample =
        first.at_most(divisor - 1).at_least(0) + Formula::counting(net_, kReach, kReal);
    const Formula at = starts_ + (sample + 0.5) * width_ / divisor;
    const Formula weights = weight(at, places) * sample.is(Operation::Less, samples) / divisor;
    return weights.reduced(layers::ReduceOperation::Sum, {3});
  }

 private:
  Formula edge(const ops::RoiAlign& op, std::int64_t column) const {
    const NetTensor boxes = net_.input(1);
    const Size& count = boxes.shape()[0];
    const Formula given(net_, slice(net_, boxes, {0, column}, {count, 1}, {1, 1}));
    return given.as(kReal).reshaped({count, 1, 1, 1}) * op.scale - (op.half_pixel ? 0.5 : 0);
  }

  Formula clamped(const Formula& at) const { return at.at_least(0).at_most(last_); }

  /// A sample up to one element outside the image reads the edge, and one farther out nothing.
  Formula weight(const Formula& at, const Formula& places) const {
    const Formula counts = at.is(Operation::Equal, at.at_least(-1).at_most(last_ + 1));
    return (counts - (clamped(at) - places).map(Abs)).at_least(0);
  }

  Net& net_;
  Size extent_;
  Formula last_;
  Formula starts_;
  Formula width_;
};

/// Gathers the corners of every sample.
Formula from_samples(const ops::RoiAlign& op, Net& net) {
  const Formula x(net, net.input(0));
  const Shape& shape = x.shape();
  const Size boxes = net.result().shape[0];
  const Shape down = {boxes, op.bins[0], 1, 2 * op.samples, 1};
  const Shape across = {boxes, 1, op.bins[1], 1, 2 * op.samples};
  const auto [rows, row_weights] = Side(net, op, 0).taps(op.samples);
  const auto [columns, column_weights] = Side(net, op, 1).taps(op.samples);

  const auto extent = [&](std::size_t axis) { return Formula::of(net, shape[axis], DType::Int64); };
  const Formula images = Formula(net, net.input(2)).as(DType::Int64).reshaped({boxes, 1, 1, 1, 1});
  const Formula lines = images * extent(2) + rows.reshaped(down);
  const Formula places = lines * extent(3) + columns.reshaped(across);
  const Formula weights = row_weights.reshaped(down) * column_weights.reshaped(across);

  const Size bins = boxes * op.bins[0] * op.bins[1];
  const Size taps = 4 * op.samples * op.samples;
  const Formula table =
      x.transposed({0, 2, 3, 1}).reshaped({shape[0] * shape[2] * shape[3], shape[1]});
  const Formula terms =
      table.rows(places.reshaped({bins, taps})).as(kReal) * weights.reshaped({bins, taps, 1});
  const auto largest = [&](const NetTensor& each) {
    return Formula(net, each).reduced(layers::ReduceOperation::Max, {1}).tensor();
  };
  const NetTensor& all = terms.tensor();
  const Formula y = op.maximum ? Formula(net, with_nan_from(net, all, largest(all), largest))
                               : terms.reduced(layers::ReduceOperation::Sum, {1}) /
                                     static_cast<double>(op.samples * op.samples);
  return y.reshaped({boxes, op.bins[0], op.bins[1], shape[1]}).transposed({0, 3, 1, 2});
}

/// With no fixed number of samples to gather, multiplies by a matrix on each side.
Formula from_matrices(const ops::RoiAlign& op, Net& net, const Formula& x) {
  const Shape& shape = x.shape();
  const Size boxes = net.result().shape[0];
  const Formula images = Formula(net, net.input(2)).as(kReal).reshaped({boxes, 1, 1, 1});
  const Formula chosen = images.is(Operation::Equal, Formula::counting(net, shape[0], kReal, 1));
  const Formula down = Side(net, op, 0).dense_weights().transposed({0, 1, 3, 2}) * chosen;
  const Formula across = Side(net, op, 1).dense_weights().reshaped({boxes, op.bins[1], shape[3]});

  const Size lines = shape[0] * shape[2];
  const Formula table = x.transposed({0, 2, 1, 3}).reshaped({lines, shape[1] * shape[3]});
  const Formula strips = down.reshaped({boxes * op.bins[0], lines}).times(table);
  const Formula y =
      strips.reshaped({boxes, shape[1] * op.bins[0], shape[3]}).times(across.transposed({0, 2, 1}));
  return y.reshaped({boxes, op.bins[0], shape[1], op.bins[1]}).transposed({0, 2, 1, 3});
}

/// The matrices' zeros would carry an infinity or a NaN to every bin. So those go through them as
/// marks in channels of their own, where NaN counts as both infinities.
Formula from_marked_matrices(const ops::RoiAlign& op, Net& net) {
  const NetTensor x = cast(net, net.input(0), kReal);
  const NetTensor zero = scalar(net, 0, kReal);
  const NetTensor not_high = elementwise(net, Operation::Less, x, INFINITY);
  const NetTensor not_low = elementwise(net, Operation::Greater, x, -INFINITY);
  const NetTensors parts = {
      select(net, elementwise(net, Operation::And, not_high, not_low), x, zero),
      cast(net, unary(net, Not, not_high), kReal), cast(net, unary(net, Not, not_low), kReal)};
  Type marked = x.type;
  marked.shape[1] = x.shape()[1] * 3;
  const NetTensor all =
      from_matrices(op, net, {net, net.add(layers::Concatenation{1}, parts, marked)}).tensor();
  const auto part = [&](std::int64_t index) {
    return slice(net, all, {0, x.shape()[1] * index, 0, 0}, net.result().shape, Shape(4, 1));
  };
  const auto infinity_where = [&](const NetTensor& marks) {
    const NetTensor is_marked = elementwise(net, Operation::Greater, marks, 0);
    return Formula(net, select(net, is_marked, scalar(net, INFINITY, kReal), zero));
  };
  const Formula high = infinity_where(part(1));
  const Formula low = infinity_where(part(2));
  return Formula(net, part(0)) + high - low;
}

Support check(const ops::RoiAlign& op, const Node& /*node*/) {
  if (op.maximum && op.samples == 0) return declined("the number of samples depends on the data");
  return accepted();
}

NetTensors convert(const ops::RoiAlign& op, const Node& /*node*/, Net& net) {
  const Formula y = op.samples > 0 ? from_samples(op, net) : from_marked_matrices(op, net);
  return {y.as(net.result().dtype).tensor()};
}

}  // namespace

void add_regions(Converters& table) { table.add<ops::RoiAlign>(check, convert); }

}  // namespace offramp::tensorrt
