#include "import/onnx/site.h"

#include <algorithm>
#include <utility>

#include "fold/sizes.h"
#include "import/onnx/dependencies.h"
#include "import/onnx/importers.h"
#include "import/onnx/scope.h"
#include "tensor/elements.h"

namespace offramp::onnx {

bool Site::wants_output(std::size_t index) const {
  return index < node_.outputs.size() && !node_.outputs[index].empty();
}

bool Site::is_declared_alike(std::size_t input, std::size_t output, std::size_t axis) const {
  const Model* model = scope_.model_if_outermost();
  if (model == nullptr || input >= node_.inputs.size() || !wants_output(output)) return false;
  const auto from = std::ranges::find(model->inputs, node_.inputs[input], &DeclaredInput::name);
  const auto to = model->output_shapes.find(node_.outputs[output]);
  if (from == model->inputs.end() || !from->shape || to == model->output_shapes.end() ||
      axis >= std::min(from->shape->size(), to->second.size())) {
    return false;
  }
  return to->second[axis] == (*from->shape)[axis] && to->second[axis] != DeclaredInput::Extent("");
}

const Items& Site::items() const {
  inputs_asked_ = inputs_.size();
  return inputs_;
}

Item Site::item(std::size_t index) const {
  inputs_asked_ = std::max(inputs_asked_, index + 1);
  return index < inputs_.size() ? inputs_[index] : Item();
}

const Value* Site::optional_input(std::size_t index) const {
  if (std::holds_alternative<Nothing>(item(index))) return nullptr;
  return to_tensor(inputs_[index], fmt::format("input {}", index));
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

Values Site::give(Items results) {
  given_ = std::move(results);
  return {};
}

const Value* Site::apply_as(const std::string& op, const Values& operands,
                            const std::string& prefix) {
  Site other(node_, opset_, Items(operands.begin(), operands.end()), builder_, scope_);
  other.prefix_ = prefix;
  const Value* result = importers().all().at(op)(builder_, other).at(0);
  read_.merge(other.read_);
  return result;
}

Values Site::inline_graph(Builder& b, const std::string& name, const Values& arguments) {
  return to_tensors(inline_graph_items(b, name, Items(arguments.begin(), arguments.end())),
                    "each output of " + in_quotes(name));
}

Items Site::inline_graph_items(Builder& b, const std::string& name, const Items& arguments) {
  const auto graph = get<std::shared_ptr<const GraphDef>>(name);
  require(graph->inputs.size() == arguments.size(), "its graph {} has {}, but needs {}",
          in_quotes(name), counted(graph->inputs.size(), "input"), arguments.size());
  const std::string path = fmt::format("{}/{}/", builder_.source()->name, name);
  return scope_.resolve(node_, name).owner->import_nested(b.graph(), *graph, arguments, path);
}

const Value* Site::decided(const Value* condition) {
  const std::optional<bool> truth = scope_.assumptions().truth_of(condition);
  return truth ? builder_.scalar(*truth ? 1 : 0, DType::Bool) : condition;
}

Items Site::inline_branch(Builder& b, const std::string& name, const Value* condition, bool truth) {
  const Assumptions::Made assumed(scope_.assumptions(), Condition::of(condition), truth);
  return inline_graph_items(b, name, {});
}

bool Site::captures_sequence(const std::string& name) {
  const auto graph = get<std::shared_ptr<const GraphDef>>(name);
  const Scope& around = *scope_.resolve(node_, name).owner;
  return std::ranges::any_of(captures_of(*graph), [&](const std::string& captured) {
    return std::holds_alternative<Sequence>(around.lookup(captured));
  });
}

const Attribute* Site::read(const std::string& name) {
  read_.insert(prefix_ + name);
  return scope_.resolve(node_, prefix_ + name).attribute;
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

void Site::expect_all_read() const {
  for (std::size_t index = inputs_asked_; index < inputs_.size(); ++index) {
    require(std::holds_alternative<Nothing>(inputs_[index]), "input {} is not supported", index);
  }
  for (const auto& [name, attribute] : node_.attributes) {
    const bool is_absent = scope_.resolve(node_, name).attribute == nullptr;
    require(is_absent || read_.contains(name), "the attribute {} is not supported",
            in_quotes(name));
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

const Value* move_axis(Builder& b, const Value* x, std::int64_t from, std::int64_t to) {
  Axes order = axes_between(0, x->rank());
  order.erase(order.begin() + to_axis(from, x->rank()));
  order.insert(order.begin() + to_axis(to, x->rank()), to_axis(from, x->rank()));
  return b.transpose(x, order);
}

}  // namespace offramp::onnx
