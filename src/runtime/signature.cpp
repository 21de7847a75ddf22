#include "runtime/signature.h"

#include <algorithm>
#include <unordered_map>

#include "passes/checks.h"
#include "support/error.h"

namespace offramp {
namespace {

constexpr const char* kFixedExtentHint =
    "\n  hint: an extent varies only if the export leaves it dynamic, and --shape does not fix it";

constexpr const char* kSizeOfOneHint =
    "\n  hint: include 1 in the option shapes (--shape), if the model takes the same steps there. "
    "PyTorch exports as if a size were at least 2, so an export alone cannot prove that. Given "
    "the module, Offramp exports it again at 1, and admits 1 only if nothing differs.";

/// `given` in the order of `names`. `role` is "input" or "output".
std::vector<Tensor> in_order(const NamedTensors& given, const std::vector<std::string_view>& names,
                             std::string_view role) {
  const auto listed = [&] {
    std::vector<std::string> quoted;
    std::ranges::transform(names, std::back_inserter(quoted), in_quotes);
    return names.empty() ? "none" : fmt::to_string(fmt::join(quoted, ", "));
  };
  struct Wanted {
    std::size_t count = 0;  // Two outputs may share a name.
    const Tensor* tensor = nullptr;
  };
  std::unordered_map<std::string_view, Wanted> wanted(names.size());
  for (const std::string_view name : names) ++wanted[name].count;
  for (const auto& [name, tensor] : given) {
    const auto found = wanted.find(name);
    if (found == wanted.end()) {
      fail("the model has no {0} {1}; its {0}s are {2}", role, in_quotes(name), listed());
    }
    if (found->second.count-- == 0) fail("{} {} is given twice", role, in_quotes(name));
    if (tensor.data() == nullptr && tensor.element_count() > 0) {
      fail("{} {} has no memory", role, in_quotes(name));
    }
    if (found->second.tensor == nullptr) found->second.tensor = &tensor;
  }
  std::vector<Tensor> ordered;
  ordered.reserve(names.size());
  for (const std::string_view name : names) {
    const Tensor* tensor = wanted[name].tensor;
    if (tensor == nullptr) {
      fail("{0} {1} is missing; the model's {0}s are {2}", role, in_quotes(name), listed());
    }
    ordered.push_back(*tensor);
  }
  return ordered;
}

/// The position of an output that shares memory with an input or with another output.
std::optional<std::size_t> find_overlap(const std::vector<Tensor>& inputs,
                                        const std::vector<Tensor>& outputs) {
  struct Span {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    std::optional<std::size_t> output = std::nullopt;
  };
  std::vector<Span> spans;
  const auto add = [&](const Tensor& tensor, std::optional<std::size_t> output) {
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.data());
    if (tensor.byte_count() > 0) spans.push_back({begin, begin + tensor.byte_count(), output});
  };
  for (const Tensor& input : inputs) add(input, std::nullopt);
  for (std::size_t index = 0; index < outputs.size(); ++index) add(outputs[index], index);
  std::ranges::stable_sort(spans, {}, &Span::begin);
  Span furthest;
  for (const Span& span : spans) {
    if (span.begin < furthest.end && (furthest.output || span.output)) {
      return furthest.output ? furthest.output : span.output;
    }
    if (span.end > furthest.end) furthest = span;
  }
  return std::nullopt;
}

/// PyTorch would show a write to one input in another that overlaps it.
void expect_written_apart(const Graph& graph, const std::vector<Tensor>& inputs) {
  constexpr std::string_view kPrefix = "mutated.";
  std::set<std::string_view> mutated;
  for (const auto& output : graph.outputs()) {
    const std::string_view name = output.name;
    if (name.starts_with(kPrefix)) mutated.insert(name.substr(kPrefix.size()));
  }
  if (mutated.empty()) return;
  std::vector<std::string_view> names;
  std::vector<Tensor> written;
  std::vector<Tensor> others;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const std::string& name = graph.inputs()[index]->name;
    (mutated.contains(name) ? written : others).push_back(inputs[index]);
    if (mutated.contains(name)) names.push_back(name);
  }
  if (const std::optional<std::size_t> index = find_overlap(others, written)) {
    fail("the model writes input {}, which shares memory with another\n  hint: pass a copy",
         in_quotes(names[*index]));
  }
}

[[noreturn]] void fail_outside_range(const Value& input, const Dims& shape, std::size_t axis,
                                     const Symbols& symbols) {
  const Range& range = symbols.ranges().at(to_text(input.shape()[axis]));
  const std::string problem =
      fmt::format("input {} has shape {}, but", in_quotes(input.name), shape);
  if (shape[axis] == 1 && range.min == 2) {
    fail("{} the model needs at least 2 on axis {}{}", problem, axis, kSizeOfOneHint);
  }
  if (!range.opt || range.max == kMaxExtent) {
    if (range.max == kMaxExtent)
      fail("{} the model needs at least {} on axis {}", problem, range.min, axis);
    fail("{} the model takes {}..{} on axis {}", problem, range.min, range.max, axis);
  }
  Dims low = shape;
  Dims typical = shape;
  Dims high = shape;
  for (std::size_t other = 0; other < shape.size(); ++other) {
    const auto name = input.shape()[other].as_symbol();
    if (!name) continue;
    const Range& given = symbols.ranges().at(*name);
    low[other] = std::min(given.min, shape[other]);
    typical[other] = given.opt.value_or(shape[other]);
    high[other] = given.opt ? std::max(given.max, shape[other]) : shape[other];
  }
  fail(
      "{} it was compiled for {}..{} on axis {}\n"
      "  hint: compile with --shape {}={}:{}:{}, if the model's export allows that",
      problem, range.min, range.max, axis, input.name, fmt::join(low, "x"), fmt::join(typical, "x"),
      fmt::join(high, "x"));
}

bool contains(const ShapeRange& range, const Dims& shape) {
  return std::ranges::equal(range.min, shape, std::less_equal()) &&
         std::ranges::equal(shape, range.max, std::less_equal());
}

std::string describe(const ShapeRanges& profile) {
  std::vector<std::string> parts;
  for (const auto& [name, range] : profile) {
    parts.push_back(range.min == range.max
                        ? fmt::format("{} of {}", in_quotes(name), range.min)
                        : fmt::format("{} from {} to {}", in_quotes(name), range.min, range.max));
  }
  return fmt::to_string(fmt::join(parts, " and "));
}

}  // namespace

Port port_of(const std::string& name, const Type& type) {
  Port port = {name, type.dtype, {}, {}};
  for (const Size& extent : type.shape) {
    port.shape.push_back(extent.is_constant() ? extent.constant() : -1);
    port.sizes.push_back(to_text(extent));
  }
  return port;
}

Signature::Signature(const Graph& graph, std::vector<ShapeRanges> profiles)
    : graph_(graph), profiles_(std::move(profiles)) {
  for (std::size_t index = 0; index < graph.inputs().size(); ++index) {
    if (std::ranges::count(graph.states(), index, &State::input) == 0) inputs_.push_back(index);
  }
  const std::size_t outputs = passes::find_verdict(graph).value_or(graph.outputs().size());
  for (std::size_t index = 0; index < outputs; ++index) {
    if (std::ranges::count(graph.states(), index, &State::output) == 0) outputs_.push_back(index);
  }
}

std::vector<Port> Signature::inputs() const {
  std::vector<Port> ports;
  for (const std::size_t index : inputs_) {
    ports.push_back(port_of(graph_.inputs()[index]->name, graph_.inputs()[index]->type));
  }
  return ports;
}

std::vector<Port> Signature::outputs() const {
  std::vector<Port> ports;
  for (const std::size_t index : outputs_) {
    ports.push_back(port_of(graph_.outputs()[index].name, graph_.outputs()[index].value->type));
  }
  return ports;
}

void Signature::bind_symbols(const Value& input, const Tensor& given, Bindings& sizes) const {
  if (given.dtype() != input.dtype()) {
    fail("input {} holds {}, but the model takes {}", in_quotes(input.name), given.dtype(),
         input.dtype());
  }
  if (given.shape().size() != input.shape().size()) {
    fail("input {} has shape {}, but the model takes {}", in_quotes(input.name), given.shape(),
         input.shape());
  }
  for (std::size_t axis = 0; axis < given.shape().size(); ++axis) {
    const auto name = input.shape()[axis].as_symbol();
    const std::int64_t extent = given.shape()[axis];
    if (!name || !sizes.emplace(*name, extent).second) continue;
    const Range& range = graph_.symbols().ranges().at(*name);
    if (extent < range.min || extent > range.max) {
      fail_outside_range(input, given.shape(), axis, graph_.symbols());
    }
  }
}

void Signature::expect_in_a_profile(const std::vector<Tensor>& ordered) const {
  const auto name_of = [&](std::size_t index) -> auto& {
    return graph_.inputs()[inputs_[index]]->name;
  };
  const auto fits = [&](const ShapeRanges& profile) {
    for (std::size_t index = 0; index < ordered.size(); ++index) {
      const auto range = profile.find(name_of(index));
      if (range != profile.end() && !contains(range->second, ordered[index].shape())) return false;
    }
    return true;
  };
  if (profiles_.empty() || std::ranges::any_of(profiles_, fits)) return;

  std::vector<std::string> given;
  for (std::size_t index = 0; index < ordered.size(); ++index) {
    if (!profiles_[0].contains(name_of(index))) continue;
    given.push_back(
        fmt::format("input {} has shape {}", in_quotes(name_of(index)), ordered[index].shape()));
  }
  std::vector<std::string> ranges;
  std::ranges::transform(profiles_, std::back_inserter(ranges), describe);
  fail("{}, but it was compiled for {}\n  hint: compile with another profile, or grow_profiles",
       fmt::join(given, " and "), fmt::join(ranges, ", or for "));
}

Signature::Arguments Signature::check_inputs(const NamedTensors& given,
                                             const Bindings& known) const {
  std::vector<std::string_view> names;
  for (const std::size_t index : inputs_) names.push_back(graph_.inputs()[index]->name);
  const std::vector<Tensor> ordered = in_order(given, names, "input");
  expect_in_a_profile(ordered);

  Arguments arguments = {std::vector<Tensor>(graph_.inputs().size()), known};
  for (std::size_t index = 0; index < ordered.size(); ++index) {
    arguments.inputs[inputs_[index]] = ordered[index];
    bind_symbols(*graph_.inputs()[inputs_[index]], ordered[index], arguments.sizes);
  }
  for (const std::size_t index : inputs_) {
    const Value& input = *graph_.inputs()[index];
    const Dims& shape = arguments.inputs[index].shape();
    const Dims expected = evaluate(input.shape(), arguments.sizes);
    if (shape == expected) continue;
    const bool by_others =
        std::ranges::equal(shape, input.shape(), [](std::int64_t extent, const Size& wanted) {
          return !wanted.is_constant() || wanted == extent;
        });
    fail("input {} has shape {}, but the model takes {}{}", in_quotes(input.name), shape,
         input.shape(),
         by_others ? fmt::format(", which the other extents make {}", expected) : kFixedExtentHint);
  }
  graph_.symbols().check(arguments.sizes);
  expect_written_apart(graph_, arguments.inputs);
  return arguments;
}

std::vector<std::optional<Tensor>> Signature::check_outputs(const NamedTensors& given,
                                                            const Arguments& arguments) const {
  std::vector<std::string_view> names;
  for (const std::size_t index : outputs_) names.push_back(graph_.outputs()[index].name);
  const std::vector<Tensor> ordered = in_order(given, names, "output");

  std::vector<std::optional<Tensor>> targets(graph_.outputs().size());
  for (std::size_t index = 0; index < ordered.size(); ++index) {
    const Tensor& tensor = ordered[index];
    const std::string name = in_quotes(names[index]);
    const Type& type = graph_.outputs()[outputs_[index]].value->type;
    std::set<std::string> needed;
    for (const Size& extent : type.shape) extent.collect_symbols(needed);
    for (const std::string& symbol : needed) {
      require(arguments.sizes.contains(symbol),
              "output {} cannot be bound, since its shape depends on the data", name);
    }
    const Type expected = {type.dtype, to_shape(evaluate(type.shape, arguments.sizes))};
    require(type_of(tensor) == expected, "the buffer for output {} is {}, but must be {}", name,
            type_of(tensor), expected);
    targets[outputs_[index]] = tensor;
  }
  if (const std::optional<std::size_t> index = find_overlap(arguments.inputs, ordered)) {
    fail("the buffer for output {} overlaps another buffer", in_quotes(names[*index]));
  }
  return targets;
}

}  // namespace offramp
