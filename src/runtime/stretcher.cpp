#include "runtime/stretcher.h"

#include <algorithm>
#include <map>

#include "backends/reference/strides.h"
#include "tensor/dtype.h"

namespace offramp {
namespace {

/// The extent that the model needs on `axes`, if they are the only ones with that size to be 1.
std::optional<std::int64_t> wanted_extent(const passes::InputAxes& axes, const Signature& signature,
                                          std::span<const Tensor> given) {
  const auto is_one = [&](const passes::InputAxis& place) {
    if (place.input >= given.size()) return false;
    const Dims& shape = given[place.input].shape();
    return std::ssize(shape) == signature.input_at(place.input).rank() &&
           place.axis < shape.size() && shape[place.axis] == 1 &&
           bit_width(given[place.input].dtype()) >= 8 && given[place.input].data() != nullptr;
  };
  if (axes.empty() || !std::ranges::all_of(axes, is_one)) return std::nullopt;
  const Size& size = signature.input_at(axes[0].input).shape()[axes[0].axis];
  std::optional<std::int64_t> extent;
  if (size.is_constant()) extent = size.constant();
  for (std::size_t input = 0; input < given.size(); ++input) {
    const Shape& shape = signature.input_at(input).shape();
    for (std::size_t axis = 0; axis < std::min(shape.size(), given[input].shape().size()); ++axis) {
      if (size.is_constant() || shape[axis] != size) continue;
      if (std::ranges::count(axes, passes::InputAxis{input, axis}) > 0) continue;
      extent = given[input].shape()[axis];
      if (extent == 1) return std::nullopt;
    }
  }
  return extent;
}

}  // namespace

std::optional<std::vector<Tensor>> Stretcher::apply(
    const std::vector<passes::InputAxes>& stretchable, const Signature& signature,
    std::span<const Tensor> given, WorkQueue& queue) {
  std::map<std::size_t, Dims> shapes;
  for (const passes::InputAxes& axes : stretchable) {
    const std::int64_t extent = wanted_extent(axes, signature, given).value_or(1);
    if (extent == 1) continue;
    for (const auto [input, axis] : axes) {
      shapes.try_emplace(input, given[input].shape()).first->second[axis] = extent;
    }
  }
  if (shapes.empty()) return std::nullopt;
  std::vector<Tensor> inputs(given.begin(), given.end());
  for (const auto& [input, shape] : shapes) {
    inputs[input] = stretched(given[input], shape, input, queue);
  }
  return inputs;
}

Tensor Stretcher::stretched(const Tensor& given, const Dims& shape, std::size_t slot,
                            WorkQueue& queue) {
  queue.finish_all();  // An earlier call may still read the slots.
  const Tensor source(given.dtype(), given.shape());
  queue.copy(given, source);
  queue.finish_copies();
  Tensor repeated = on_host_.tensor(slot, given.dtype(), shape);
  reference::copy_strided(source, 0, reference::strides_of(given.shape()), repeated);
  if (given.device() == Device::Host) return repeated;
  if (!on_gpu_) on_gpu_.emplace(&queue.gpu());
  Tensor result = on_gpu_->tensor(slot, given.dtype(), shape);
  queue.copy_at_once(repeated, result);
  return result;
}

}  // namespace offramp
