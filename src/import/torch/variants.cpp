#include "import/torch/variants.h"

#include <algorithm>

namespace offramp::torch {
namespace {

std::size_t count_out_arguments(const NodeDef& node) {
  const std::size_t count = node.outputs.size();
  if (count == 0 || count > node.inputs.size()) return 0;
  const auto last = std::span(node.inputs).last(count);
  const auto is_keyword_tensor = [](const NodeDef::Input& input) {
    return input.is_keyword && input.argument.name() != nullptr;
  };
  if (!std::ranges::all_of(last, is_keyword_tensor)) return 0;
  // A lone keyword tensor may be an operand, as the `sorter` of `searchsorted` is.
  return count > 1 || last[0].name == "out" || last[0].name == "output" ? count : 0;
}

std::string functional_overload(const std::string& overload) {
  static const std::map<std::string, std::string> irregular = {
      {"out", "default"}, {"values", "default"}, {"values_stable", "stable"},
      {"dim_max", "dim"}, {"dim_min", "dim"},    {"dim_values", "dim"}};
  if (irregular.contains(overload)) return irregular.at(overload);
  return overload.ends_with("_out") ? overload.substr(0, overload.rfind('_')) : overload;
}

/// The element counts of the runs of axes that can be merged without a copy, innermost first.
Dims mergeable_runs(const TensorDef& tensor, const SizeTable& table) {
  const Dims sizes = table.examples(tensor.sizes);
  const Dims strides = table.examples(tensor.strides);
  Dims runs;
  Size next_stride;
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    if (sizes[axis] == 1) continue;
    if (runs.empty() || next_stride != strides[axis]) runs.push_back(1);
    runs.back() = (Size(runs.back()) * sizes[axis]).constant();
    next_stride = Size(strides[axis]) * sizes[axis];
  }
  return runs;
}

bool asks_for_copy(const NodeDef::Input& input) {
  const auto* literal = std::get_if<Argument>(&input.argument.value);
  const auto* flag = literal != nullptr ? std::get_if<Scalar>(&literal->value) : nullptr;
  return input.name == "copy" && flag != nullptr && flag->known_integer() != 0;
}

}  // namespace

const std::set<std::string>& view_operators() {
  static const std::set<std::string> names = {
      // clang-format off
      "_conj", "_reshape_alias", "_unsafe_view", "adjoint", "alias", "alpha_dropout", "as_strided",
      "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "broadcast_to", "chunk",
      "conj", "conj_physical", "detach", "diagonal", "dropout", "dsplit", "einsum", "expand",
      "expand_as", "feature_alpha_dropout", "feature_dropout", "hsplit", "imag", "linalg_diagonal",
      "mH", "mT", "matrix_H", "meshgrid", "moveaxis", "movedim", "narrow", "numpy_T", "permute",
      "positive", "real", "resolve_conj", "resolve_neg", "select", "slice",
      "split", "split_with_sizes", "squeeze", "sum_to_size", "swapaxes", "swapdims", "t",
      "tensor_split", "transpose", "unbind", "unflatten", "unfold", "unsafe_chunk", "unsafe_split",
      "unsafe_split_with_sizes", "unsqueeze", "view", "view_as", "view_as_complex", "view_as_real",
      "vsplit",
      // clang-format on
  };
  return names;
}

bool have_same_layout(const TensorDef& one, const TensorDef& other, const SizeTable& table) {
  if (one.device != other.device || one.strides.size() != other.strides.size()) return false;
  for (std::size_t axis = 0; axis < one.sizes.size(); ++axis) {
    if (table.example(one.sizes[axis]) == 1) continue;
    if (table.example(one.strides[axis]) != table.example(other.strides[axis])) return false;
  }
  return true;
}

Variant variant_of(const NodeDef& node) {
  const std::string& name = node.name;
  if (name.find("::") != std::string::npos) return {name, node.overload};
  if (name.ends_with("__")) {
    const bool assigns = name.starts_with("__i") && name != "__invert__";
    return {assigns ? "__" + name.substr(3) : name, node.overload, assigns};
  }
  if (name.ends_with('_')) return {name.substr(0, name.size() - 1), node.overload, true};
  const std::size_t count = count_out_arguments(node);
  return {name, count > 0 ? functional_overload(node.overload) : node.overload, false, count};
}

bool makes_views(const Variant& variant, const NodeDef& node, const GraphDef& graph,
                 const SizeTable& sizes) {
  const std::string& name = variant.name;
  if (variant.out_count > 0 || node.inputs.empty() || node.outputs.empty()) return false;
  if (name == "conj_physical" || name == "resolve_conj") {
    return !graph.tensor(node.outputs[0]).is_complex();
  }
  if (view_operators().contains(name)) return true;
  const bool reshapes = name == "reshape" || name == "reshape_as" || name == "flatten";
  const bool converts = name == "to" || name == "type_as" || name == "contiguous";
  const std::string* operand = node.inputs[0].argument.name();
  if ((!reshapes && !converts && name != "ravel") || operand == nullptr) return false;

  const TensorDef& from = graph.tensor(*operand);
  const TensorDef& to = graph.tensor(node.outputs[0]);
  if (converts) {
    return from.is_complex() == to.is_complex() &&
           std::ranges::none_of(node.inputs, asks_for_copy) && have_same_layout(from, to, sizes);
  }
  // A copy is one run, so only a view can keep several. And a single run is never copied, except
  // by `ravel`, which wants its elements side by side.
  const Dims runs = mergeable_runs(from, sizes);
  if (runs != mergeable_runs(to, sizes)) return false;
  if (reshapes) return true;
  for (std::size_t axis = from.strides.size(); axis-- > 0;) {
    if (sizes.example(from.sizes[axis]) != 1) return sizes.example(from.strides[axis]) == 1;
  }
  return true;
}

}  // namespace offramp::torch
