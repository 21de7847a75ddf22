#include "import/onnx/old_opsets.h"

#include <cmath>

#include "import/onnx/site.h"

namespace offramp::onnx {
namespace {

struct OldNode {
  Builder& b;
  std::int64_t opset;
  Attributes& attributes;
  Items& inputs;
  std::size_t output_count;

  const Value* input(std::size_t index) const {
    require(index < inputs.size(), "input {} is missing", index);
    return to_tensor(inputs[index], fmt::format("input {}", index));
  }

  /// Removes an attribute.
  template <class T>
  std::optional<T> take(const std::string& name) const {
    const auto entry = attributes.extract(name);
    if (!entry) return std::nullopt;
    const T* value = std::get_if<T>(&entry.mapped());
    require(value != nullptr, "the attribute {} has the wrong type", name);
    return *value;
  }
};

/// `x` with extents of 1 behind its own, so that those start at `axis` of `rank`.
const Value* starting_at(Builder& b, const Value* x, std::int64_t axis, std::int64_t rank) {
  if (product(x->shape()) == 1) return b.reshape(x, {});
  axis = to_axis(axis, rank);
  require(axis + x->rank() <= rank, "{} does not fit from axis {} of {} on", x->type, axis, rank);
  return b.unsqueeze(x, axes_between(x->rank(), rank - axis));
}

/// The second operand lines up with the first at `axis`, and not always at the end.
void broadcasting(const OldNode& node) {
  const std::optional<std::int64_t> axis = node.take<std::int64_t>("axis");
  if (node.take<std::int64_t>("broadcast").value_or(0) == 0) return;
  const Value* x = node.input(1);
  const std::int64_t rank = node.input(0)->rank();
  node.inputs[1] =
      starting_at(node.b, x, axis.value_or(rank - std::max<std::int64_t>(x->rank(), 1)), rank);
}

void batch_norm(const OldNode& node) {
  const bool is_test = node.take<std::int64_t>("is_test").value_or(0) != 0;
  if (!is_test && node.output_count > 1) node.attributes["training_mode"] = std::int64_t{1};
  if (node.input(1)->shape().size() == 1) node.attributes.erase("spatial");
}

void cast(const OldNode& node) {
  if (node.opset < 6) node.attributes["to"] = type_code(node.take<std::string>("to").value_or(""));
}

void concat(const OldNode& node) { node.attributes.try_emplace("axis", std::int64_t{1}); }

void lp_pool(const OldNode& node) {
  if (node.opset > 1) return;
  const double p = node.take<double>("p").value_or(2);
  require(p == std::trunc(p) && std::abs(p) <= kMaxExtent, "p must be a whole number, but is {}",
          p);
  node.attributes["p"] = static_cast<std::int64_t>(p);
}

void pad(const OldNode& node) {
  if (const auto pads = node.take<Dims>("paddings")) node.attributes["pads"] = *pads;
}

/// A vector holds a slope for each channel.
void prelu(const OldNode& node) {
  const std::int64_t rank = node.input(0)->rank();
  if (node.input(1)->rank() != 1 || rank < 2) return;
  node.inputs[1] = starting_at(node.b, node.input(1), 1, rank);
}

void reshape(const OldNode& node) {
  if (const auto shape = node.take<Dims>("shape"))
    node.inputs.emplace_back(node.b.sizes(to_shape(*shape)));
}

void selu(const OldNode& node) {
  if (node.opset >= 6) return;
  node.attributes.try_emplace("alpha", double{1.6732F});
  node.attributes.try_emplace("gamma", double{1.0507F});
}

/// It repeats along one axis.
void tile(const OldNode& node) {
  if (node.opset >= 6) return;
  Builder& b = node.b;
  const auto number = [&](std::size_t index) {
    return b.reshape(b.cast(node.input(index), DType::Int64), {});
  };
  const Value* x = node.input(0);
  const std::int64_t axis = to_axis(constant_integers(number(2), "axes")[0], x->rank());
  node.inputs = {x, b.select(b.equal(b.iota(x->rank()), static_cast<double>(axis)), number(1), 1)};
}

void upsample(const OldNode& node) {
  if (node.attributes.contains("scales")) return;
  const std::optional<double> height = node.take<double>("height_scale");
  const std::optional<double> width = node.take<double>("width_scale");
  if (!height || !width) fail("it needs the attributes height_scale and width_scale");
  node.attributes["scales"] = std::vector{1.0, 1.0, *height, *width};
  const std::string mode = node.take<std::string>("mode").value_or("nearest");
  node.attributes["mode"] = mode == "bilinear" ? "linear" : mode;
}

using Change = std::function<void(const OldNode&)>;

Change without(const char* attribute) {
  return [attribute](const OldNode& node) { node.attributes.erase(attribute); };
}

}  // namespace

void modernize(Builder& b, std::int64_t opset, NodeDef& node, Items& inputs) {
  static const auto& changes = *new std::map<std::string, Change>{
      {"Add", broadcasting},
      {"And", broadcasting},
      {"BatchNormalization", batch_norm},
      {"Cast", cast},
      {"Concat", concat},
      {"Div", broadcasting},
      {"Dropout", without("is_test")},
      {"Equal", broadcasting},
      {"Gemm", without("broadcast")},
      {"GlobalLpPool", lp_pool},
      {"Greater", broadcasting},
      {"GRU", without("output_sequence")},
      {"Less", broadcasting},
      {"LpPool", lp_pool},
      {"LSTM", without("output_sequence")},
      {"Mul", broadcasting},
      {"Or", broadcasting},
      {"Pad", pad},
      {"Pow", broadcasting},
      {"PRelu", prelu},
      {"Reshape", reshape},
      {"RNN", without("output_sequence")},
      {"Selu", selu},
      {"Sub", broadcasting},
      {"Tile", tile},
      {"Upsample", upsample},
      {"Xor", broadcasting},
  };
  node.attributes.erase("consumed_inputs");
  if (const auto change = changes.find(node.op); change != changes.end()) {
    change->second({b, opset, node.attributes, inputs, node.outputs.size()});
  }
}

}  // namespace offramp::onnx
