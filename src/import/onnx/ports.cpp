#include "import/onnx/ports.h"

#include <algorithm>

#include "import/folding.h"
#include "import/onnx/packed.h"
#include "ops/control.h"

namespace offramp::onnx {
namespace {

/// Whether the inputs that have initializers are meant to be given. Many exporters list every
/// weight as an input, and before version 4 of the format they had to.
bool has_true_defaults(const Model& model) {
  constexpr std::size_t kFew = 16;
  if (model.ir_version < 4) return false;
  std::set<std::string> listed;
  for (const DeclaredInput& input : model.initialized_inputs) listed.insert(input.name);
  std::size_t listed_bytes = 0;
  std::size_t other_bytes = 0;
  for (const auto& [name, tensor] : model.graph.initializers) {
    (listed.contains(name) ? listed_bytes : other_bytes) += tensor.byte_count();
  }
  return listed.size() <= kFew || listed_bytes < other_bytes;
}

/// What the tensors of a sequence may be. Extents with one name need not agree among them.
std::optional<ShapeRange> range_of_tensors(const DeclaredInput& input, const ShapeRanges& shapes) {
  const auto given = shapes.find(input.name);
  if (given != shapes.end() && !given->second.max.empty()) return given->second;
  if (!input.shape && given == shapes.end()) return std::nullopt;
  const std::size_t rank = input.shape ? input.shape->size() : given->second.opt.size();
  ShapeRange range = {Dims(rank, 0), {}, Dims(rank, kMaxExtent)};
  for (std::size_t axis = 0; input.shape && axis < rank; ++axis) {
    const auto* fixed = std::get_if<std::int64_t>(&(*input.shape)[axis]);
    if (fixed != nullptr) range.min[axis] = range.max[axis] = *fixed;
  }
  return range;
}

Outline outline_within(const std::optional<ShapeRange>& range) {
  if (!range) return {false};
  Outline::Extents extents(range->min.size());
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (range->min[axis] == range->max[axis]) extents[axis] = range->min[axis];
  }
  return {false, extents};
}

std::vector<std::string> sizes_of(const Outline& outline) {
  if (!outline.extents) return {"..."};
  std::vector<std::string> sizes;
  for (const std::optional<Size>& extent : *outline.extents) {
    sizes.push_back(extent ? to_text(*extent) : "?");
  }
  return sizes;
}

/// The sequence in two inputs, which each call checks.
Sequence checked_sequence(Builder& b, const Value* elements, const Value* shapes,
                          const std::optional<ShapeRange>& range) {
  const auto all = [&](const Value* x) {
    return b.reduce(ops::ReduceKind::Min, b.reshape(x, {product(x->shape())}), {0});
  };
  const auto both = [&](const Value* x, const Value* y) {
    return b.binary(ops::BinaryKind::And, x, y);
  };
  const Value* total = b.reduce(ops::ReduceKind::Sum, element_counts(b, shapes), {0});
  const Value* least = range ? b.sizes(to_shape(range->min)) : b.size(-1);
  const Value* most = range ? b.sizes(to_shape(range->max)) : b.size(kMaxExtent);
  const Value* fits = both(b.equal(total, b.size(elements->shape()[0])),
                           all(both(b.less_equal(least, shapes), b.less_equal(shapes, most))));
  const Sequence given = {elements->dtype(), Packed{elements, shapes, outline_within(range)}};
  const std::string limits =
      range ? fmt::format(", and lie from {} to {}", range->min, range->max) : "";
  return std::get<Sequence>(
      expecting(b, given, fits, "the shapes of its tensors must add up to its elements" + limits));
}

void drop_if_plain(std::vector<Argument>& arguments) {
  const auto is_plain = [](const Argument& one) { return !one.is_packed() && !one.is_optional; };
  if (std::ranges::all_of(arguments, is_plain)) arguments.clear();
}

}  // namespace

Ports::Ports(const Model& model, const ShapeRanges& shapes, const passes::InputAxes& at_one)
    : model_(model), shapes_(shapes) {
  const bool may_give_all = has_true_defaults(model);
  for (const DeclaredInput& input : model.initialized_inputs) {
    const bool is_named = shapes_.erase(input.name) > 0;
    (may_give_all || is_named ? convention_.defaults : convention_.weights).push_back(input.name);
  }
  for (const DeclaredInput& declared : model.inputs) {
    auto& [argument, range] =
        inputs_.emplace_back(Input{{declared.name, model.sequence_inputs.contains(declared.name),
                                    model.optional_inputs.contains(declared.name)}});
    if (argument.is_sequence) {
      range = range_of_tensors(declared, shapes);
      shapes_.erase(declared.name);
      argument.sizes = sizes_of(outline_within(range));
      using Extent = DeclaredInput::Extent;
      const Extent open = "";
      const Extent width = range ? Extent(std::ssize(range->min)) : open;
      tensors_.push_back({argument.elements(), declared.dtype, std::vector{open}});
      tensors_.push_back({argument.shapes(), DType::Int64, std::vector{open, width}});
    } else {
      tensors_.push_back(declared);
    }
    if (argument.is_optional) {
      tensors_.push_back({argument.presence(), DType::Bool, std::vector<DeclaredInput::Extent>()});
    }
    convention_.inputs.push_back(argument);
  }
  for (const auto [input, axis] : at_one) {
    if (auto& shape = tensors_.at(input).shape) shape->at(axis) = 1;
  }
}

Items Ports::add_inputs(Graph& graph) {
  std::set<std::string> names;
  for (const DeclaredInput& tensor : tensors_) {
    require(names.insert(tensor.name).second, "the value {} is defined twice",
            in_quotes(tensor.name));
  }
  declare_inputs(graph, tensors_, shapes_, {.hint = "export it with that axis dynamic"});
  Builder plain(graph);
  Builder b = folding(plain);
  auto next = graph.inputs().begin();
  Items items;
  for (const auto& [argument, range] : inputs_) {
    Optional given = {nullptr, *next++};
    if (argument.is_sequence) {
      b.set_source(Source{.name = argument.name, .op = "input"});
      given.content = checked_sequence(b, std::get<const Value*>(given.content), *next++, range);
    }
    if (argument.is_optional) given.is_present = *next++;
    items.push_back(argument.is_optional ? Item(given) : content_of(given));
  }
  return items;
}

void Ports::add_outputs(Graph& graph, const Items& outputs,
                        const std::set<std::size_t>& of_any_rank) {
  Builder plain(graph);
  Builder b = folding(plain);
  convention_.outputs.clear();
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Item& output = outputs[index];
    const Item content = content_of(output);
    Argument& argument = convention_.outputs.emplace_back(Argument{model_.graph.outputs[index]});
    b.set_source(Source{.name = argument.name, .op = "output"});
    if (const auto* sequence = std::get_if<Sequence>(&content)) {
      (of_any_rank.contains(index) ? argument.has_any_rank : argument.is_sequence) = true;
      const Packed packed = pack(b, *sequence);
      argument.sizes = sizes_of(packed.outline);
      graph.add_output(argument.elements(), packed.elements);
      graph.add_output(argument.shapes(), packed.shapes);
    } else {
      const auto* tensor = std::get_if<const Value*>(&content);
      graph.add_output(argument.name, tensor != nullptr ? *tensor : b.full({0}, 0, DType::Float32));
    }
    argument.is_optional =
        std::holds_alternative<Optional>(output) || std::holds_alternative<Nothing>(output);
    if (argument.is_optional) graph.add_output(argument.presence(), presence_of(b, output));
  }
}

Convention Ports::convention() const {
  Convention convention = convention_;
  drop_if_plain(convention.inputs);
  drop_if_plain(convention.outputs);
  return convention;
}

NamedTensors turn_into_inputs(Model& model, const std::vector<std::string>& named) {
  NamedTensors& initializers = model.graph.initializers;
  NamedTensors values;
  for (DeclaredInput& input : std::exchange(model.initialized_inputs, {})) {
    if (std::ranges::count(named, input.name) == 0) continue;
    const auto found =
        std::ranges::find(initializers, input.name, &NamedTensors::value_type::first);
    require(found != initializers.end(), "input {} is listed twice", in_quotes(input.name));
    if (!input.shape) input.shape.emplace(found->second.shape().size(), "");
    model.graph.inputs.push_back(input.name);
    model.inputs.push_back(std::move(input));
    values.push_back(std::move(*found));
    initializers.erase(found);
  }
  return values;
}

}  // namespace offramp::onnx
