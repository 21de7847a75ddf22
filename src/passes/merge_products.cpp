#include <map>
#include <unordered_map>

#include "fold/constants.h"
#include "fold/meter.h"
#include "ir/extract.h"
#include "ops/linear.h"
#include "ops/quantization.h"
#include "ops/quantized_layers.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "passes/selection.h"

namespace offramp::passes {
namespace {

// Every part of a merged row must start where tensor cores can load from.
constexpr std::int64_t kAlignment = 8;

/// The constants behind a product's weights: those themselves, or codes, scales and zero points.
/// Each has a row or a column for each of its results. Empty for any other node.
Values constants_of(const Node& node) {
  if (is_product_by_weight(node)) return {node.input(1)};
  const bool is_packed = node.op.as<ops::Linear>() && produced_by<ops::Dequantize>(node.input(1)) &&
                         ops::find_packed_weights(node);
  return is_packed ? node.input(1)->producer->inputs : Values();
}

/// A product by a weight in the old graph, and the addition of its bias if it has one.
struct Projection {
  const Node* product = nullptr;
  const Node* sum = nullptr;
  const Value* bias = nullptr;

  const Value* weight() const { return constants_of(*product).front(); }
  const Size& width() const { return product->output()->shape().back(); }
};

using Group = std::vector<Projection>;

/// Tied weights are one, even where they have different shapes.
using Memory = const void*;

Memory memory_of(const Value* constant) { return constant->constant->tensor.data(); }

class Merger {
 public:
  Merger(const Graph& graph, const Options& options) : options_(options) {
    const auto uses = count_uses(graph);
    ValueTable<const Node*> last_readers(graph);
    for (const Node& node : graph.nodes()) {
      for (const Value* input : node.inputs) last_readers[input] = &node;
    }
    for (const Node& node : graph.nodes()) {
      if (constants_of(node).empty() || !is_computable_float(node.input(1))) continue;
      if (uses[node.input(0)] == 1) continue;
      Projection projection = {&node};
      if (projection.width().constant() % kAlignment != 0) continue;
      const Node* reader = last_readers[node.output()];
      if (reader != nullptr && uses[node.output()] == 1 && can_absorb(node, *reader, options)) {
        find_bias(projection, *reader);
      }
      siblings_[family_of(node)].push_back(projection);
    }
    if (has_work()) leave_out_shared_weights(graph, uses);
  }

  bool has_work() const {
    return std::ranges::any_of(siblings_,
                               [](const auto& family) { return family.second.size() > 1; });
  }

  std::optional<Values> operator()(Builder& builder, const Node& node, const Node& original) {
    if (!constants_of(original).empty()) {
      const auto found = siblings_.find(family_of(original));
      if (found != siblings_.end() && found->second.size() > 1 &&
          found->second.front().product == &original &&
          (merged_.contains(key_of(found->second)) || !FoldingMeter::defers())) {
        merge(builder, node, found->second);
      }
    }
    const Value* result = results_[&original];
    return result != nullptr ? std::optional(Values{result}) : std::nullopt;
  }

 private:
  /// Products merge if they read one value with one operator, their weights are packed alike, and
  /// the options select them alike.
  using Family = std::tuple<const Value*, std::string, std::uint64_t>;

  /// Groups with one of these have the same merged weights.
  using Key = std::string;

  Family family_of(const Node& product) const {
    std::string kind(product.op.name());
    if (const Node* unpacking = product.input(1)->producer) {
      kind += fmt::format(" {} {} {}", to_text(unpacking->op), unpacking->input(0)->dtype(),
                          unpacking->inputs.size());
    }
    return {product.input(0), kind, selections_of(product, options_).to_ullong()};
  }

  static Key key_of(const Group& group) {
    Key key(group.front().product->op.name());
    for (const Projection& part : group) {
      for (const Value* constant : constants_of(*part.product)) {
        key += fmt::format(" {} {}", memory_of(constant), constant->type);
      }
    }
    return key;
  }

  /// A weight would be held twice if anything read it but groups that merge it alike, as those of
  /// a block that is applied again and again do.
  void leave_out_shared_weights(const Graph& graph, const ValueTable<std::size_t>& uses) {
    std::unordered_map<Memory, std::size_t> readers;
    for (const Value& value : graph.values()) {
      if (value.constant) readers[memory_of(&value)] += uses[&value];
    }
    std::map<Key, std::size_t> repeats;
    for (const auto& [family, group] : siblings_) ++repeats[key_of(group)];
    for (auto& [family, group] : siblings_) {
      const std::size_t alike = repeats.at(key_of(group));
      std::erase_if(group, [&](const Projection& part) {
        return readers.at(memory_of(part.weight())) > alike;
      });
    }
  }

  static void find_bias(Projection& projection, const Node& reader) {
    if (!is<ops::Binary>(reader, ops::BinaryKind::Add)) return;
    const Value* bias = reader.input(reader.input(0) == projection.product->output() ? 1 : 0);
    if (bias->constant && varies_only_in_last(bias, 1) &&
        bias->shape().back() == projection.width()) {
      projection.sum = &reader;
      projection.bias = bias;
    }
  }

  void merge(Builder& builder, const Node& first, const Group& group) {
    const Value* x = first.input(0);
    Builder b(builder.graph(), fold_constants);
    b.set_source(builder.source());
    const std::int64_t last = x->rank() - 1;
    const auto copy = [&](const Value* old) { return b.graph().add_constant(*old->constant); };

    Values& merged = merged_[key_of(group)];
    while (merged.size() < constants_of(*group.front().product).size()) {
      Values parts;
      for (const Projection& part : group)
        parts.push_back(copy(constants_of(*part.product)[merged.size()]));
      merged.push_back(b.concat(parts, first.op.as<ops::Linear>() ? 0 : last));
    }
    const Node* unpacking = group.front().product->input(1)->producer;
    const Value* weights = unpacking != nullptr ? b.apply(unpacking->op, merged).at(0) : merged[0];
    const Value* y = b.apply(first.op, {x, weights}).at(0);

    if (std::ranges::any_of(group, &Projection::bias)) {
      Values biases;
      for (const Projection& part : group) {
        const Value* bias = part.bias ? copy(part.bias) : b.full({part.width()}, 0, x->dtype());
        biases.push_back(b.with_rank(bias, x->rank()));
      }
      y = b.add(y, b.concat(biases, last));
    }

    Size start = 0;
    for (const Projection& part : group) {
      b.set_source(part.product->source);
      results_[part.product] = b.slice(y, last, start, part.width());
      if (part.sum != nullptr) results_[part.sum] = results_[part.product];
      start = start + part.width();
    }
  }

  const Options& options_;
  std::map<Family, Group> siblings_;
  std::map<Key, Values> merged_;
  NodeTable<const Value*> results_;
};

}  // namespace

Graph merge_products(const Graph& graph, const Options& options) {
  return rewrite_if_needed(graph, [&](const Graph& old) { return Merger(old, options); });
}

}  // namespace offramp::passes
