#include "import/torch/complex/call.h"

#include <algorithm>

#include "import/torch/complex/complex.h"
#include "import/torch/variants.h"

namespace offramp::torch {
namespace {

bool names_complex_tensor(const std::string& name, const GraphDef& graph) {
  const auto found = graph.tensors.find(name);
  return found != graph.tensors.end() && found->second.is_complex();
}

bool holds_complex(const ArgumentDef& argument, const GraphDef& graph) {
  if (const auto* list = std::get_if<ArgumentDef::List>(&argument.value)) {
    return std::ranges::any_of(*list, [&](const auto& x) { return holds_complex(x, graph); });
  }
  return std::holds_alternative<ArgumentDef::Complex>(argument.value) ||
         (argument.name() != nullptr && names_complex_tensor(*argument.name(), graph));
}

void put_stand_ins(Builder& b, const ArgumentDef& recorded, const GraphDef& graph,
                   Argument& argument) {
  if (!holds_complex(recorded, graph)) return;
  if (auto* items = std::get_if<Argument::List>(&argument.value)) {
    for (std::size_t index = 0; index < items->size(); ++index) {
      put_stand_ins(b, std::get<ArgumentDef::List>(recorded.value)[index], graph, (*items)[index]);
    }
    return;
  }
  const auto* pairs = std::get_if<const Value*>(&argument.value);
  require(pairs != nullptr, "it is damaged: a number is recorded as a complex tensor");
  const Value* x = from_pairs(b, *pairs);
  argument = recorded.name() != nullptr ? Argument{x} : Argument{Scalar(x)};
}

/// `view(dtype)` between complex and real regroups the last axis.
const Value* regrouped(Builder& b, const Value* x) {
  require(x->rank() > 0, "{} has no last axis to view as another type", x->type);
  Shape shape = x->shape();
  shape.back() = is_complex(x) ? shape.back() * 2 : floor_div(shape.back(), 2);
  if (!is_complex(x)) shape.emplace_back(2);
  return b.reshape(is_complex(x) ? to_pairs(b, x) : x, shape);
}

/// A complex dtype reaches an importer as that of its parts, so the rest of a cast is done here.
const Value* as_recorded(Builder& b, const Variant& variant, const Value* x,
                         bool is_to_be_complex) {
  if (is_complex(x) == is_to_be_complex) return is_to_be_complex ? to_pairs(b, x) : x;
  if (variant.name == "view" || variant.name == "view_copy") return regrouped(b, x);
  if (is_to_be_complex) return to_pairs(b, x);
  static const std::set<std::string> casts = {"_to_copy", "copy", "to", "type_as"};
  require(casts.contains(variant.name), "it is not supported on complex numbers");
  return real_part(b, x);
}

}  // namespace

bool has_complex_values(const NodeDef& node, const GraphDef& graph) {
  const auto is_operand = [&](const NodeDef::Input& x) { return holds_complex(x.argument, graph); };
  const auto is_result = [&](const std::string& x) { return names_complex_tensor(x, graph); };
  return std::ranges::any_of(node.inputs, is_operand) ||
         std::ranges::any_of(node.outputs, is_result);
}

Values call_with_complex_values(
    Builder& b, const NodeDef& node, const GraphDef& graph, std::vector<NamedArgument> arguments,
    const std::function<Values(Builder&, std::vector<NamedArgument>)>& importer) {
  std::vector<bool> complex_results;
  complex_results.reserve(node.outputs.size());
  for (const std::string& name : node.outputs) {
    complex_results.push_back(names_complex_tensor(name, graph));
  }
  ComplexBuilder complex(b, complex_results);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    put_stand_ins(complex.builder(), node.inputs.at(index).argument, graph,
                  arguments[index].argument);
  }
  Values results = importer(complex.builder(), std::move(arguments));
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (results[index] == nullptr) continue;
    results[index] = as_recorded(b, variant_of(node), results[index], complex_results[index]);
  }
  return results;
}

}  // namespace offramp::torch
