#include "passes/hazards.h"

#include <algorithm>

#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/experts.h"
#include "ops/movement.h"
#include "passes/patterns.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

using Hazards = std::vector<Hazard>;

/// A tensor with the same numbers in it.
const Value* origin_of(const Value* x) {
  while (x->producer != nullptr && shows_all(x->producer->op)) x = x->producer->input(0);
  return x;
}

Hazard index_hazard(const Value* indices, const Shape& extents, bool wraps) {
  return {.value = extents.size() == 1 ? origin_of(indices) : indices,
          .complaint = index_complaint(extents, wraps),
          .uses = product(indices->shape()),
          .extents = extents,
          .wraps = wraps};
}

Hazards along(const Value* indices, const Size& extent, bool wraps, IntegerRanges& ranges) {
  if (ranges.is_at_least(indices, wraps ? -extent : 0) && ranges.is_at_most(indices, extent - 1)) {
    return {};
  }
  return {index_hazard(indices, {extent}, wraps)};
}

bool are_valid_coordinates(const Tensor& indices, const Shape& extents, bool wraps) {
  std::size_t position = 0;
  return std::ranges::all_of(elements<std::int64_t>(indices), [&](std::int64_t index) {
    const Size& extent = extents[position++ % extents.size()];
    return extent.is_constant() && index < extent.constant() &&
           index >= (wraps ? -extent.constant() : 0);
  });
}

Hazards coordinates(const Node& node, const Indexing& how, IntegerRanges& ranges) {
  const Value* indices = node.input(how.operand);
  const bool wraps = how.wraps;
  const auto first = node.input(0)->shape().begin() + how.axis;
  const Shape extents(first, first + indices->shape().back().constant());
  if (extents.size() == 1) return along(indices, extents[0], wraps, ranges);

  const auto* joined = produced_by<ops::Concat>(indices);
  const auto is_column = [](const Value* part) { return part->shape().back() == 1; };
  if (joined != nullptr && joined->axis == indices->rank() - 1 &&
      std::ranges::all_of(indices->producer->inputs, is_column)) {
    Hazards all;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      std::ranges::move(along(indices->producer->input(axis), extents[axis], wraps, ranges),
                        std::back_inserter(all));
    }
    return all;
  }
  if (indices->constant && are_valid_coordinates(indices->constant->tensor, extents, wraps)) {
    return {};
  }
  return {index_hazard(indices, extents, wraps)};
}

Hazards division(const Node& node, ops::BinaryKind kind, IntegerRanges& ranges) {
  using enum ops::BinaryKind;
  const Value* divisor = node.input(1);
  const bool divides = kind == Div || kind == FloorDiv || kind == Rem || kind == Mod;
  if (!divides || !is_integer(divisor->dtype())) return {};
  const bool is_safe = divisor->constant
                           ? std::ranges::count(elements<double>(divisor->constant->tensor), 0) == 0
                           : ranges.is_at_least(divisor, 1) || ranges.is_at_most(divisor, -1);
  if (is_safe) return {};
  return {{Hazard::Kind::Divisor, origin_of(divisor), "an integer is divided by zero",
           product(node.output()->shape())}};
}

Hazards all_hazards_of(const Node& node, IntegerRanges& ranges) {
  if (const std::optional<Indexing> how = node.op.facts().indexing) {
    if (how->has_coordinates) return coordinates(node, *how, ranges);
    return along(node.input(how->operand), node.input(0)->shape()[how->axis], how->wraps, ranges);
  }
  if (node.op.as<ops::RoutedLinear>()) {
    return along(node.input(2), node.input(1)->shape()[0], /*wraps=*/false, ranges);
  }
  if (const auto* op = node.op.as<ops::Binary>()) return division(node, op->kind, ranges);
  if (const auto* op = node.op.as<ops::Expect>()) {
    return {{Hazard::Kind::Truth, node.input(1), op->complaint, product(node.input(1)->shape())}};
  }
  return {};
}

}  // namespace

std::string index_complaint(const Shape& extents, bool wraps) {
  return fmt::format("an index is out of range for {} of {}{}",
                     extents.size() == 1 ? "an extent" : "extents", fmt::join(extents, ", "),
                     wraps ? "" : ", where none may be negative");
}

std::vector<Hazard> hazards_of(const Node& node, IntegerRanges& ranges) {
  Hazards hazards = all_hazards_of(node, ranges);
  std::erase_if(hazards, [](const Hazard& hazard) { return hazard.uses == 0; });
  return hazards;
}

}  // namespace offramp::passes
