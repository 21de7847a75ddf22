#include "compiler/contest/seeded_inputs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "backends/profile.h"
#include "ops/control.h"
#include "ops/experts.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/overwrite.h"
#include "ops/paged_attention.h"
#include "passes/patterns.h"
#include "precision/roles.h"
#include "runtime/signature.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

// Drawing a number is slow, so a large tensor repeats this many. No row's length is a multiple.
constexpr std::size_t kDistinctValues = 65521;

/// What an integer must be like, since indices are computed from it.
struct IndexUse {
  std::int64_t limit = 1;  ///< It is below this, so 0 where nothing better is known.
  bool is_written_to = false;
  Dims extents = {};  ///< If it is used as it is for coordinates: the limit of each.
};

std::optional<IndexUse> use_as_index(const Node& node, std::size_t operand) {
  if (!node.bodies.empty() || node.op.as<ops::PagedAttention>()) return IndexUse();
  if (node.op.as<ops::RoutedLinear>()) {
    const Size& experts = node.input(1)->shape()[0];
    return IndexUse{experts.is_constant() ? std::max<std::int64_t>(experts.constant(), 1) : 1};
  }
  const std::optional<Indexing> how = node.op.facts().indexing;
  if (!how || how->operand != operand) return std::nullopt;
  const auto limit_on = [&](std::int64_t axis) {
    const Size& extent = node.input(0)->shape()[axis];
    return extent.is_constant() ? std::max<std::int64_t>(extent.constant(), 1) : 1;
  };
  const bool writes = is_one_of<ops::ScatterElements, ops::ScatterNd>(node);
  const Size axes = how->has_coordinates ? node.input(operand)->shape().back() : Size(1);
  if (axes == 1) return IndexUse{limit_on(how->axis), writes};
  IndexUse use;
  while (axes.is_constant() && std::ssize(use.extents) < axes.constant()) {
    use.extents.push_back(limit_on(how->axis + std::ssize(use.extents)));
  }
  return use;
}

/// Different places, as far as there are any.
std::vector<std::int64_t> draw_coordinates(std::int64_t count, const Dims& extents) {
  std::vector<std::int64_t> coordinates(count);
  for (std::int64_t place = 0; place < count / std::ssize(extents); ++place) {
    std::int64_t rest = place;
    for (std::int64_t axis = std::ssize(extents) - 1; axis >= 0; --axis) {
      coordinates[place * std::ssize(extents) + axis] = rest % extents[axis];
      rest /= extents[axis];
    }
  }
  return coordinates;
}

/// The integers that are indices, or that indices are computed from. What is summed up to give
/// positions is a mask.
std::unordered_map<const Value*, IndexUse> find_indices(const Graph& graph) {
  std::unordered_map<const Value*, IndexUse> indices;
  const auto note = [&](const Value* x, const IndexUse& use) {
    IndexUse& all = indices.try_emplace(x, use).first->second;
    all = {std::min(all.limit, use.limit), all.is_written_to || use.is_written_to,
           all.extents == use.extents ? use.extents : Dims()};
  };
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const bool keeps_values =
        node.op.facts().moves_data || precision::is_clamp(node) || node.op.as<ops::Cast>();
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      const Value* input = node.input(operand);
      if (!is_integer(input->dtype()) || node.op.as<ops::Cumulative>()) continue;
      if (const std::optional<IndexUse> use = use_as_index(node, operand)) {
        note(input, *use);
        continue;
      }
      for (const Value* output : node.outputs) {
        if (!indices.contains(output)) continue;
        const IndexUse& later = indices.at(output);
        note(input, keeps_values ? IndexUse{later.limit, later.is_written_to} : IndexUse());
      }
    }
  }
  return indices;
}

/// The values that attention's masks are computed from by arithmetic.
std::unordered_set<const Value*> find_masks(const Graph& graph) {
  std::unordered_set<const Value*> masks;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const bool passes_on = (node.op.facts().moves_data || node.op.facts().is_elementwise) &&
                           node.output()->dtype() != DType::Bool && masks.contains(node.output());
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      if (passes_on || node.op.role(operand) == Role::Mask) masks.insert(node.input(operand));
    }
  }
  return masks;
}

/// Such as the zeros that stand for an input in a trace.
bool is_filler(const Tensor& tensor) {
  if (tensor.shape().size() < 2 || bit_width(tensor.dtype()) < 8) return false;
  const std::string_view bytes = bytes_of(tensor);
  const std::size_t width = bit_width(tensor.dtype()) / 8;
  return bytes.size() > width && bytes.substr(width) == bytes.substr(0, bytes.size() - width);
}

class Seeder {
 public:
  Seeder(const Graph& graph, Draw draw)
      : indices_(find_indices(graph)),
        masks_(find_masks(graph)),
        is_usual_(draw == Draw::Usual),
        random_(is_usual_ ? 0 : 1) {}

  bool is_looked_up(const Value* input) const {
    const auto use = indices_.find(input);
    return use != indices_.end() && use->second.limit > 1 && !use->second.is_written_to;
  }

  Tensor draw(const Value* input, const Dims& shape) {
    const DType dtype = input->dtype();
    if (const auto use = indices_.find(input); use != indices_.end()) {
      const Dims& extents = use->second.extents;
      return make_tensor(dtype, shape,
                         extents.empty() ? draw_indices(element_count(shape), use->second)
                                         : draw_coordinates(element_count(shape), extents));
    }
    std::vector<float> values(element_count(shape), 1);
    const bool is_image = dtype == DType::UInt8 && shape.size() > 2;
    if (masks_.contains(input)) return make_tensor(dtype, shape, values);
    if (is_image) {
      fill(values, std::uniform_real_distribution<float>(0, 255));
    } else if (is_float(dtype) && is_usual_) {
      fill(values, std::normal_distribution<float>());
    } else if (is_float(dtype)) {
      fill(values, std::uniform_real_distribution<float>());
    }
    return make_tensor(dtype, shape, values);
  }

 private:
  void fill(std::vector<float>& values, auto distribution) {
    for (std::size_t index = 0; index < values.size(); ++index) {
      values[index] =
          index < kDistinctValues ? distribution(random_) : values[index - kDistinctValues];
    }
  }

  /// Two writes to one place would land in any order. A vocabulary has its special tokens at its
  /// ends, and those cause the largest activations.
  std::vector<std::int64_t> draw_indices(std::int64_t count, const IndexUse& use) {
    const std::array<std::int64_t, 2> special = {is_usual_ ? 1 : 0, is_usual_ ? use.limit - 1 : 2};
    std::uniform_real_distribution<double> share;
    std::vector<std::int64_t> indices;
    for (std::int64_t index = 0; index < count; ++index) {
      const auto word = static_cast<std::int64_t>(std::pow(use.limit + 1, share(random_))) - 1;
      const std::int64_t token = count - index <= 2 ? special[count - index - 1] : word;
      indices.push_back((use.is_written_to ? index : token) % use.limit);
    }
    return indices;
  }

  const std::unordered_map<const Value*, IndexUse> indices_;
  const std::unordered_set<const Value*> masks_;
  const bool is_usual_;
  std::mt19937 random_;
};

}  // namespace

Bindings typical_sizes(const Graph& graph) {
  const std::vector<Profile> profiles = first_profiles(graph);
  return profiles.empty() ? Bindings() : profiles[0].opt;
}

NamedTensors seeded_inputs(const Graph& graph, const Bindings& sizes, const NamedTensors& example,
                           Draw draw) {
  const std::map<std::string, Tensor> given(example.begin(), example.end());
  std::map<std::string, const Value*> by_name;
  for (const Value* input : graph.inputs()) by_name.emplace(input->name, input);
  Seeder seeder(graph, draw);
  NamedTensors inputs;
  for (const Port& port : Signature(graph).inputs()) {
    const Value* input = by_name.at(port.name);
    const Dims shape = evaluate(input->shape(), sizes);
    const auto own = given.find(port.name);
    const bool serves = own != given.end() && own->second.dtype() == port.dtype &&
                        own->second.shape() == shape && !seeder.is_looked_up(input) &&
                        !is_filler(own->second);
    inputs.emplace_back(port.name, serves ? own->second : seeder.draw(input, shape));
  }
  return inputs;
}

bool is_safe_to_try(const Node& node) {
  return !is_one_of<ops::While, ops::Opaque, ops::Overwrite>(node) &&
         std::ranges::all_of(node.bodies, [](const auto& body) { return is_safe_to_try(*body); });
}

bool is_safe_to_try(const Graph& graph) {
  return std::ranges::all_of(graph.nodes(), [](const Node& node) { return is_safe_to_try(node); });
}

}  // namespace offramp
