#include "backends/onednn/planner.h"

#include "backends/onednn/constants.h"
#include "backends/onednn/copy.h"
#include "backends/onednn/operators.h"
#include "support/interrupt.h"

namespace offramp::onednn {

Planner::Planner(const Graph& region, const Bindings& sizes, Constants& constants)
    : sizes_(sizes), constants_(constants) {
  for (const Node& node : region.nodes()) {
    for (const Value* input : node.inputs) readers_[input].push_back(&node);
  }
  for (const Output& output : region.outputs()) readers_.erase(output.value);
}

Plan Planner::plan_for(const Graph& region, const Bindings& sizes, Constants& constants) {
  Planner planner(region, sizes, constants);
  for (std::size_t index = 0; index < region.inputs().size(); ++index) {
    planner.add_input(index, region.inputs()[index]);
  }
  for (const Node& node : region.nodes()) {
    check_interrupt();
    try {
      planner.add_node(node);
    } catch (const dnnl::error& error) {
      fail("{}: oneDNN failed: {}", node.source, error.what());
    } catch (const Error& error) {
      fail("{}: {}", node.source, error.what());
    }
  }
  for (std::size_t index = 0; index < region.outputs().size(); ++index) {
    planner.add_output(index, region.outputs()[index].value);
  }
  planner.plan_.finish();
  return std::move(planner.plan_);
}

void Planner::add_input(std::size_t index, const Value* value) {
  const Axes order = order_of(value->layout, value->rank());
  const View given = plan_.input(index, shape(value), order);
  if (value->dtype() == DType::Float32) return define(value, given);
  unconverted_[value] = given;
}

void Planner::add_node(const Node& node) {
  if (views_.contains(node.output())) return;
  const Dims result = shape(node.output());
  if (element_count(result) == 0) return define(node.output(), plan_.allocate(result));
  if (const auto source = node.op.facts().is_view ? unconverted(node.input(0)) : std::nullopt) {
    if (const std::optional<View> seen = viewed(node, *source, *this)) {
      unconverted_[node.output()] = *seen;
      return;
    }
  }
  plan_.attribute({&node});
  operator_table().add(node, *this);
}

void Planner::add_output(std::size_t index, const Value* value) {
  plan_.attribute(std::vector(value->producer != nullptr ? 1 : 0, value->producer));
  const Axes order = order_of(value->layout, value->rank());
  const View result = view(value);
  const View target = plan_.output(index, result.shape, order);
  if (value->dtype() != DType::Float32) {
    convert(plan_, arranged(plan_, result, order), DType::Float32, target, value->dtype());
  } else if (!result.is_dense(order) || !plan_.redirect(result, index)) {
    copy(plan_, result, target);
  }
}

View Planner::view(const Value* value) {
  if (const auto found = views_.find(value); found != views_.end()) return found->second;
  if (unconverted_.contains(value)) {
    widen(value);
  } else {
    define(value, plan_.constant(constants_.floats(value)));
  }
  return views_.at(value);
}

void Planner::widen(const Value* value) {
  if (const Node* node = value->producer) return operator_table().add(*node, *this);
  const View given = unconverted_.at(value);
  const View floats = plan_.allocate(given.shape, order_of(value->layout, value->rank()));
  convert(plan_, given, value->dtype(), floats, DType::Float32);
  define(value, floats);
}

std::optional<View> Planner::unconverted(const Value* value) const {
  const auto found = unconverted_.find(value);
  if (found == unconverted_.end() || views_.contains(value)) return std::nullopt;
  return found->second;
}

std::span<const Node* const> Planner::readers(const Value* value) const {
  const auto found = readers_.find(value);
  if (found == readers_.end()) return {};
  return found->second;
}

const Node* Planner::only_reader(const Value* value) const {
  const std::span<const Node* const> all = readers(value);
  return all.size() == 1 ? all.front() : nullptr;
}

void Planner::define_rounded(const Value* value, const View& view) {
  const Operation round = rounding_to(value->dtype());
  if (round == nullptr) return define(value, view);
  define(value, Formula{round, {{.leaf = view}}, {}, value->producer});
}

Formula Planner::formula(const Value* value) {
  auto pending = formulas_.extract(value);
  return pending ? std::move(pending.mapped()) : Formula{.leaf = view(value)};
}

void Planner::define(const Value* value, Formula formula) {
  const Node* reader = only_reader(value);
  if (reader != nullptr && reader->op.facts().is_elementwise &&
      reader->output()->shape() == value->shape() && formula.terms() <= Formula::kMaxTerms) {
    formulas_[value] = std::move(formula);
    return;
  }
  plan_.attribute(formula.nodes());
  define(value, compute(plan_, formula, shape(value)));
}

}  // namespace offramp::onednn
