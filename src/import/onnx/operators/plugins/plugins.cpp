#include "import/onnx/operators/plugins/plugins.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/activation.h"
#include "ops/indexing.h"
#include "ops/normalization.h"
#include "ops/patches.h"
#include "ops/sampling.h"
#include "tensor/elements.h"

namespace offramp::onnx {
namespace {

const Value* instance_norm(Builder& b, Site& node) {
  Fields fields(node);
  const Value* x = node.input(0);
  const Value* y =
      ops::instance_norm(b, x, fields.weights(b, "scales", x->dtype()),
                         fields.weights(b, "bias", x->dtype()), fields.real("epsilon", 1e-5));
  const double slope = fields.real("alpha", 0);
  return fields.flag("relu") ? ops::leaky_relu(b, y, slope) : y;
}

const Value* instance_norm_of_inputs(Builder& b, Site& node) {
  return ops::instance_norm(b, node.input(0), node.input(1), node.input(2),
                            Fields(node).real("epsilon", 1e-5));
}

const Value* group_norm(Builder& b, Site& node) {
  Fields fields(node);
  const Value* x = node.input(0);
  const auto vector = [&](const Value* given) {
    return b.cast(b.reshape(given, {product(given->shape())}), x->dtype());
  };
  return ops::group_norm(b, x, fields.integer("num_groups"), vector(node.input(1)),
                         vector(node.input(2)), fields.real("eps", 1e-5));
}

/// With no mask, the weights come one place earlier. TensorRT and MMDeploy name the groups apart.
const Value* deformable_convolution(Builder& b, Site& node, bool has_mask) {
  Fields fields(node);
  const auto pair = [&](const std::string& name, std::int64_t fallback) {
    const Dims given = fields.integers(name, {fallback});
    // MMDeploy writes each padding of a plain one twice.
    const bool is_doubled = given.size() == 4 && given[0] == given[1] && given[2] == given[3];
    require(given.size() == 1 || given.size() == 2 || is_doubled,
            "the attribute {} must hold a height and a width, but is {}", name, given);
    return Dims{given.front(), given.back()};
  };
  const Shape pads = to_shape(pair("padding", 0));
  const ops::DeformableConvolution op = {
      .geometry = {pair("stride", 1), pair("dilation", 1), pads, pads,
                   fields.integer("groups", fields.integer("group", 1))},
      .offset_groups = fields.integer("deform_groups", fields.integer("deformable_group", 1)),
      .input = input_of_rank(node, 0, 4, "the input"),
      .weights = node.input(has_mask ? 3 : 2),
      .offsets = node.input(1),
      .mask = has_mask ? node.input(2) : nullptr,
      .bias = has_mask ? node.optional_input(4) : nullptr};
  return op.build(b);
}

const Value* plain_deformable_convolution(Builder& b, Site& node) {
  node.ignore("im2col_step");
  require(!Fields(node).flag("bias"), "it cannot have a bias");
  return deformable_convolution(b, node, /*has_mask=*/false);
}

const Value* modulated_deformable_convolution(Builder& b, Site& node) {
  return deformable_convolution(b, node, /*has_mask=*/true);
}

/// The choice that PyTorch gives that number.
template <class Choice>
Choice numbered(Site& node, const std::string& name, const std::array<Choice, 3>& choices) {
  const std::int64_t number = Fields(node).integer(name, 0);
  require(number >= 0 && number < std::ssize(choices), "the attribute {} cannot be {}", name,
          number);
  return choices.at(number);
}

const Value* grid_sampler(Builder& b, Site& node) {
  using enum ops::Interpolation;
  using enum ops::GridPadding;
  const ops::GridSample op = {
      numbered(node, "interpolation_mode", std::array{Linear, Nearest, Cubic}),
      numbered(node, "padding_mode", std::array{Zeros, Border, Reflection}),
      Fields(node).flag("align_corners")};
  return b.call(op, {node.input(0), node.input(1)});
}

const Value* bicubic(Builder& b, Site& node) {
  Fields fields(node);
  const Value* x = input_of_rank(node, 0, 4, "the input");
  const std::vector<double> scales = fields.reals("scale_factor");
  require(scales.size() == 2, "scale_factor must hold two numbers, but is {}", scales);
  ops::Resize op;
  op.interpolation = ops::Interpolation::Cubic;
  op.coordinates = fields.flag("align_corners", true) ? ops::CoordinateMode::AlignCorners
                                                      : ops::CoordinateMode::HalfPixel;
  for (const std::int64_t axis : {2, 3}) {
    const Size& from = x->shape()[axis];
    op.add_axis(axis, from,
                ops::scaled_extent(b.symbols(), from, scales[axis - 2], DType::Float32));
  }
  return op.axes.empty() ? x : b.call(op, {x});
}

/// The indices share all their axes but the last with the data.
const Value* gather_top_k(Builder& b, Site& node) {
  const Value* indices = node.input(1);
  require(indices->rank() > 0, "the indices must have an axis");
  return b.call(ops::GatherNd{indices->rank() - 1},
                {node.input(0), b.unsqueeze(indices, {indices->rank()})});
}

const Value* scatter_elements(Builder& /*b*/, Site& node) {
  return node.apply_as("ScatterElements", node.inputs());
}

const Value* scatter_nd(Builder& b, Site& node) { return b.call(ops::ScatterNd{}, node.inputs()); }

}  // namespace

Tensor Fields::array(const std::string& name) {
  const Attribute* attribute = node_.read(name);
  require(attribute != nullptr, "the attribute {} is missing", name);
  const auto to_array = [&]<class T>(const T& value) -> Tensor {
    if constexpr (std::same_as<T, Tensor>) {
      return value.reshaped({value.element_count()});
    } else if constexpr (std::is_arithmetic_v<T>) {
      return make_tensor(DType::Float64, {1}, std::vector{static_cast<double>(value)});
    } else if constexpr (std::same_as<T, Dims> || std::same_as<T, std::vector<double>>) {
      return make_tensor(DType::Float64, {std::ssize(value)}, value);
    } else {
      fail("the attribute {} must hold numbers", name);
    }
  };
  return std::visit(to_array, *attribute);
}

std::vector<double> Fields::reals(const std::string& name) { return elements<double>(array(name)); }

Dims Fields::integers(const std::string& name, const Dims& fallback) {
  if (!node_.has(name)) return fallback;
  Dims values;
  for (const double value : reals(name)) {
    require(value == std::trunc(value) && std::abs(value) <= INT32_MAX,
            "the attribute {} must hold integers of 32 bits, but has {}", name, value);
    values.push_back(static_cast<std::int64_t>(value));
  }
  return values;
}

double Fields::real(const std::string& name, std::optional<double> fallback) {
  if (fallback && !node_.has(name)) return *fallback;
  const std::vector<double> values = reals(name);
  require(values.size() == 1, "the attribute {} must be one number, but is {}", name, values);
  return values[0];
}

std::int64_t Fields::integer(const std::string& name, std::optional<std::int64_t> fallback) {
  real(name, fallback);  // There must be exactly one.
  return integers(name, {fallback.value_or(0)})[0];
}

const Value* Fields::weights(Builder& b, const std::string& name, DType dtype) {
  return b.constant(converted(array(name), dtype));
}

void Plugins::add(std::string_view domain, const std::string& name, Importers::Importer importer,
                  Versions versions) {
  table_.add(std::string(domain) + name, [importer = std::move(importer),
                                          versions = std::move(versions)](Builder& b, Site& node) {
    node.ignore("plugin_namespace");
    const std::string version = node.text("plugin_version", versions[0]);
    require(std::ranges::count(versions, version) > 0,
            "it is version {} of the plugin, and Offramp has {}", in_quotes(version),
            fmt::join(versions, " and "));
    return importer(b, node);
  });
}

void Plugins::add(std::string_view domain, const std::string& name,
                  const Value* (*importer)(Builder&, Site&), Versions versions) {
  const auto alone = [importer](Builder& b, Site& node) { return Values{importer(b, node)}; };
  add(domain, name, alone, std::move(versions));
}

const Value* input_of_rank(const Site& node, std::size_t index, std::int64_t rank,
                           std::string_view what) {
  const Value* x = node.input(index);
  require(x->rank() == rank, "{} must have rank {}, but is {}", what, rank, x->type);
  return x;
}

void add_plugins(Importers& table) {
  Plugins plugins(table);
  plugins.add(kTensorRT, "GroupNormalizationPlugin", group_norm);
  plugins.add(kTensorRT, "InstanceNormalization_TRT", instance_norm, {"1", "2", "3"});
  plugins.add(kTensorRT, "ModulatedDeformConv2d", modulated_deformable_convolution, {"1", "2"});
  plugins.add(kTensorRT, "ScatterElements", scatter_elements, {"1", "2"});
  plugins.add(kTensorRT, "ScatterND", scatter_nd);
  plugins.add(kMMDeploy, "GatherTopk", gather_top_k);
  plugins.add(kMMDeploy, "MMCVDeformConv2d", plain_deformable_convolution);
  plugins.add(kMMDeploy, "MMCVModulatedDeformConv2d", modulated_deformable_convolution);
  plugins.add(kMMDeploy, "TRTBicubicInterpolate", bicubic);
  plugins.add(kMMDeploy, "TRTInstanceNormalization", instance_norm_of_inputs);
  plugins.add(kMMDeploy, "grid_sampler", grid_sampler);
  add_attention_plugins(plugins);
  add_bert_plugins(plugins);
  add_region_plugins(plugins);
  add_suppression_plugins(plugins);
}

}  // namespace offramp::onnx
