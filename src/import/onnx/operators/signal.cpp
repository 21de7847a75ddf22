#include "ops/signal.h"

#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

/// The axis of a DFT, counted from the start. It may be known only at run time.
Size read_axis(Builder& b, Site& node, std::int64_t rank) {
  const Value* given = node.opset() < 20 ? b.size(node.integer("axis", 1)) : node.optional_input(2);
  if (given == nullptr) return rank - 2;
  const Value* axis = b.cast(given, DType::Int64);
  Size counted = node.size(b.select(b.less(axis, 0), b.add(axis, b.size(rank)), axis));
  using enum Requirement::Relation;
  b.symbols().require({0, AtMost, counted, "the axis of a Fourier transform"});
  b.symbols().require({counted, AtMost, rank - 2, "the axis of a Fourier transform"});
  return counted;
}

const Value* dft(Builder& b, Site& node) {
  const Value* x = node.input(0);
  require(x->rank() >= 2, "{} is not a signal", x->type);
  const bool inverse = node.flag("inverse");
  const bool one_sided = node.flag("onesided");

  // This arithmetic on the shape folds away unless the axis comes at run time.
  const Value* axis = b.size(read_axis(b, node, x->rank()));
  const Value* axes = b.iota(x->rank() - 1);
  const Value* extents = b.sizes(Shape(x->shape().begin(), x->shape().end() - 1));
  const auto as_sizes = [&](const Value* values) {
    // Expressions in an axis that varies would grow too long, so new symbols take their place.
    return axis->constant ? node.sizes(values) : b.read_sizes(values, "DFT");
  };
  const auto product_where = [&](const Value* chosen) {
    return as_sizes(b.reduce(ops::ReduceKind::Product, b.select(chosen, extents, 1), {0}))[0];
  };
  const Size outer = product_where(b.less(axes, axis));
  const Size samples = product_where(b.equal(axes, axis));
  const Size inner = product_where(b.less(axis, axes));

  Size length = inverse && one_sided ? (samples - 1) * 2 : samples;
  if (const Value* given = node.optional_input(1)) length = node.size(given);
  const Value* signal = b.swap_axes(b.reshape(x, {outer, samples, inner, x->shape().back()}), 1, 2);
  const Value* y = ops::fourier_transform(b, signal, length, inverse, one_sided);
  Shape shape = as_sizes(b.select(b.equal(axes, axis), b.size(y->shape()[2]), extents));
  shape.push_back(y->shape().back());
  return b.reshape(b.swap_axes(y, 1, 2), shape);
}

const Value* stft(Builder& b, Site& node) {
  // PyTorch's exporter leaves out the last axis of a real signal, and ONNX Runtime allows that.
  const Value* signal =
      node.input(0)->rank() == 2 ? b.unsqueeze(node.input(0), {2}) : node.input(0);
  const Value* window = node.optional_input(2);
  const Value* stated = node.optional_input(3);
  require(signal->rank() == 3, "the signal must have rank 3, but is {}", signal->type);
  Size length = stated != nullptr ? node.size(stated) : signal->shape()[1];
  if (window != nullptr) {
    require(window->rank() == 1, "the window must be a vector, but is {}", window->type);
    const Size& extent = window->shape()[0];
    length = b.symbols().unify(extent, stated != nullptr ? length : extent,
                               "the lengths of the window and of a frame");
  }
  const Value* x = ops::frames(b, b.widen(signal), length, node.size(node.input(1)));
  if (window != nullptr) x = b.mul(x, b.unsqueeze(b.widen(window), {1}));
  x = ops::fourier_transform(b, x, length, false, node.flag("onesided", true));
  return b.cast(x, signal->dtype());
}

DType read_output_type(Site& node) { return to_dtype(node.integer("output_datatype", 1)); }

auto window(std::vector<double> terms) {
  return [terms = std::move(terms)](Builder& b, Site& node) {
    return ops::cosine_window(b, terms, node.size(node.input(0)), node.flag("periodic", true),
                              read_output_type(node));
  };
}

const Value* mel_weight_matrix(Builder& b, Site& node) {
  const auto number = [&](std::size_t index) { return b.reshape(node.input(index), {}); };
  const Size bands = node.size(node.input(0));
  const Size dft_length = node.size(node.input(1));
  return ops::mel_filters(b, bands, dft_length, number(2), number(3), number(4),
                          read_output_type(node));
}

}  // namespace

void add_signal(Importers& table) {
  table.add("BlackmanWindow", window({0.42, -0.5, 0.08}));
  table.add("DFT", dft);
  table.add("HammingWindow", window({25.0 / 46, -21.0 / 46}));
  table.add("HannWindow", window({0.5, -0.5}));
  table.add("MelWeightMatrix", mel_weight_matrix);
  table.add("STFT", stft);
}

}  // namespace offramp::onnx
