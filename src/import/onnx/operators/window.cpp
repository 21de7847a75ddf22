#include "import/onnx/operators/window.h"

#include <algorithm>

#include "import/onnx/importers.h"
#include "ops/indexing.h"
#include "ops/patches.h"
#include "ops/pooling.h"

namespace offramp::onnx {
namespace {

enum class AutoPad { Explicit, Valid, SameUpper, SameLower };

AutoPad read_auto_pad(Site& node) {
  const std::string mode = node.text("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode.empty()) return AutoPad::Explicit;
  if (mode == "SAME_UPPER") return AutoPad::SameUpper;
  if (mode == "SAME_LOWER") return AutoPad::SameLower;
  require(mode == "VALID", "the padding mode {} is not supported", in_quotes(mode));
  return AutoPad::Valid;
}

bool keeps_size(AutoPad mode) { return mode == AutoPad::SameUpper || mode == AutoPad::SameLower; }

Shape spatial_extents(const Value* x) {
  require(x->rank() >= 3, "{} has no spatial axes", x->type);
  return {x->shape().begin() + 2, x->shape().end()};
}

Dims per_axis(Site& node, const std::string& name, std::size_t count, std::int64_t least) {
  Dims values = node.integers(name, Dims(count, least));
  require(values.size() == count, "{} must hold {}, but is {}", name, counted(count, "number"),
          values);
  for (const std::int64_t value : values) {
    require(value >= least && value <= kMaxExtent, "{} cannot be {}", name, values);
  }
  return values;
}

/// Fills in the strides, dilations and explicit padding of `count` spatial axes.
template <class Window>
void read_steps(Window& op, Site& node, std::size_t count) {
  op.strides = per_axis(node, "strides", count, 1);
  op.dilations = per_axis(node, "dilations", count, 1);
  Dims pads = per_axis(node, "pads", 2 * count, 0);
  if (read_auto_pad(node) != AutoPad::Explicit) std::ranges::fill(pads, 0);
  op.pads_before.assign(pads.begin(), pads.begin() + count);
  op.pads_after.assign(pads.begin() + count, pads.end());
}

/// The same, with the padding that auto_pad asks for.
template <class Window>
void read_window(Window& op, Builder& b, Site& node, const Value* x, const Shape& kernel) {
  const Shape extents = spatial_extents(x);
  require(kernel.size() == extents.size(), "the kernel {} does not fit {}", kernel, x->type);
  read_steps(op, node, kernel.size());
  const AutoPad mode = read_auto_pad(node);
  if (!keeps_size(mode)) return;
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    const Size windows = ceil_div(extents[axis], op.strides[axis]);
    const Size reach = ops::window_axis(op, axis, kernel[axis]).span(windows);
    const Size total = b.symbols().simplify(max(reach - extents[axis], 0));
    op.pads_before[axis] = mode == AutoPad::SameUpper ? floor_div(total, 2) : ceil_div(total, 2);
    op.pads_after[axis] = total - op.pads_before[axis];
  }
}

Shape read_kernel(Builder& b, Site& node, const Value* weights) {
  Shape kernel = spatial_extents(weights);
  if (const auto stated = node.find<Dims>("kernel_shape")) {
    require(stated->size() == kernel.size(), "kernel_shape is {}, but the weights are {}", *stated,
            weights->type);
    for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
      kernel[axis] = b.symbols().unify(kernel[axis], (*stated)[axis],
                                       "the extents of the weights and kernel_shape");
    }
  }
  return kernel;
}

Values input_weights_and_bias(const Site& node) {
  Values inputs = {node.input(0), node.input(1)};
  if (const Value* bias = node.optional_input(2)) inputs.push_back(bias);
  return inputs;
}

const Value* convolution(Builder& b, Site& node) {
  const Values inputs = input_weights_and_bias(node);
  return b.call(read_convolution(b, node, inputs[0], inputs[1]), inputs);
}

const Value* deconvolution(Builder& b, Site& node) {
  const Shape extents = spatial_extents(node.input(0));
  const Shape kernel = read_kernel(b, node, node.input(1));
  const std::size_t count = extents.size();
  require(kernel.size() == count, "the kernel {} does not fit {}", kernel, node.input(0)->type);
  ops::Deconvolution op;
  op.groups = node.integer("group", 1);
  read_steps(op, node, count);
  const AutoPad mode = read_auto_pad(node);
  const Dims extra = per_axis(node, "output_padding", count, 0);
  Dims wanted = node.integers("output_shape", {});
  // Some exporters include the batch and the channels.
  if (wanted.size() == count + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  require(wanted.empty() || wanted.size() == count, "output_shape {} does not fit {}", wanted,
          node.input(0)->type);

  for (std::size_t axis = 0; axis < count; ++axis) {
    if (!wanted.empty() || keeps_size(mode)) {
      const Size result = wanted.empty() ? extents[axis] * op.strides[axis] : wanted[axis];
      const Size full = ops::window_axis(op, axis, kernel[axis]).span(extents[axis]);
      const Size total = full + extra[axis] - result;
      const Size half = mode == AutoPad::SameUpper ? floor_div(total, 2) : ceil_div(total, 2);
      // A result that has to grow does so at its end.
      op.pads_before[axis] = b.symbols().simplify(max(half, 0));
      op.pads_after[axis] = total - op.pads_before[axis];
    }
    op.pads_after[axis] = op.pads_after[axis] - extra[axis];
  }
  return b.call(op, input_weights_and_bias(node));
}

const Value* deformable_convolution(Builder& b, Site& node) {
  const ops::DeformableConvolution op = {
      .geometry = read_convolution(b, node, node.input(0), node.input(1)),
      .offset_groups = node.integer("offset_group", 1),
      .input = node.input(0),
      .weights = node.input(1),
      .offsets = node.input(2),
      .mask = node.optional_input(4),
      .bias = node.optional_input(3)};
  return op.build(b);
}

const Value* columns_to_image(Builder& b, Site& node) {
  const Shape image = node.sizes(node.input(1));
  const Shape block = node.sizes(node.input(2));
  require(!image.empty() && image.size() == block.size(), "the block {} does not fit the image {}",
          block, image);
  ops::Convolution geometry;
  read_steps(geometry, node, image.size());
  return ops::columns_to_image(b, geometry, node.input(0), image, block);
}

ops::Pool read_pool(Builder& b, Site& node, ops::PoolKind kind) {
  ops::Pool op;
  op.kind = kind;
  op.kernel = node.get<Dims>("kernel_shape");
  op.ceil_mode = node.flag("ceil_mode");
  read_window(op, b, node, node.input(0), to_shape(op.kernel));
  return op;
}

const Value* average_pool(Builder& b, Site& node) {
  ops::Pool op = read_pool(b, node, ops::PoolKind::Average);
  op.count_padding = node.flag("count_include_pad");
  return b.call(op, {node.input(0)});
}

/// Turns row-major positions in `shape` into column-major ones.
const Value* to_column_major(Builder& b, const Value* positions, const Shape& shape) {
  Axes reversed = axes_between(0, std::ssize(shape));
  std::ranges::reverse(reversed);
  const Value* table = b.reshape(b.iota(product(shape)), {shape.rbegin(), shape.rend()});
  table = b.reshape(b.transpose(table, reversed), {product(shape)});
  return b.call(ops::Gather{0}, {table, positions});
}

Values max_pool(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const ops::Pool op = read_pool(b, node, ops::PoolKind::Max);
  const bool column_major = node.flag("storage_order");
  const Value* y = b.call(op, {x});
  if (!node.wants_output(1)) return {y};

  const Shape extents = spatial_extents(x);
  const Value* indices = ops::max_pool_indices(b, op, x);
  if (column_major) indices = to_column_major(b, indices, extents);
  Shape planes = x->shape();
  std::fill(planes.begin() + 2, planes.end(), 1);
  const Value* plane = b.reshape(b.iota(product(planes)), planes);
  return {y, b.add(indices, b.mul(plane, b.size(product(extents))))};
}

const Value* max_unpool(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const Shape extents = spatial_extents(x);
  const Dims kernel = node.get<Dims>("kernel_shape");
  require(kernel.size() == extents.size(), "the kernel {} does not fit {}", kernel, x->type);
  ops::Deconvolution geometry;
  read_steps(geometry, node, kernel.size());
  Shape shape = x->shape();
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    shape[axis + 2] = ops::window_axis(geometry, axis, kernel[axis]).extent(extents[axis]);
  }
  if (const Value* given = node.optional_input(2)) shape = node.sizes(given);
  require(std::ssize(shape) == x->rank(), "the output shape {} does not fit {}", shape, x->type);
  return ops::max_unpool(b, x, node.input(1), shape);
}

double read_p(Site& node) { return static_cast<double>(node.integer("p", 2)); }

const Value* lp_pool(Builder& b, Site& node) {
  return ops::lp_pool(b, read_pool(b, node, ops::PoolKind::Average), node.input(0), read_p(node));
}

const Value* image_input(const Site& node) {
  const Value* x = node.input(0);
  require(x->rank() >= 2, "{} has no channels", x->type);
  return x;
}

auto global_pool(ops::ReduceKind kind) {
  return [kind](Builder& b, Site& node) {
    const Value* x = image_input(node);
    return b.reduce(kind, x, axes_between(2, x->rank()));
  };
}

const Value* global_lp_pool(Builder& b, Site& node) {
  return ops::global_lp_pool(b, image_input(node), read_p(node));
}

}  // namespace

ops::Convolution read_convolution(Builder& b, Site& node, const Value* x, const Value* weights) {
  ops::Convolution op;
  op.groups = node.integer("group", 1);
  read_window(op, b, node, x, read_kernel(b, node, weights));
  return op;
}

void add_window(Importers& table) {
  table.add("AveragePool", average_pool);
  table.add("Col2Im", columns_to_image);
  table.add("Conv", convolution);
  table.add("ConvTranspose", deconvolution);
  table.add("DeformConv", deformable_convolution);
  table.add("GlobalAveragePool", global_pool(ops::ReduceKind::Mean));
  table.add("GlobalLpPool", global_lp_pool);
  table.add("GlobalMaxPool", global_pool(ops::ReduceKind::Max));
  table.add("LpPool", lp_pool);
  table.add("MaxPool", max_pool);
  table.add("MaxUnpool", max_unpool);
}

}  // namespace offramp::onnx
