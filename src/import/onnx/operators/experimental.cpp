// Operators that ONNX had on trial until opset 10, and that models of that time hold.

#include "import/onnx/importers.h"
#include "ops/activation.h"
#include "tensor/elements.h"

namespace offramp::onnx {
namespace {

const Value* image_input(const Site& node) {
  const Value* x = node.input(0);
  require(x->rank() == 4, "its input must have 4 axes, but is {}", x->type);
  return x;
}

const Value* affine(Builder& b, Site& node) {
  return b.add(b.mul(node.input(0), node.real("alpha", 1)), node.real("beta", 0));
}

const Value* crop(Builder& b, Site& node) {
  const Value* x = image_input(node);
  const Dims border = node.get<Dims>("border");  // Left, top, right and bottom.
  const Dims extents = node.integers("scale", {});
  require(border.size() == 4 && (extents.empty() || extents.size() == 2),
          "it needs 4 borders, and 2 extents or none");
  for (const std::int64_t axis : {2, 3}) {
    const std::int64_t start = border[3 - axis];
    const Size inside = x->shape()[axis] - start - border[5 - axis];
    x = b.slice(x, axis, start, extents.empty() ? inside : extents[axis - 2]);
  }
  return x;
}

const Value* image_scaler(Builder& b, Site& node) {
  const Value* x = b.mul(image_input(node), node.real("scale", 1));
  const auto bias = node.find<std::vector<double>>("bias");
  if (!bias) return x;
  return b.add(x, b.constant(make_tensor(x->dtype(), {std::ssize(*bias), 1, 1}, *bias)));
}

const Value* parametric_softplus(Builder& b, Site& node) {
  const Value* x = b.mul(node.input(0), node.get<double>("beta"));
  return b.mul(ops::softplus(b, x), node.get<double>("alpha"));
}

const Value* scaled_tanh(Builder& b, Site& node) {
  const Value* x = b.mul(node.input(0), node.get<double>("beta"));
  return b.mul(b.unary(ops::UnaryKind::Tanh, x), node.get<double>("alpha"));
}

}  // namespace

void add_experimental(Importers& table) {
  table.add("Affine", affine);
  table.add("Crop", crop);
  table.add("DynamicSlice",
            [](Builder&, Site& node) { return node.apply_as("Slice", node.inputs()); });
  table.add("ImageScaler", image_scaler);
  table.add("ParametricSoftplus", parametric_softplus);
  table.add("Scale",
            [](Builder& b, Site& node) { return b.mul(node.input(0), node.real("scale", 1)); });
  table.add("ScaledTanh", scaled_tanh);
}

}  // namespace offramp::onnx
