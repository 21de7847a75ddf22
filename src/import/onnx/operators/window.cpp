#include "ops/window.h"

#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

/// Fills in the strides, dilations and padding that all window operators share.
template <class Window>
void read_window(Window& op, Builder& b, Site& node, const Shape& kernel) {
  const Value* x = node.input(0);
  const std::size_t count = kernel.size();
  op.strides = node.integers("strides", Dims(count, 1));
  op.dilations = node.integers("dilations", Dims(count, 1));
  const Dims pads = node.integers("pads", Dims(2 * count, 0));
  require(x->shape().size() == count + 2 && op.strides.size() == count &&
              op.dilations.size() == count && pads.size() == 2 * count,
          "its kernel, strides, dilations and pads do not fit the input {}", x->type);

  const std::string mode = node.text("auto_pad", "NOTSET");
  for (std::size_t axis = 0; axis < count; ++axis) {
    Size before = 0;
    Size after = 0;
    if (mode == "NOTSET" || mode.empty()) {
      before = pads[axis];
      after = pads[axis + count];
    } else if (mode == "SAME_UPPER" || mode == "SAME_LOWER") {
      const Size& extent = x->shape()[axis + 2];
      const Size last_start = (ceil_div(extent, op.strides[axis]) - 1) * op.strides[axis];
      const Size reach = last_start + (kernel[axis] - 1) * op.dilations[axis] + 1;
      const Size total = b.symbols().simplify(max(reach - extent, 0));
      before = mode == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
      after = total - before;
    } else {
      require(mode == "VALID", "the padding mode {} is not supported", in_quotes(mode));
    }
    op.pads_before.push_back(before);
    op.pads_after.push_back(after);
  }
}

const Value* convolution(Builder& b, Site& node) {
  const Value* weights = node.input(1);
  require(weights->rank() >= 3, "the weights {} have no spatial axes", weights->type);
  node.ignore("kernel_shape");  // The weights say the same.
  ops::Convolution op;
  op.groups = node.integer("group", 1);
  read_window(op, b, node, Shape(weights->shape().begin() + 2, weights->shape().end()));
  Values inputs = {node.input(0), weights};
  if (const Value* bias = node.optional_input(2)) inputs.push_back(bias);
  return b.call(op, inputs);
}

auto pool(ops::PoolKind kind) {
  return [kind](Builder& b, Site& node) {
    node.ignore("storage_order");  // It concerns the output of indices.
    ops::Pool op;
    op.kind = kind;
    op.kernel = node.get<Dims>("kernel_shape");
    op.ceil_mode = node.flag("ceil_mode");
    op.count_padding = node.flag("count_include_pad");
    read_window(op, b, node, to_shape(op.kernel));
    return b.call(op, {node.input(0)});
  };
}

}  // namespace

void add_window(Importers& table) {
  table.add("AveragePool", pool(ops::PoolKind::Average));
  table.add("Conv", convolution);
  table.add("MaxPool", pool(ops::PoolKind::Max));
}

}  // namespace offramp::onnx
