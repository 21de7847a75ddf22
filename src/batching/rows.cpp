#include "batching/rows.h"

#include <algorithm>

#include "ops/random.h"
#include "passes/rows/independence.h"
#include "passes/unit_extents.h"
#include "support/printable.h"
#include "tensor/dtype.h"

namespace offramp::batching {
namespace {

/// An export may give the batch size another name in each input.
Shape batch_extents(const Graph& graph) {
  Shape extents;
  for (const Value* input : graph.inputs()) {
    if (input->rank() > 0) extents.push_back(input->shape()[0]);
  }
  const auto is_symbol = [](const Size& extent) { return extent.as_symbol().has_value(); };
  if (!std::ranges::all_of(extents, is_symbol)) extents.resize(1);
  return extents;
}

void narrow(Range& range, std::int64_t min, std::int64_t max) {
  range = {std::max(range.min, min), std::min(range.max, max)};
}

Range range_of(const Graph& graph) {
  Range range;
  for (const Size& extent : batch_extents(graph)) {
    if (extent.is_constant()) narrow(range, extent.constant(), extent.constant());
    if (const std::optional<std::string> name = extent.as_symbol()) {
      const Range& given = graph.symbols().ranges().at(*name);
      narrow(range, given.min, given.max);
    }
  }
  return range;
}

std::optional<std::string> why_no_rows(const Graph& graph) {
  std::vector<std::pair<std::string, const Value*>> ports;
  for (const Value* input : graph.inputs())
    ports.emplace_back("input " + in_quotes(input->name), input);
  for (const auto& [name, value] : graph.outputs())
    ports.emplace_back("output " + in_quotes(name), value);
  const Shape extents = batch_extents(graph);
  for (const auto& [port, value] : ports) {
    if (value->rank() == 0 || std::ranges::count(extents, value->shape()[0]) == 0) {
      return fmt::format("{} has shape {}, whose first axis is not the batch", port,
                         value->shape());
    }
    if (bit_width(value->dtype()) < 8) {
      return fmt::format("{} holds {}, whose rows may share a byte", port, value->dtype());
    }
  }
  return std::nullopt;
}

std::optional<std::string> find_obstacle(const Graph& graph, std::int64_t most_rows) {
  if (keeps_state(graph)) return "the model has state";
  if (!graph.states().empty()) return "the model draws random numbers";
  if (graph.inputs().empty()) return "the model has no inputs";
  if (std::optional<std::string> reason = why_no_rows(graph)) return reason;
  if (most_rows < 2) return "the program takes one row at a time";
  if (!passes::find_squeezable_axes(graph).empty()) {
    return fmt::format("{} treats an extent of 1 differently", passes::kKeptBySqueeze);
  }
  const std::map<std::string, std::string> reasons = passes::find_dependent_rows(graph);
  if (reasons.empty()) return std::nullopt;
  const auto& [output, reason] = *reasons.begin();
  return fmt::format("the rows of output {} are not proved independent: {}", in_quotes(output),
                     printable_name(reason));
}

bool fits_but_for_rows(const Dims& shape, const ShapeRange& range) {
  if (shape.size() != range.min.size()) return false;
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    if (shape[axis] < range.min[axis] || shape[axis] > range.max[axis]) return false;
  }
  return true;
}

}  // namespace

bool keeps_state(const Graph& graph) {
  return std::ranges::any_of(graph.states(), [&](const State& state) {
    return graph.inputs()[state.input]->name != ops::kRandomState;
  });
}

Rows::Rows(const Graph& graph, std::vector<ShapeRanges> profiles)
    : range_(range_of(graph)),
      profiles_(std::move(profiles)),
      why_no_merging_(find_obstacle(graph, most())) {}

std::vector<Range> Rows::ranges(const NamedTensors& like) const {
  std::vector<Range> fitting;
  for (const ShapeRanges& profile : profiles_) {
    const auto fits = [&](const auto& input) {
      const auto found = profile.find(input.first);
      return found == profile.end() || fits_but_for_rows(input.second.shape(), found->second);
    };
    if (!std::ranges::all_of(like, fits)) continue;
    Range range = range_;
    for (const auto& [name, shapes] : profile) {
      if (!shapes.min.empty()) narrow(range, shapes.min[0], shapes.max[0]);
    }
    if (range.min <= range.max) fitting.push_back(range);
  }
  return fitting.empty() ? std::vector{range_} : fitting;
}

std::int64_t Rows::most(const NamedTensors& like) const {
  return std::ranges::max(ranges(like), {}, &Range::max).max;
}

std::int64_t Rows::padded(std::int64_t rows, const NamedTensors& like) const {
  std::int64_t fewest = kMaxExtent;
  for (const Range& range : ranges(like)) {
    if (rows <= range.max) fewest = std::min(fewest, std::max(rows, range.min));
  }
  return fewest;
}

}  // namespace offramp::batching
