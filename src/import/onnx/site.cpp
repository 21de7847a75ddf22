#include "import/onnx/site.h"

#include <algorithm>

#include "fold/sizes.h"
#include "tensor/elements.h"

namespace offramp::onnx {

bool Site::wants_output(std::size_t index) const {
  return index < node_.outputs.size() && !node_.outputs[index].empty();
}

const Value* Site::optional_input(std::size_t index) const {
  return index < inputs_.size() ? inputs_[index] : nullptr;
}

const Value* Site::input(std::size_t index) const {
  const Value* value = optional_input(index);
  if (value == nullptr) fail("input {} is missing", index);
  return value;
}

Values Site::inputs() const {
  Values values = {input(0)};
  while (values.size() < inputs_.size()) values.push_back(input(values.size()));
  return values;
}

const Value* Site::input_or_attribute(std::size_t index, const std::string& name) {
  const std::optional<Dims> values = find<Dims>(name);
  return values ? builder_.sizes(to_shape(*values)) : optional_input(index);
}

const Attribute* Site::read(const std::string& name) {
  read_.insert(name);
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  return &found->second;
}

std::int64_t Site::integer(const std::string& name, std::int64_t fallback) {
  return find<std::int64_t>(name).value_or(fallback);
}

bool Site::flag(const std::string& name, bool fallback) {
  return integer(name, fallback ? 1 : 0) != 0;
}

double Site::real(const std::string& name, double fallback) {
  return find<double>(name).value_or(fallback);
}

std::string Site::text(const std::string& name, const std::string& fallback) {
  return find<std::string>(name).value_or(fallback);
}

Dims Site::integers(const std::string& name, const Dims& fallback) {
  return find<Dims>(name).value_or(fallback);
}

void Site::expect_all_attributes_read() const {
  for (const auto& [name, attribute] : node_.attributes) {
    require(read_.contains(name), "the attribute {} is not supported", in_quotes(name));
  }
}

Shape Site::sizes(const Value* value) {
  require(is_integer(value->dtype()), "sizes must be integers, but are {}", value->type);
  value = builder_.cast(value, DType::Int64);
  if (std::optional<Shape> known = known_sizes(value)) return *std::move(known);
  if (value->constant) return to_shape(elements<std::int64_t>(value->constant->tensor));
  return builder_.read_sizes(value, node_.op);
}

Size Site::size(const Value* value) { return sizes(builder_.reshape(value, {})).at(0); }

Size Site::signed_size(const Value* value) {
  if (known_sizes(value)) return size(value);
  const Size positive = size(builder_.max(value, 0));
  return positive - size(builder_.max(builder_.sub(0, value), 0));
}

Dims constant_integers(const Value* value, std::string_view what) {
  if (value == nullptr) fail("{} are missing", what);
  if (!value->constant)
    fail("{} must be known while compiling, but are computed at run time", what);
  require(is_integer(value->dtype()), "{} must be integers, but are {}", what, value->type);
  return elements<std::int64_t>(value->constant->tensor);
}

std::int64_t to_axis(std::int64_t axis, std::int64_t rank) {
  require(axis >= -rank && axis < rank, "the axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Axes to_axes(Axes axes, std::int64_t rank) {
  for (std::int64_t& axis : axes) axis = to_axis(axis, rank);
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), "the axes {} are not distinct", axes);
  return axes;
}

}  // namespace offramp::onnx
