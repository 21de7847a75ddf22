#include "backends/onednn/planner.h"

#include "backends/onednn/constants.h"
#include "backends/onednn/copy.h"
#include "backends/onednn/operators.h"
#include "ops/quantization.h"
#include "ops/quantized_layers.h"
#include "support/interrupt.h"

namespace offramp::onednn {

Planner::Planner(const Graph& region, const Bindings& sizes, Constants& constants, Edges edges)
    : sizes_(sizes), constants_(constants), edges_(edges) {
  for (const Node& node : region.nodes()) {
    for (const Value* input : node.inputs) readers_[input].push_back(&node);
  }
  for (const Output& output : region.outputs()) readers_.erase(output.value);
}

Plan Planner::plan_for(const Graph& region, const Bindings& sizes, Constants& constants,
                       Edges edges) {
  Planner planner(region, sizes, constants, edges);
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

DType Planner::type_at_edge(const Value* value) const {
  return edges_ == Edges::AsFloats && fits_floats(value->dtype()) ? DType::Float32 : value->dtype();
}

void Planner::add_input(std::size_t index, const Value* value) {
  const Axes order = order_of(value->layout, value->rank());
  define(value, plan_.input(index, shape(value), order, type_at_edge(value)));
}

void Planner::add_node(const Node& node) {
  if (has(node.output())) return;
  const Dims result = shape(node.output());
  if (element_count(result) == 0 && node.bodies.empty())
    return define(node.output(), plan_.allocate(result));
  if (ops::find_dequantized(node.output())) return;
  if (const auto source = node.op.facts().is_view ? unconverted(node.input(0)) : std::nullopt) {
    if (const std::optional<View> seen = viewed(node, *source, *this))
      return define(node.output(), *seen);
  }
  plan_.attribute({&node});
  operator_table().add(node, *this);
}

void Planner::add_output(std::size_t index, const Value* value) {
  plan_.attribute(std::vector(value->producer != nullptr ? 1 : 0, value->producer));
  const Axes order = order_of(value->layout, value->rank());
  const View target = plan_.output(index, shape(value), order, type_at_edge(value));
  const auto own = unconverted_.find(value);
  const bool lies_so =
      own != unconverted_.end() && own->second.dtype == target.dtype && own->second.is_dense(order);
  const View result = lies_so ? own->second : view(value);
  if (result.dtype == target.dtype && result.is_dense(order) && plan_.redirect(result, index))
    return;
  if (target.dtype == DType::Float32) return copy(plan_, result, target);
  convert(plan_, arranged(plan_, result, order), target);
}

View Planner::view(const Value* value) {
  if (!views_.contains(value)) provide(value);
  return views_.at(value);
}

void Planner::provide(const Value* value) {
  const std::optional<View> own = unconverted(value);
  if (own && own->is_dense()) return define(value, converted(plan_, *own, DType::Float32));
  if (value->constant) return define(value, plan_.constant(constants_.floats(value)));
  operator_table().add(*value->producer, *this);
}

std::optional<View> Planner::unconverted(const Value* value) const {
  const auto found = unconverted_.find(value);
  if (found == unconverted_.end() || views_.contains(value)) return std::nullopt;
  return found->second;
}

View Planner::stored(const Value* value) {
  if (value->constant) return plan_.constant(value->constant->tensor);
  const auto own = unconverted_.find(value);
  return own != unconverted_.end() && own->second.is_dense() ? own->second : view(value);
}

View Planner::codes(const Value* value, const Axes& order) {
  return converted(plan_, arranged(plan_, stored(value), order), value->dtype());
}

bool Planner::has(const Value* value) const {
  return value->constant || views_.contains(value) || unconverted_.contains(value);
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
  if (round == nullptr || view.dtype != DType::Float32) return define(value, view);
  define(value, Formula{round, {{.leaf = view}}, {}, value->producer});
}

Formula Planner::formula(const Value* value) {
  if (auto pending = formulas_.extract(value)) return std::move(pending.mapped());
  if (!has(value) && produced_by<ops::Dequantize>(value) && !Constants::source_of(value)) {
    return dequantized(*value->producer, *this);
  }
  const std::optional<View> own = unconverted(value);
  return {.leaf = own && own->is_dense() && is_integer(own->dtype) ? *own : view(value)};
}

void Planner::define(const Value* value, Formula formula) {
  const Node* reader = only_reader(value);
  if (reader != nullptr &&
      (reader->op.facts().is_elementwise ||
       (reader->op.as<ops::Quantize>() && reader->input(0) == value)) &&
      reader->output()->shape() == value->shape() && formula.terms() <= Formula::kMaxTerms) {
    formulas_[value] = std::move(formula);
    return;
  }
  plan_.attribute(formula.nodes());
  define(value, compute(plan_, formula, shape(value)));
}

}  // namespace offramp::onednn
