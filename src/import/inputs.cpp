#include "import/inputs.h"

#include <algorithm>

#include "support/error.h"

namespace offramp {
namespace {

using NamedRanges = std::map<std::string, Range>;

/// Gives every extent that varies a name.
void complete(DeclaredInput& input, const ShapeRanges& ranges) {
  if (!input.shape) {
    const auto given = ranges.find(input.name);
    require(given != ranges.end(),
            "the model does not give the rank of input {}\n  hint: give its shape with --shape",
            in_quotes(input.name));
    input.shape.emplace(given->second.opt.size(), "");
  }
  for (std::size_t axis = 0; axis < input.shape->size(); ++axis) {
    auto* name = std::get_if<std::string>(&(*input.shape)[axis]);
    if (name != nullptr && name->empty()) *name = fmt::format("{}:{}", input.name, axis);
  }
}

void add_ranges(const DeclaredInput& input, const ShapeRange& given, const DeclaredLimits& limits,
                NamedRanges& ranges) {
  const std::string hint = limits.hint.empty() ? "" : "\n  hint: " + limits.hint;
  const auto& shape = input.shape.value();
  if (given.opt.size() != shape.size()) {
    fail<OptionError>("the shape given for input {} has rank {}, but the input has rank {}",
                      in_quotes(input.name), given.opt.size(), shape.size());
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t opt = given.opt[axis];
    const bool is_open = given.max.empty();
    Range range = {is_open ? opt : given.min[axis], is_open ? opt : given.max[axis], opt};
    if (const auto* fixed = std::get_if<std::int64_t>(&shape[axis])) {
      if (range.min == *fixed && range.max == *fixed) continue;
      fail<OptionError>("the model fixes axis {} of input {} at {}, so it cannot be {}..{}{}", axis,
                        in_quotes(input.name), *fixed, range.min, range.max, hint);
    }
    const auto& name = std::get<std::string>(shape[axis]);
    const Range limit = limits.ranges.contains(name) ? limits.ranges.at(name) : Range();
    if (range.min < limit.min || range.max > limit.max) {
      fail<OptionError>("the model takes {}..{} on axis {} of input {}, so it cannot be {}..{}",
                        limit.min, limit.max, axis, in_quotes(input.name), range.min, range.max);
    }
    if (is_open) range = {limit.min, limit.max, opt};
    const Range& earlier = ranges.emplace(name, range).first->second;
    if (earlier.min != range.min || earlier.max != range.max) {
      fail<OptionError>("axis {} of input {} is given {}..{}, but its size {} is given {}..{} too",
                        axis, in_quotes(input.name), range.min, range.max, in_quotes(name),
                        earlier.min, earlier.max);
    }
  }
}

}  // namespace

void declare_inputs(Graph& graph, std::vector<DeclaredInput> inputs, const ShapeRanges& ranges,
                    const DeclaredLimits& limits) {
  std::vector<std::string> names;
  for (DeclaredInput& input : inputs) {
    complete(input, ranges);
    names.push_back(in_quotes(input.name));
  }
  NamedRanges named_ranges;
  for (const auto& [name, given] : ranges) {
    const auto input = std::ranges::find(inputs, name, &DeclaredInput::name);
    if (input == inputs.end()) {
      fail<OptionError>("a shape is given for {}, but the model's inputs are {}", in_quotes(name),
                        fmt::join(names, ", "));
    }
    add_ranges(*input, given, limits, named_ranges);
  }
  named_ranges.insert(limits.ranges.begin(), limits.ranges.end());

  std::map<std::string, Size> sizes;
  const auto size_of = [&](const DeclaredInput::Extent& extent) -> Size {
    if (const auto* fixed = std::get_if<std::int64_t>(&extent)) return *fixed;
    const auto& name = std::get<std::string>(extent);
    const Range& range = named_ranges[name];
    if (range.min == range.max) return range.min;
    if (!sizes.contains(name)) sizes[name] = graph.symbols().fresh(name, range);
    return sizes[name];
  };
  for (const DeclaredInput& input : inputs) {
    Type type = {input.dtype, {}};
    std::ranges::transform(input.shape.value(), std::back_inserter(type.shape), size_of);
    graph.add_input(input.name, type);
  }
}

}  // namespace offramp
