#include "fold/sizes.h"
#include "import/onnx/importers.h"
#include "import/onnx/operators/axes.h"
#include "ops/movement.h"

namespace offramp::onnx {
namespace {

AxisList given_or_all(Builder& b, Site& node, const Value* given) {
  const std::int64_t rank = node.input(0)->rank();
  return {b, node, given != nullptr ? given : b.iota(rank), rank};
}

/// How much one end of each axis gains and loses.
struct Margin {
  Shape added;
  Shape removed;

  Margin(Builder& b, Site& node, const Value* amounts)
      : added(node.sizes(b.max(amounts, 0))), removed(node.sizes(b.max(b.sub(0, amounts), 0))) {}
};

const Value* fill_value(Builder& b, Site& node) {
  if (node.opset() < 11) return b.scalar(node.real("value", 0), node.input(0)->dtype());
  const Value* given = node.optional_input(2);
  // Some exporters write an empty tensor for "none".
  return given != nullptr && product(given->shape()) != 0 ? given : nullptr;
}

const Value* pad(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const auto mode = parse_enum<ops::PadMode>(node.text("mode", "constant"));
  const Value* pads = integer_list(b, node.input_or_attribute(1, "pads"), "the pads");
  const AxisList axes = given_or_all(b, node, node.optional_input(3));
  require(pads->shape()[0] == 2 * axes.count(), "it needs {} pads, but has {}", 2 * axes.count(),
          pads->shape()[0]);
  const auto at_end = [&](std::int64_t end) {
    return axes.spread(b.slice(pads, 0, end * axes.count(), axes.count()), Shape(x->rank(), 0));
  };
  const Value* value = fill_value(b, node);
  const Value* first = at_end(0);
  const Value* last = at_end(1);
  // The amounts keep their signs where they can, which keeps the extents simple.
  if (mode == ops::PadMode::Constant && known_sizes(pads) && axes.known()) {
    return ops::pad(b, x, node.sizes(first), node.sizes(last), mode, value);
  }

  const Margin before(b, node, first);
  const Margin after(b, node, last);
  // What is cropped is not there to be mirrored or wrapped around.
  for (std::int64_t axis = 0; axis < x->rank(); ++axis) {
    const Size& start = before.removed[axis];
    x = b.slice(x, axis, start, x->shape()[axis] - start - after.removed[axis]);
  }
  return ops::pad(b, x, before.added, after.added, mode, value);
}

const Value* center_crop_pad(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const std::optional<Dims> given = node.find<Dims>("axes");
  const AxisList axes = given_or_all(b, node, given ? b.sizes(to_shape(*given)) : nullptr);
  const Shape target = node.sizes(integer_list(b, node.input(1), "the shape"));
  const Shape shape = node.sizes(axes.spread(b.sizes(target), x->shape()));
  Shape before;
  Shape after;
  for (std::int64_t axis = 0; axis < x->rank(); ++axis) {
    const Size growth = shape[axis] - x->shape()[axis];
    // Half of it, rounded towards zero.
    before.push_back(max(floor_div(growth, 2), 0) + min(ceil_div(growth, 2), 0));
    after.push_back(growth - before.back());
  }
  return ops::pad(b, x, before, after);
}

}  // namespace

void add_padding(Importers& table) {
  table.add("CenterCropPad", center_crop_pad);
  table.add("Pad", pad);
}

}  // namespace offramp::onnx
