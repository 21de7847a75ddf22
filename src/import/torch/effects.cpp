// Calls an operator's importer, which sees only values, and works out what that does to storages.

#include <algorithm>

#include "import/torch/complex/call.h"
#include "import/torch/scope.h"

namespace offramp::torch {
namespace {

/// Autocast leaves no casts in a graph: only the type of a result shows that it acted.
void apply_autocast(Builder& b, const std::string& op, DType result, Argument& argument) {
  if (auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (Argument& item : *list) apply_autocast(b, op, result, item);
  }
  auto* tensor = std::get_if<const Value*>(&argument.value);
  if (tensor == nullptr || !is_float(result) || !is_float((*tensor)->dtype())) return;
  // The norms take wide weights with a narrow input.
  const bool narrows = bit_width(result) < bit_width((*tensor)->dtype());
  if (!narrows || op.find("norm") == std::string::npos) *tensor = b.cast(*tensor, result);
}

/// The storage as a vector in the order of PyTorch's memory, from its root's first element on.
Alias memory_of(Builder& b, const Alias& tensor, const SizeTable& table) {
  Alias root = tensor.root();
  const Value* value = root.read(b);
  Axes order = axes_between(0, value->rank());
  if (const TensorDef* layout = root.root_layout()) {
    const Dims sizes = table.examples(layout->sizes);
    const Dims strides = table.examples(layout->strides);
    require(strides.size() == order.size() && !layout->has_wrong_shape,
            "the layout of its storage is not known");
    std::ranges::stable_sort(order, std::greater(), [&](auto axis) { return strides[axis]; });
    Size expected = 1;
    for (auto axis = order.rbegin(); axis != order.rend() && expected != 0; ++axis) {
      require(sizes[*axis] <= 1 || expected == strides[*axis],
              "its operand's storage has gaps, whose elements are not known");
      expected = expected * sizes[*axis];
    }
  }
  Trail trail(b);
  Builder& noted = trail.builder();
  const Value* memory = noted.reshape(noted.transpose(value, order), {product(value->shape())});
  return root.view(trail.between(value, memory).value(), memory);
}

Argument to_argument(const std::vector<Extent>& extents, const SizeTable& table) {
  Argument::List items;
  for (const Extent& extent : extents) {
    const std::optional<Size> size = table.evaluate(extent);
    if (!size) fail("the layout of its result is not known");
    items.push_back({Scalar(*size)});
  }
  return {std::move(items)};
}

}  // namespace

std::vector<NamedArgument> Scope::arguments_of(const NodeDef& node, const Variant& variant) {
  std::vector<NamedArgument> arguments;
  for (const auto& input : std::span(node.inputs).first(node.inputs.size() - variant.out_count)) {
    arguments.push_back({input.name, resolve(input.argument), input.is_keyword});
  }
  return arguments;
}

std::vector<Recorded> Scope::recorded_results(const NodeDef& node) {
  std::vector<Recorded> results;
  for (const std::string& name : node.outputs) {
    Recorded& result = results.emplace_back();
    if (graph_.numbers.contains(name)) {
      result.dtype = graph_.numbers.at(name).dtype;
    } else if (!name.empty()) {
      const TensorDef& tensor = graph_.tensor(name);
      result.dtype = tensor.dtype();
      for (const Extent& extent : tensor.sizes) {
        const auto size = tensor.has_wrong_shape ? std::nullopt : around_.sizes.evaluate(extent);
        result.shape.push_back(size ? builder_.symbols().simplify(*size) : size);
      }
    }
  }
  return results;
}

Values Scope::call(Builder& b, const NodeDef& node, const Variant& variant,
                   const Importers::Importer& importer, std::vector<NamedArgument> arguments) {
  const auto run = [&](Builder& builder, std::vector<NamedArgument> given) {
    Call call(variant.name, variant.overload, std::move(given), recorded_results(node), builder);
    Values results = importer(builder, call);
    call.expect_all_arguments_read();
    results.resize(node.outputs.size());
    return results;
  };
  if (!has_complex_values(node, graph_)) return run(b, std::move(arguments));
  return call_with_complex_values(b, node, graph_, std::move(arguments), run);
}

Items Scope::import_call(const NodeDef& node, const Variant& variant,
                         const Importers::Importer& importer) {
  std::vector<NamedArgument> arguments = arguments_of(node, variant);
  const bool writes = variant.is_in_place || variant.out_count > 0;
  require(!writes || (!node.inputs.empty() && !node.outputs.empty()),
          "it must have an operand and a result");
  Items viewed;
  if (makes_views(variant, node, graph_, around_.sizes)) {
    const bool follows_equation = variant.name == "einsum" && node.inputs.size() > 1;
    viewed = items_of(node.inputs[follows_equation ? 1 : 0].argument);
  } else if (around_.autocasts && !writes && !node.outputs.empty() &&
             graph_.tensors.contains(node.outputs[0])) {
    const DType dtype = graph_.tensor(node.outputs[0]).dtype();
    for (NamedArgument& each : arguments) apply_autocast(builder_, node.name, dtype, each.argument);
  }

  Trail trail(builder_);
  Builder& b = viewed.empty() ? builder_ : trail.builder();
  const Values values = call(b, node, variant, importer, std::move(arguments));
  Items results(values.size());
  for (std::size_t index = 0; index < values.size(); ++index) {
    const Value* value = values[index];
    require(value != nullptr || !writes, "its result {} is not supported", index);
    if (value == nullptr) continue;
    const std::size_t operand = viewed.size() == values.size() ? index : 0;
    Alias* base = viewed.empty() ? nullptr : std::get_if<Alias>(&viewed[operand]);
    if (const auto steps = base ? trail.between(base->read(builder_), value) : std::nullopt) {
      results[index] = base->view(*steps, value);
    } else if (writes) {
      const std::size_t first = variant.is_in_place ? 0 : node.inputs.size() - variant.out_count;
      require(first + index < node.inputs.size(), "it has more results than operands");
      results[index] = store(node.inputs[first + index].argument, value, !variant.is_in_place);
    } else {
      const auto layout = graph_.tensors.find(node.outputs[index]);
      results[index] = Alias(value, layout == graph_.tensors.end() ? nullptr : &layout->second);
    }
  }
  return results;
}

Item Scope::store(const ArgumentDef& target, const Value* value, bool may_resize) {
  Alias& tensor = alias_of(target);
  const Type& type = tensor.read(builder_)->type;
  if (may_resize && product(type.shape) == 0) {
    tensor = Alias(builder_.cast(value, type.dtype));
  } else {
    tensor.write(builder_, value);
  }
  return tensor;
}

// These operators address the storage, so their importers are given that in place of `self`.
Items Scope::import_strided(const NodeDef& node, const Variant& variant,
                            const Importers::Importer& importer) {
  std::vector<NamedArgument> arguments = arguments_of(node, variant);
  require(!arguments.empty() && variant.out_count == 0 && node.outputs.size() == 1,
          "it must have an operand, and a result of its own");
  require(!has_complex_values(node, graph_), "it is not supported on complex numbers");
  const ArgumentDef& self = node.inputs[0].argument;
  const bool resizes = variant.name.starts_with("resize");
  if (resizes) {
    // A resize that needs no more memory is `as_strided`, with the layout of its result.
    const TensorDef& result = graph_.tensor(node.outputs[0]);
    arguments.resize(1);
    arguments.push_back({"size", to_argument(result.sizes, around_.sizes)});
    arguments.push_back({"stride", to_argument(result.strides, around_.sizes)});
  }
  const bool is_view = variant.name == "as_strided" || (resizes && variant.is_in_place);
  Alias tensor = is_view ? alias_of(self) : alias_of(self).unshared();
  // The functional form resizes a clone, which holds only the tensor's own elements.
  if (resizes && !is_view) tensor = Alias(tensor.read(builder_), &graph_.tensor(*self.name()));
  Alias memory = memory_of(builder_, tensor, around_.sizes);
  arguments[0].argument = {memory.read(builder_)};

  const auto offset_of = [&](const TensorDef* layout) {
    const std::optional<Size> offset = layout ? around_.sizes.evaluate(layout->offset) : Size(0);
    if (!offset) fail("the offset of its operand in the storage is not known");
    return *offset;
  };
  Call given(variant.name, variant.overload, arguments, {}, builder_);
  const Size offset = given.has("storage_offset") ? given.size("storage_offset")
                                                  : offset_of(&graph_.tensor(*self.name()));
  std::erase_if(arguments, [](const auto& each) { return each.name == "storage_offset"; });
  arguments.push_back({"storage_offset", {Scalar(offset - offset_of(tensor.root_layout()))}});

  Trail trail(builder_);
  const Value* value = call(trail.builder(), node, variant, importer, std::move(arguments)).at(0);
  if (is_view) return {memory.view(trail.between(memory.read(builder_), value).value(), value)};
  if (variant.name != "as_strided_scatter") {
    return {Alias(value, &graph_.tensor(node.outputs[0]))};
  }
  memory.write(builder_, value);
  return {tensor};
}

}  // namespace offramp::torch
