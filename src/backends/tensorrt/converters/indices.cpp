#include "backends/tensorrt/converters/indices.h"

#include <algorithm>

#include "tensor/elements.h"

namespace offramp::tensorrt {

Indices::Indices(const Node& node, Shape extents, std::optional<std::int64_t> axis)
    : value_(node.input(1)), extents_(std::move(extents)), axis_(axis) {}

Indices Indices::along(const Node& node, std::int64_t axis) {
  return {node, {node.input(0)->shape()[axis]}, axis};
}

Indices Indices::coordinates(const Node& node, std::int64_t first_axis) {
  const auto first = node.input(0)->shape().begin() + first_axis;
  return {node, Shape(first, first + node.input(1)->shape().back().constant()), std::nullopt};
}

Support Indices::check() const {
  if (!value_->constant) return accepted();
  const Dims indices = elements<std::int64_t>(value_->constant->tensor);
  for (std::size_t position = 0; position < indices.size(); ++position) {
    const Size& extent = extents_[position % extents_.size()];
    const std::int64_t index = indices[position];
    if (extent.is_constant() && (index < 0 ? ~index : index) >= extent.constant()) {
      return declined("the index {} is out of range for an extent of {}", index, extent);
    }
  }
  return accepted();
}

std::optional<Dims> Indices::known() const {
  if (!value_->constant) return std::nullopt;
  Dims indices = elements<std::int64_t>(value_->constant->tensor);
  for (std::size_t position = 0; position < indices.size(); ++position) {
    if (indices[position] >= 0) continue;
    const Size& extent = extents_[position % extents_.size()];
    if (!extent.is_constant()) return std::nullopt;
    indices[position] += extent.constant();
  }
  return indices;
}

NetTensor Indices::extents(Net& net) const {
  const NetTensor list = net.sizes(extents_);
  return cast(net, axis_ ? reshape(net, list, {}) : list, value_->dtype());
}

NetTensor Indices::for_reading(Net& net) const {
  if (const std::optional<Dims> indices = known()) {
    return net.constant(make_tensor(value_->dtype(), evaluate(value_->shape()), *indices));
  }
  const NetTensor given = net.tensor(value_);
  const NetTensor negative = elementwise(net, Operation::Less, given, 0);
  return select(net, negative, elementwise(net, Operation::Sum, given, extents(net)), given);
}

NetTensor Indices::for_writing(Net& net) const {
  NetTensor indices = for_reading(net);
  if (value_->constant && is_static(extents_)) return indices;
  const NetTensor last = elementwise(net, Operation::Sub, extents(net), 1);
  return elementwise(net, Operation::Max, elementwise(net, Operation::Min, indices, last), 0);
}

std::optional<std::vector<Dims>> Indices::places() const {
  const std::optional<Dims> indices = known();
  if (!indices || !is_static(extents_)) return std::nullopt;
  std::vector<Dims> places;
  if (!axis_) {
    for (auto first = indices->begin(); first != indices->end(); first += std::ssize(extents_)) {
      places.emplace_back(first, first + std::ssize(extents_));
    }
    return places;
  }
  const Dims shape = evaluate(value_->shape());
  for (const std::int64_t index : *indices) {
    std::int64_t position = std::ssize(places);
    Dims& place = places.emplace_back(shape.size());
    for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
      place[axis] = position % shape[axis];
    }
    place[*axis_] = index;
  }
  return places;
}

}  // namespace offramp::tensorrt
