// What prepares a model's features, and names its results.

#include <cmath>
#include <map>

#include "import/onnx/operators/ml/ml.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/sorting.h"
#include "tensor/elements.h"

namespace offramp::onnx::ml {
namespace {

using ops::ReduceKind;
using ops::UnaryKind;

constexpr std::string_view kOnlyNumbers =
    "it works on strings, and Offramp computes only with numbers";

std::int64_t feature_axis(const Value* x) { return to_axis(-1, x->rank()); }

const Value* scaler(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const DType dtype = x->dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  const auto numbers = [&](const std::string& name, double fallback) {
    return constant_of(b, node.find<Reals>(name).value_or(Reals{fallback}), dtype);
  };
  const Value* centred = b.sub(b.cast(x, dtype), numbers("offset", 0));
  return b.cast(b.mul(centred, numbers("scale", 1)), DType::Float32);
}

const Value* normalizer(Builder& b, Site& node) {
  const Value* x = b.cast(node.input(0), DType::Float32);
  const Axes axes = {feature_axis(x)};
  const std::string kind = node.text("norm", "MAX");
  require(kind == "MAX" || kind == "L1" || kind == "L2", "there is no norm {}", in_quotes(kind));
  const Value* norm = kind == "MAX"  ? b.reduce(ReduceKind::Max, x, axes)
                      : kind == "L1" ? ops::l1_norm(b, x, axes)
                                     : ops::l2_norm(b, x, axes);
  return b.div(x, b.select(b.equal(norm, 0), 1, norm));
}

const Value* binarizer(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const Value* real = is_float(x->dtype()) ? x : b.cast(x, DType::Float32);
  return b.cast(b.less(node.real("threshold", 0), real), x->dtype());
}

const Value* imputer(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const double real = node.real("replaced_value_float", 0);
  const Value* integer = b.cast(b.size(node.integer("replaced_value_int64", 0)), x->dtype());
  if (!is_float(x->dtype())) {
    const auto values = node.get<Dims>("imputed_value_int64s");
    return b.select(b.equal(x, integer), constant_of(b, values, x->dtype()), x);
  }
  const Value* is_missing = std::isnan(real) ? b.unary(UnaryKind::IsNan, x) : b.equal(x, real);
  return b.select(is_missing, constant_of(b, node.get<Reals>("imputed_value_floats"), x->dtype()),
                  x);
}

const Value* one_hot_encoder(Builder& b, Site& node) {
  require(!node.has("cats_strings"), "{}", kOnlyNumbers);
  const Value* x = b.cast(node.input(0), DType::Int64);
  const Value* is_it =
      b.equal(b.unsqueeze(x, {x->rank()}), constant_of(b, node.get<Dims>("cats_int64s")));
  const Value* y = b.cast(is_it, DType::Float32);
  if (node.flag("zeros", true)) return y;
  return b.call(ops::Expect{"a category is unknown, and zeros is 0"},
                {y, b.reduce(ReduceKind::Max, is_it, {x->rank()})});
}

/// The keys or the values of a LabelEncoder.
Tensor listed(Site& node, const std::string& name) {
  require(!node.has(name + "_strings"), "{}", kOnlyNumbers);
  if (const auto list = node.find<Dims>(name + "_int64s")) {
    return make_tensor(DType::Int64, {std::ssize(*list)}, *list);
  }
  if (const auto list = node.find<Reals>(name + "_floats")) {
    return make_tensor(DType::Float32, {std::ssize(*list)}, *list);
  }
  const auto tensor = node.get<Tensor>(name + "_tensor");
  return tensor.reshaped({tensor.element_count()});
}

const Value* default_label(Builder& b, Site& node, DType dtype) {
  node.ignore("default_string");
  const Value* real = b.scalar(node.real("default_float", -0.0), DType::Float32);
  const Value* integer = b.size(node.integer("default_int64", -1));
  const auto tensor = node.find<Tensor>("default_tensor");
  const Value* given = tensor ? b.constant(*tensor) : is_float(dtype) ? real : integer;
  return b.reshape(b.cast(given, dtype), {1});
}

/// The place of each element of `x` among the keys: the last that it equals, or else their count.
template <Number T>
const Value* places_among(Builder& b, const Tensor& keys, const Value* x) {
  std::map<T, std::int64_t> places;
  std::int64_t count = 0;
  std::int64_t of_nan = keys.element_count();
  for (const T key : elements<T>(keys)) (std::isnan(key) ? of_nan : places[key]) = count++;
  const Value* found = b.full(x->shape(), static_cast<double>(count), DType::Int64);
  if (!places.empty()) {
    std::vector<T> sorted;
    Dims originals;
    for (const auto& [key, place] : places) {
      sorted.push_back(key);
      originals.push_back(place);
    }
    const Value* list = b.constant(make_tensor(x->dtype(), {std::ssize(sorted)}, sorted));
    const Value* near =
        b.min(ops::search_sorted(b, list, x, false), b.size(std::ssize(sorted) - 1));
    found = b.select(b.equal(b.call(ops::Gather(), {list, near}), x),
                     b.call(ops::Gather(), {constant_of(b, originals), near}), found);
  }
  return of_nan == count ? found : b.select(b.unary(UnaryKind::IsNan, x), b.size(of_nan), found);
}

const Value* label_encoder(Builder& b, Site& node) {
  require(!node.has("classes_strings"), "{}", kOnlyNumbers);
  const Tensor keys = listed(node, "keys");
  const Tensor values = listed(node, "values");
  const Value* x = node.input(0);
  require(keys.shape() == values.shape() && is_float(keys.dtype()) == is_float(x->dtype()),
          "its keys fit neither its {} nor the input {}", counted(values.element_count(), "value"),
          x->type);
  const Value* places = is_float(x->dtype()) ? places_among<double>(b, keys, x)
                                             : places_among<std::int64_t>(b, keys, x);
  const Value* table = b.concat({b.constant(values), default_label(b, node, values.dtype())}, 0);
  return b.call(ops::Gather(), {table, places});
}

const Value* array_feature_extractor(Builder& b, Site& node) {
  const Value* x = b.with_rank(node.input(0), std::max<std::int64_t>(node.input(0)->rank(), 2));
  const Value* indices = b.reshape(node.input(1), {product(node.input(1)->shape())});
  return b.call(ops::Gather{feature_axis(x), false}, {x, indices});
}

/// Each input is cut to its stated width, or filled up with zeros.
const Value* feature_vectorizer(Builder& b, Site& node) {
  const auto widths = node.get<Dims>("inputdimensions");
  require(widths.size() == node.input_count(), "it has {}, but {} inputdimensions",
          counted(node.input_count(), "input"), widths.size());
  Values parts;
  for (const std::int64_t width : widths) {
    require(width >= 0, "an input cannot have {} features", width);
    const Value* x = b.cast(node.input(parts.size()), DType::Float32);
    if (x->rank() < 2) x = b.with_rank(x, 2);
    const Size own = product(std::span(x->shape()).subspan(1));
    x = b.slice(b.reshape(x, {x->shape()[0], own}), 1, 0, min(own, width));
    parts.push_back(ops::pad(b, x, {0, 0}, {0, width - x->shape()[1]}));
  }
  return b.concat(parts, 1);
}

/// In place of a map for each sample, its row of scores, in the order of the labels.
const Value* zip_map(Builder& b, Site& node) {
  node.ignore("classlabels_int64s");
  node.ignore("classlabels_strings");
  return samples_of(b, node);
}

}  // namespace

void add_features(Importers& table) {
  table.add("ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor);
  table.add("ai.onnx.ml.Binarizer", binarizer);
  table.add("ai.onnx.ml.FeatureVectorizer", feature_vectorizer);
  table.add("ai.onnx.ml.Imputer", imputer);
  table.add("ai.onnx.ml.LabelEncoder", label_encoder);
  table.add("ai.onnx.ml.Normalizer", normalizer);
  table.add("ai.onnx.ml.OneHotEncoder", one_hot_encoder);
  table.add("ai.onnx.ml.Scaler", scaler);
  table.add("ai.onnx.ml.ZipMap", zip_map);
}

}  // namespace offramp::onnx::ml
