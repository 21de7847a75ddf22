#include "runtime/signature.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "passes/in_place/in_place.h"
#include "support/error.h"

namespace offramp {
namespace {

constexpr const char* kFixedExtentHint =
    "\n  hint: an extent varies only if the export leaves it dynamic, and --shape does not fix it";

constexpr const char* kSizeOfOneHint =
    "\n  hint: include 1 in the option shapes (--shape), if the model takes the same steps there. "
    "PyTorch exports as if a size were at least 2, so an export alone cannot prove that. Given "
    "the module, Offramp exports it again at 1, and admits 1 only if nothing differs.";

void expect_memory(const Tensor& tensor, std::string_view role, std::string_view name) {
  if (tensor.data() == nullptr && tensor.element_count() > 0) {
    fail("{} {} has no memory", role, in_quotes(name));
  }
}

std::vector<Tensor> arranged(const NamedTensors& given, std::span<const std::string_view> names,
                             std::string_view role) {
  const auto keys = std::views::keys(given);
  const std::vector<std::string_view> given_names(keys.begin(), keys.end());
  std::vector<Tensor> ordered;
  ordered.reserve(names.size());
  for (const std::size_t position : match_names(given_names, names, role)) {
    ordered.push_back(given[position].second);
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

std::vector<std::size_t> match_names(std::span<const std::string_view> given,
                                     std::span<const std::string_view> wanted,
                                     std::string_view role) {
  const auto listed = [&] {
    std::vector<std::string> quoted;
    std::ranges::transform(wanted, std::back_inserter(quoted), in_quotes);
    return wanted.empty() ? "none" : fmt::to_string(fmt::join(quoted, ", "));
  };
  struct Match {
    std::size_t count = 0;  // Two outputs may share a name.
    std::optional<std::size_t> position = std::nullopt;
  };
  std::unordered_map<std::string_view, Match> matches(wanted.size());
  for (const std::string_view name : wanted) ++matches[name].count;
  for (std::size_t position = 0; position < given.size(); ++position) {
    const std::string_view name = given[position];
    const auto found = matches.find(name);
    if (found == matches.end()) {
      fail("the model has no {0} {1}; its {0}s are {2}", role, in_quotes(name), listed());
    }
    if (found->second.count-- == 0) fail("{} {} is given twice", role, in_quotes(name));
    if (!found->second.position) found->second.position = position;
  }
  std::vector<std::size_t> positions;
  positions.reserve(wanted.size());
  for (const std::string_view name : wanted) {
    const std::optional<std::size_t> position = matches[name].position;
    if (!position) {
      fail("{0} {1} is missing; the model's {0}s are {2}", role, in_quotes(name), listed());
    }
    positions.push_back(*position);
  }
  return positions;
}

Signature::Signature(const Graph& graph, std::vector<ShapeRanges> profiles)
    : graph_(graph), profiles_(std::move(profiles)) {
  for (std::size_t index = 0; index < graph.inputs().size(); ++index) {
    if (std::ranges::count(graph.states(), index, &State::input) == 0) inputs_.push_back(index);
  }
  const std::size_t outputs = passes::count_own_outputs(graph);
  for (std::size_t index = 0; index < outputs; ++index) {
    if (std::ranges::count(graph.states(), index, &State::output) == 0) outputs_.push_back(index);
  }

  constexpr std::string_view kPrefix = "mutated.";
  std::set<std::string_view> mutated;
  for (const Output& output : graph.outputs()) {
    const std::string_view name = output.name;
    if (name.starts_with(kPrefix)) mutated.insert(name.substr(kPrefix.size()));
  }
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    const Value& input = input_at(index);
    const bool is_fixed = std::ranges::all_of(input.shape(), &Size::is_constant);
    fixed_shapes_.push_back(is_fixed ? std::optional(evaluate(input.shape(), {})) : std::nullopt);
    if (mutated.contains(input.name)) written_.push_back(index);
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

void Signature::expect_in_a_profile(std::span<const Tensor> given) const {
  const auto name_of = [&](std::size_t index) -> auto& { return input_at(index).name; };
  const auto fits = [&](const ShapeRanges& profile) {
    for (std::size_t index = 0; index < given.size(); ++index) {
      const auto range = profile.find(name_of(index));
      if (range != profile.end() && !contains(range->second, given[index].shape())) return false;
    }
    return true;
  };
  if (profiles_.empty() || std::ranges::any_of(profiles_, fits)) return;

  std::vector<std::string> shapes;
  for (std::size_t index = 0; index < given.size(); ++index) {
    if (!profiles_[0].contains(name_of(index))) continue;
    shapes.push_back(
        fmt::format("input {} has shape {}", in_quotes(name_of(index)), given[index].shape()));
  }
  std::vector<std::string> ranges;
  std::ranges::transform(profiles_, std::back_inserter(ranges), describe);
  fail("{}, but it was compiled for {}\n  hint: compile with another profile, or grow_profiles",
       fmt::join(shapes, " and "), fmt::join(ranges, ", or for "));
}

// PyTorch would show a write to one input in another that overlaps it.
void Signature::expect_written_apart(std::span<const Tensor> given) const {
  if (written_.empty()) return;
  std::vector<Tensor> written;
  std::vector<Tensor> others;
  for (std::size_t index = 0; index < given.size(); ++index) {
    (std::ranges::binary_search(written_, index) ? written : others).push_back(given[index]);
  }
  if (const std::optional<std::size_t> index = find_overlap(others, written)) {
    fail("the model writes input {}, which shares memory with another\n  hint: pass a copy",
         in_quotes(input_at(written_[*index]).name));
  }
}

Bindings Signature::bind_sizes(std::span<const Tensor> given, Bindings sizes) const {
  expect_in_a_profile(given);
  std::vector<std::size_t> unsettled;
  for (std::size_t index = 0; index < given.size(); ++index) {
    const Value& input = input_at(index);
    const Tensor& tensor = given[index];
    if (tensor.dtype() == input.dtype() && tensor.shape() == fixed_shapes_[index]) continue;
    bind_symbols(input, tensor, sizes);
    unsettled.push_back(index);
  }
  for (const std::size_t index : unsettled) {
    const Value& input = input_at(index);
    const Dims& shape = given[index].shape();
    const Dims expected = evaluate(input.shape(), sizes);
    if (shape == expected) continue;
    const bool by_others =
        std::ranges::equal(shape, input.shape(), [](std::int64_t extent, const Size& wanted) {
          return !wanted.is_constant() || wanted == extent;
        });
    fail("input {} has shape {}, but the model takes {}{}", in_quotes(input.name), shape,
         input.shape(),
         by_others ? fmt::format(", which the other extents make {}", expected) : kFixedExtentHint);
  }
  graph_.symbols().check(sizes);
  return sizes;
}

std::vector<Tensor> Signature::in_order(const NamedTensors& inputs) const {
  std::vector<std::string_view> names;
  names.reserve(inputs_.size());
  for (const std::size_t index : inputs_) names.push_back(graph_.inputs()[index]->name);
  return arranged(inputs, names, "input");
}

NamedTensors Signature::name_outputs(std::vector<Tensor> outputs) const {
  NamedTensors named;
  named.reserve(outputs.size());
  for (const std::size_t index : outputs_) {
    named.emplace_back(graph_.outputs()[index].name, std::move(outputs[named.size()]));
  }
  return named;
}

bool Signature::update(Arguments& arguments, std::span<const Tensor> given,
                       const Bindings& known) const {
  invariant(given.size() == inputs_.size(), "a call has a tensor for each input");
  arguments.inputs.resize(graph_.inputs().size());
  bool has_new_shapes = !std::exchange(arguments.is_checked, false);
  for (std::size_t index = 0; index < given.size(); ++index) {
    const Tensor& tensor = given[index];
    Tensor& last = arguments.inputs[inputs_[index]];
    const bool is_alike = tensor.dtype() == last.dtype() && tensor.shape() == last.shape();
    if (is_alike && tensor.data() == last.data() && tensor.device() == last.device()) continue;
    expect_memory(tensor, "input", input_at(index).name);
    last = Tensor(tensor.dtype(), tensor.shape(), tensor.data(), tensor.device());
    has_new_shapes = has_new_shapes || !is_alike;
  }
  if (has_new_shapes) arguments.sizes = bind_sizes(given, known);
  expect_written_apart(given);
  arguments.is_checked = true;
  return has_new_shapes;
}

Signature::Arguments Signature::check_inputs(const NamedTensors& given,
                                             const Bindings& known) const {
  std::vector<Tensor> ordered = in_order(given);
  Arguments arguments;
  update(arguments, ordered, known);
  for (std::size_t index = 0; index < ordered.size(); ++index) {
    arguments.inputs[inputs_[index]] = std::move(ordered[index]);
  }
  return arguments;
}

std::vector<std::optional<Tensor>> Signature::check_outputs(const NamedTensors& given,
                                                            const Arguments& arguments) const {
  std::vector<std::string_view> names;
  for (const std::size_t index : outputs_) names.push_back(graph_.outputs()[index].name);
  const std::vector<Tensor> ordered = arranged(given, names, "output");

  std::vector<std::optional<Tensor>> targets(graph_.outputs().size());
  for (std::size_t index = 0; index < ordered.size(); ++index) {
    const Tensor& tensor = ordered[index];
    expect_memory(tensor, "output", names[index]);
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
  std::vector<Tensor> apart = arguments.inputs;
  std::erase_if(apart, [&](const Tensor& input) {
    return std::ranges::any_of(ordered, [&](const Tensor& output) {
      return output.data() == input.data() && output.byte_count() >= input.byte_count();
    });
  });
  if (const std::optional<std::size_t> index = find_overlap(apart, ordered)) {
    fail("the buffer for output {} overlaps another buffer", in_quotes(names[*index]));
  }
  return targets;
}

}  // namespace offramp
