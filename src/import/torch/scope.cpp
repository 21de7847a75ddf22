#include "import/torch/scope.h"

#include <algorithm>

#include "import/folding.h"
#include "support/interrupt.h"
#include "tensor/elements.h"

namespace offramp::torch {
namespace {

using Unknown = std::map<std::string, const NodeDef*>;

void collect_unknown(const GraphDef& graph, const Hook& hook, const std::string& path,
                     Unknown& operators, std::vector<std::string>& nodes) {
  for (const NodeDef& node : graph.nodes) {
    const Variant variant = variant_of(node);
    if (hook && hook(variant.name, variant.overload)) continue;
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

bool reads_data(const Value* x) {
  std::set<const Value*> seen;
  for (Values pending = {x}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value->constant || !seen.insert(value).second) continue;
    if (value->producer == nullptr) return true;
    std::ranges::copy(value->producer->inputs, std::back_inserter(pending));
  }
  return false;
}

/// A branch or a loop's body is traced from code that PyTorch generates, which has no file.
Source within(const Source& caller, Source source) {
  if (source.module.empty()) source.module = caller.module;
  if (source.location.empty() || source.location.starts_with("<eval_with_key>")) {
    source.location = caller.location;
  }
  return source;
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
  const Source caller = builder_.source();
  for (const NodeDef& node : graph_.nodes) {
    check_interrupt();
    builder_.set_source(within(caller, node.source));
    const std::string& name = node.source.name;
    const auto message = [&](const Error& error) {
      return fmt::format("{}: {}", builder_.source(), error.what());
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
    if (output.name() != nullptr) resolve(output);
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
    require(std::holds_alternative<Alias>(item), "the value {} cannot be computed",
            in_quotes(*name));
    return {to_value(builder_, item)};
  }
  if (const auto* number = std::get_if<ArgumentDef::Complex>(&argument.value)) {
    const std::vector parts = {number->real, number->imaginary};
    return {builder_.constant(make_tensor(DType::Float64, {2}, parts))};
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

// Strides and offsets are known only as the archive records them. One that depends on data stays
// unknown, as does arithmetic on it, which is harmless while it only leads to assertions.
bool Scope::only_checks_layout(const NodeDef& node) {
  const auto is_unknown = [&](const NodeDef::Input& input) {
    const std::string* name = input.argument.name();
    return name != nullptr && std::holds_alternative<std::monostate>(lookup(*name));
  };
  return (node.name.starts_with("python::") || node.name == "_assert_scalar") &&
         std::ranges::any_of(node.inputs, is_unknown);
}

void Scope::import_node(const NodeDef& node) {
  Items results;
  const Variant variant = variant_of(node);
  if (const auto own = around_.hook ? around_.hook(variant.name, variant.overload) : nullptr) {
    require(!node.outputs.empty(), "it has no results, and what it changes is not recorded");
    results = import_call(node, variant, own);
  } else if (const HigherOrderImporter importer = find_higher_order(node.name)) {
    results = importer(*this, node);
  } else if (!only_checks_layout(node)) {
    const Importers::Importer* builtin = importers().find(variant.name, variant.overload);
    invariant(builtin != nullptr, "unknown operators were refused");
    const bool is_strided =
        variant.name.starts_with("as_strided") || variant.name.starts_with("resize");
    results =
        is_strided ? import_strided(node, variant, *builtin) : import_call(node, variant, *builtin);
  }
  define_results(node, std::move(results));
  if (node.name == "_assert_async" ||
      (node.name == "_assert_scalar" && !only_checks_layout(node))) {
    note_assertion(node);
  }

  if (node.name == "_assert_scalar" && !node.inputs.empty() && node.inputs[0].argument.name()) {
    const auto condition = graph_.numbers.find(*node.inputs[0].argument.name());
    if (condition == graph_.numbers.end()) return;
    assume(builder_.symbols(), condition->second.expression, around_.sizes.lookup(),
           fmt::format("the assertion in {}", node.source));
  }
}

void Scope::note_assertion(const NodeDef& node) {
  require(!node.inputs.empty(), "it has no condition");
  const Argument said = node.inputs.size() > 1 ? resolve(node.inputs[1].argument) : Argument();
  const auto* message = std::get_if<std::string>(&said.value);
  for (Item& item : items_of(node.inputs[0].argument)) {
    const Value* condition = to_value(builder_, item);
    // One about sizes becomes a requirement.
    if (node.name == "_assert_scalar" && !reads_data(condition)) continue;
    around_.assertions.add(builder_, condition, message != nullptr ? *message : "");
  }
}

void Scope::define_results(const NodeDef& node, Items results) {
  results.resize(node.outputs.size());
  for (std::size_t index = 0; index < results.size(); ++index) {
    const std::string& name = node.outputs[index];
    const bool is_given = !std::holds_alternative<std::monostate>(results[index]);
    if (const auto number = graph_.numbers.find(name);
        !is_given && number != graph_.numbers.end()) {
      const std::optional<Size> size = around_.sizes.evaluate(number->second.expression);
      Item& item = items_[name];
      item.emplace<std::monostate>();
      if (size && number->second.dtype == DType::Int64) item = Scalar(*size);
      continue;
    }
    const bool is_used = !name.empty() && graph_.used.contains(name);
    require(is_given || !is_used, "its result {} is not supported", index);
    if (is_used || (is_given && index == 0 && !name.empty())) define(name, results[index]);
  }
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

  const TensorDef recorded = graph_.tensor(name).as_reals();
  const bool has_its_rank = recorded.has_wrong_shape || value->rank() == std::ssize(recorded.sizes);
  require(value->dtype() == recorded.dtype() && has_its_rank,
          "its result is {}, but the archive records {} of rank {}", value->type, recorded.dtype(),
          recorded.sizes.size());
  Shape shape = value->shape();
  for (std::size_t axis = 0; axis < shape.size() && !recorded.has_wrong_shape; ++axis) {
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
