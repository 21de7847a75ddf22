#include "import/torch/scope.h"

#include <algorithm>

#include "import/folding.h"

namespace offramp::torch {
namespace {

using Unknown = std::map<std::string, const NodeDef*>;

void collect_unknown(const GraphDef& graph, const Hook& hook, const std::string& path,
                     Unknown& operators, std::vector<std::string>& nodes) {
  for (const NodeDef& node : graph.nodes) {
    if (hook && hook(node.name, node.overload)) continue;
    const Variant variant = variant_of(node);
    if (!find_higher_order(node.name) && !importers().find(variant.name, variant.overload)) {
      operators.emplace(node.source.op, &node);
      nodes.push_back(path + node.source.name);
      continue;
    }
    for (const NodeDef::Input& input : node.inputs) {
      const GraphDef* nested = input.argument.graph();
      if (nested == nullptr) continue;
      collect_unknown(*nested, hook, fmt::format("{}{}/{}/", path, node.source.name, nested->name),
                      operators, nodes);
    }
  }
}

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
    require(strides.size() == order.size(), "the layout of its storage is not known");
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

}  // namespace

const Value* to_value(Builder& b, Item& item) {
  if (auto* tensor = std::get_if<Alias>(&item)) return tensor->read(b);
  const auto* number = std::get_if<Scalar>(&item);
  if (number == nullptr) fail("a tensor or a number is needed");
  return number->tensor(b, number->dtype());
}

// The node that reads the size is dead unless a shape comes to depend on it.
Scalar bind_integer(Builder& b, SizeTable& sizes, const Value* value,
                    const std::string& expression) {
  Scalar number(value);
  if (expression.empty()) return number;
  if (!number.known_size()) {
    if (const std::optional<Size> size = sizes.evaluate(expression)) return Scalar(value, size);
    const bool is_count = sizes.range_of(expression).min >= 0;
    number = Scalar(value, is_count ? b.read_sizes(value, "item").at(0) : number.size(b));
  }
  const Size size = sizes.match(b.symbols(), expression, number.size(b),
                                "an integer and the one that the archive records");
  return number.known_size() ? Scalar(size) : number;
}

void expect_known_operators(const GraphDef& graph, const Hook& hook) {
  Unknown operators;
  std::vector<std::string> nodes;
  collect_unknown(graph, hook, "", operators, nodes);
  if (nodes.empty()) return;
  std::vector<std::string> uses;
  for (const auto& [name, node] : operators) {
    uses.push_back(fmt::format("{} in {}", in_quotes(name), node->source));
  }
  throw NodeError(
      fmt::format("unsupported operator{} {}", uses.size() > 1 ? "s" : "", fmt::join(uses, ", ")),
      nodes);
}

Scope::Scope(Builder& builder, const GraphDef& graph, Surroundings around)
    : builder_(folding(builder)), graph_(graph), around_(around) {}

Items Scope::run(const Items& arguments) {
  require(arguments.size() == graph_.inputs.size(), "the graph {} takes {}, but is given {}",
          in_quotes(graph_.name), counted(graph_.inputs.size(), "input"), arguments.size());
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (const std::string* name = graph_.inputs[index].name()) items_[*name] = arguments[index];
  }
  for (const NodeDef& node : graph_.nodes) {
    builder_.set_source(node.source);
    const std::string& name = node.source.name;
    const auto message = [&](const Error& error) {
      return fmt::format("{}: {}", node.source, error.what());
    };
    try {
      import_node(node);
    } catch (const NodeError& error) {
      throw NodeError(message(error), {name + "/" + error.nodes.at(0)});
    } catch (const Error& error) {
      throw NodeError(message(error), {graph_.name.empty() ? name : graph_.name + "/" + name});
    }
  }
  Items outputs;
  for (const ArgumentDef& output : graph_.outputs) {
    const Items found = items_of(output);
    outputs.push_back(found.size() == 1 ? found[0] : Item());
  }
  return outputs;
}

Item& Scope::lookup(const std::string& name) {
  const auto found = items_.find(name);
  if (found == items_.end()) fail("nothing defines the value {}", in_quotes(name));
  return found->second;
}

Alias& Scope::alias_of(const ArgumentDef& argument) {
  auto* tensor = argument.name() ? std::get_if<Alias>(&lookup(*argument.name())) : nullptr;
  if (tensor == nullptr) fail("it must be given a single tensor");
  return *tensor;
}

Argument Scope::resolve(const ArgumentDef& argument) {
  if (const auto* literal = std::get_if<Argument>(&argument.value)) return *literal;
  if (const std::string* name = argument.name()) {
    Item& item = lookup(*name);
    if (const auto* number = std::get_if<Scalar>(&item)) return {*number};
    return {to_value(builder_, item)};
  }
  if (const auto* list = std::get_if<ArgumentDef::List>(&argument.value)) {
    Argument::List items;
    for (const ArgumentDef& item : *list) items.push_back(resolve(item));
    return {std::move(items)};
  }
  const auto* unsupported = std::get_if<ArgumentDef::Unsupported>(&argument.value);
  fail("{} is not supported", unsupported ? unsupported->what : "a graph as its argument");
}

Items Scope::items_of(const ArgumentDef& argument) {
  if (const std::string* name = argument.name()) return {lookup(*name)};
  Items items;
  if (const auto* list = std::get_if<ArgumentDef::List>(&argument.value)) {
    for (const ArgumentDef& item : *list) {
      std::ranges::move(items_of(item), std::back_inserter(items));
    }
  } else if (const Argument literal = resolve(argument); std::get_if<Scalar>(&literal.value)) {
    items.emplace_back(std::get<Scalar>(literal.value));
  }
  return items;
}

void Scope::import_node(const NodeDef& node) {
  Items results;
  if (const auto own = around_.hook ? around_.hook(node.name, node.overload) : nullptr) {
    results = import_call(node, variant_of(node), own);
  } else if (const HigherOrderImporter importer = find_higher_order(node.name)) {
    results = importer(*this, node);
  } else {
    const Variant variant = variant_of(node);
    const Importers::Importer* builtin = importers().find(variant.name, variant.overload);
    invariant(builtin != nullptr, "unknown operators were refused");
    results = variant.name.starts_with("as_strided") ? import_strided(node, variant, *builtin)
                                                     : import_call(node, variant, *builtin);
  }
  results.resize(node.outputs.size());
  for (std::size_t index = 0; index < results.size(); ++index) {
    const std::string& name = node.outputs[index];
    const bool is_given = !std::holds_alternative<std::monostate>(results[index]);
    const bool is_used = !name.empty() && graph_.used.contains(name);
    require(is_given || !is_used, "its result {} is not supported", index);
    if (is_used || (is_given && index == 0 && !name.empty())) define(name, results[index]);
  }

  if (node.name == "_assert_scalar" && !node.inputs.empty() && node.inputs[0].argument.name()) {
    const auto condition = graph_.numbers.find(*node.inputs[0].argument.name());
    if (condition == graph_.numbers.end()) return;
    assume(builder_.symbols(), condition->second.expression, around_.sizes.lookup(),
           fmt::format("the assertion in {}", node.source));
  }
}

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
      result.dtype = graph_.tensor(name).dtype();
      for (const Extent& extent : graph_.tensor(name).sizes) {
        const std::optional<Size> size = around_.sizes.evaluate(extent);
        result.shape.push_back(size ? builder_.symbols().simplify(*size) : size);
      }
    }
  }
  return results;
}

Values Scope::call(Builder& b, const NodeDef& node, const Variant& variant,
                   const Importers::Importer& importer, std::vector<NamedArgument> arguments) {
  Call call(variant.name, variant.overload, std::move(arguments), recorded_results(node), b);
  Values results = importer(b, call);
  call.expect_all_arguments_read();
  results.resize(node.outputs.size());
  return results;
}

Items Scope::import_call(const NodeDef& node, const Variant& variant,
                         const Importers::Importer& importer) {
  std::vector<NamedArgument> arguments = arguments_of(node, variant);
  const bool writes = variant.is_in_place || variant.out_count > 0;
  require(!writes || (!node.inputs.empty() && !node.outputs.empty()),
          "it must have an operand and a result");
  Items viewed;
  if (makes_views(variant, node, graph_, around_.sizes)) {
    viewed = items_of(node.inputs.at(variant.name == "einsum" && node.inputs.size() > 1).argument);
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
  const ArgumentDef& self = node.inputs[0].argument;
  const bool is_view = variant.name == "as_strided";
  const Alias tensor = is_view ? alias_of(self) : alias_of(self).unshared();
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
  if (variant.name == "as_strided_copy") return {Alias(value)};
  memory.write(builder_, value);
  return {tensor};
}

void Scope::define(const std::string& name, Item item) {
  const Value* value = to_value(builder_, item);
  if (const auto found = graph_.numbers.find(name); found != graph_.numbers.end()) {
    const auto& [dtype, expression] = found->second;
    value = builder_.reshape(value, {});
    if (!is_float(dtype) || !is_float(value->dtype())) value = builder_.cast(value, dtype);
    items_[name] = dtype == DType::Int64 ? bind_integer(builder_, around_.sizes, value, expression)
                                         : Scalar(value);
    return;
  }

  const TensorDef& recorded = graph_.tensor(name);
  require(value->dtype() == recorded.dtype() && value->rank() == std::ssize(recorded.sizes),
          "its result is {}, but the archive records {} of rank {}", value->type, recorded.dtype(),
          recorded.sizes.size());
  Shape shape = value->shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = around_.sizes.match(builder_.symbols(), recorded.sizes[axis], shape[axis],
                                      "an extent of a result and the one that the archive records");
  }
  Alias tensor = std::holds_alternative<Alias>(item) ? std::get<Alias>(item) : Alias(value);
  // Stating sizes as PyTorch does lets later nodes see every equality that it proved.
  Trail trail(builder_);
  const Value* restated = trail.builder().reshape(value, shape);
  items_[name] = tensor.view(trail.between(value, restated).value(), restated);
}

}  // namespace offramp::torch
