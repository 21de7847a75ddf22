#include "ops/control.h"

#include <algorithm>
#include <set>

#include "backends/tensorrt/converters.h"
#include "ops/elementwise.h"
#include "ops/sizes.h"

namespace offramp::tensorrt {
namespace {

/// Whether `test` holds for the node, or for any within its bodies.
bool holds_within(const Node& node, bool (*test)(const Node&)) {
  return test(node) || std::ranges::any_of(node.bodies, [&](const auto& body) {
           return std::ranges::any_of(body->nodes(),
                                      [&](const Node& inner) { return holds_within(inner, test); });
         });
}

bool varies(const Value* value) { return !is_static(value->shape()); }

/// What a value in a loop's body is computed from, in any iteration.
struct Sources {
  bool varying_tensor = false;
  bool input = false;  ///< Of the model. Those of a body around the loop might be anything.
  bool size = false;
};

Sources sources_of(const Value* part, const Node& loop, bool is_nested) {
  const Graph& body = *loop.bodies[0];
  const std::int64_t states = loop.op.as<ops::While>()->states;
  std::set<const Value*> seen;
  Sources sources;
  for (Values pending = {part}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (varies(value)) return {.varying_tensor = true};
    if (value->constant || !seen.insert(value).second) continue;
    if (value->producer != nullptr) {
      sources.size = sources.size || produced_by<ops::Sizes>(value) != nullptr;
      std::ranges::copy(value->producer->inputs, std::back_inserter(pending));
    } else if (const auto found = std::ranges::find(body.inputs(), value);
               found == body.inputs().end()) {
      sources.input = !is_nested;
    } else if (const std::int64_t operand = found - body.inputs().begin() - 1; operand >= 0) {
      pending.push_back(loop.input(operand));
      if (operand < states) pending.push_back(body.outputs()[operand].value);
    }
  }
  return sources;
}

/// Whether the condition reads what only the device can hold. So must each part of it that `And`
/// and `Or` join, such as a limit on the iterations.
bool condition_is_on_device(const Node& loop, bool is_nested) {
  const Value* condition = loop.bodies[0]->outputs()[0].value;
  if (sources_of(condition, loop, is_nested).size) return false;
  std::set<const Value*> seen;
  for (Values pending = {condition}; !pending.empty();) {
    const Value* part = pending.back();
    pending.pop_back();
    if (!seen.insert(part).second) continue;
    const auto* op = produced_by<ops::Binary>(part);
    if (op != nullptr && op->is_logical()) {
      const auto is_computed = [](const Value* x) { return !x->constant; };
      std::ranges::copy_if(part->producer->inputs, std::back_inserter(pending), is_computed);
    } else if (const Sources sources = sources_of(part, loop, is_nested);
               !sources.varying_tensor && !sources.input) {
      return false;
    }
  }
  return true;
}

/// Where a body's sizes vary, TensorRT for RTX gets a condition wrong that it can work out on the
/// host: the loop ends too soon, or never.
Support check_count(const Node& node, bool is_nested) {
  const auto has_varying = [](const Node& inner) {
    return std::ranges::any_of(inner.inputs, varies) || std::ranges::any_of(inner.outputs, varies);
  };
  if (!node.op.as<ops::While>() || !holds_within(node, has_varying) ||
      condition_is_on_device(node, is_nested)) {
    return accepted();
  }
  return declined(
      "its sizes vary and a part of its condition reads no data, and TensorRT miscounts such "
      "loops");
}

Support check_bodies(const Node& node) {
  for (const auto& body : node.bodies) {
    for (const Node& inner : body->nodes()) {
      Support support = converters().check(inner);
      if (support) support = check_count(inner, /*is_nested=*/true);
      if (!support) return declined("it holds {}, and {}", inner.source, support.reason);
    }
  }
  return accepted();
}

/// A body that may never run keeps its requirements to itself, and an engine would not check them.
template <class Op>
Support check_conditional(const Op& /*op*/, const Node& node) {
  if (Support support = check_bodies(node); !support) return support;
  for (const auto& body : node.bodies) {
    const std::vector<Requirement>& needs = body->symbols().requirements();
    if (needs.empty()) continue;
    return declined("its body needs {} for {}, which an engine cannot check", needs[0],
                    needs[0].why);
  }
  return accepted();
}

/// TensorRT's conditional reads the sizes of the branch that it did not take, which it has never
/// set. So where sizes vary, both branches are computed and one's results are selected.
bool computes_both_branches(const Node& node) {
  return holds_within(node,
                      [](const Node& inner) { return std::ranges::any_of(inner.outputs, varies); });
}

Support check(const ops::If& op, const Node& node) {
  const auto may_not_end = [](const Node& inner) { return inner.op.as<ops::While>() != nullptr; };
  if (computes_both_branches(node) && holds_within(node, may_not_end)) {
    return declined("its sizes vary, so both branches would run, and a loop in one might not end");
  }
  return check_conditional(op, node);
}

Support check(const ops::Loop& /*op*/, const Node& node) { return check_bodies(node); }

Support check(const ops::While& op, const Node& node) {
  if (Support support = check_count(node, /*is_nested=*/false); !support) return support;
  return check_conditional(op, node);
}

NetTensors inputs_of(const Node& node, Net& net) {
  NetTensors inputs;
  for (const Value* input : node.inputs) inputs.push_back(net.tensor(input));
  return inputs;
}

NetTensors convert(const ops::If& /*op*/, const Node& node, Net& net) {
  const NetTensors inputs = inputs_of(node, net);
  const bool selects = computes_both_branches(node);
  const layers::LayerId condition = net.next_layer();
  NetTensors captures(inputs.begin() + 1, inputs.end());
  if (!selects) {
    net.add(layers::Condition(), {inputs[0]}, Types());
    for (NetTensor& x : captures) x = net.add(layers::ConditionalInput{condition}, {x}, x.type);
  }
  const NetTensors if_true = converters().convert(*node.bodies[0], captures, net);
  const NetTensors if_false = converters().convert(*node.bodies[1], captures, net);

  net.enter(node);
  NetTensors results;
  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    results.push_back(selects ? select(net, inputs[0], if_true[index], if_false[index])
                              : net.add(layers::ConditionalOutput{condition},
                                        {if_true[index], if_false[index]}, net.result(index)));
  }
  return results;
}

/// With no `count`, the first state says whether to go on.
NetTensors convert_loop(const Node& node, std::int64_t states,
                        const std::optional<NetTensor>& count, Net& net) {
  // The iteration's number is one more recurrence, before those of the states.
  NetTensors arguments = inputs_of(node, net);
  arguments.insert(arguments.begin(), scalar(net, 0, DType::Int64));
  const layers::LayerId loop = net.next_layer();
  for (std::int64_t index = 0; index <= states; ++index) {
    const layers::Recurrence layer = {index == 0 ? layers::kNoLayer : loop};
    arguments[index] = net.add(layer, {arguments[index]}, arguments[index].type);
  }
  const auto limit = count ? layers::TripLimitKind::Count : layers::TripLimitKind::While;
  net.add(layers::TripLimit{loop, limit}, {count ? *count : arguments[1]}, Types());
  const NetTensors given = converters().convert(*node.bodies[0], arguments, net);

  net.enter(node);
  const NetTensor next = elementwise(net, Operation::Sum, arguments[0], 1);
  net.add(layers::LastValue{loop}, {next}, next.type);
  NetTensors results;
  for (std::int64_t index = 0; index < std::ssize(given); ++index) {
    const Type type = net.result(index);
    results.push_back(
        index < states ? net.add(layers::LastValue{loop + 1 + index}, {given[index]}, type)
                       : net.add(layers::StackedRows{loop}, {given[index], count.value()}, type));
  }
  return results;
}

NetTensors convert(const ops::Loop& op, const Node& node, Net& net) {
  return convert_loop(node, op.states, reshape(net, net.sizes({&op.count, 1}), {}), net);
}

// It has no rows here: their number would be a size that depends on the data.
NetTensors convert(const ops::While& op, const Node& node, Net& net) {
  return convert_loop(node, op.states, std::nullopt, net);
}

}  // namespace

void add_control(Converters& table) {
  table.add<ops::If>(check, convert);
  table.add<ops::Loop>(check, convert);
  table.add<ops::While>(check, convert);
}

}  // namespace offramp::tensorrt
