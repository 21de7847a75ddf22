#include <map>
#include <unordered_map>

#include "fold/constants.h"
#include "fold/meter.h"
#include "ir/extract.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/selection.h"

namespace offramp::passes {
namespace {

// Every part of a merged row must start where tensor cores can load from.
constexpr std::int64_t kAlignment = 8;

/// A product by a weight in the old graph, and the addition of its bias if it has one.
struct Projection {
  const Node* product = nullptr;
  const Node* sum = nullptr;
  const Value* bias = nullptr;

  const Value* weight() const { return product->input(1); }
  const Size& width() const { return weight()->shape().back(); }
};

class Merger {
 public:
  Merger(const Graph& graph, const Options& options) : options_(options) {
    const auto uses = count_uses(graph);
    std::unordered_map<const Value*, const Node*> last_readers;
    for (const Node& node : graph.nodes()) {
      for (const Value* input : node.inputs) last_readers[input] = &node;
    }
    for (const Node& node : graph.nodes()) {
      if (!is_product_by_weight(node) || !is_computable_float(node.input(1))) continue;
      Projection projection = {&node};
      // A weight that something else reads would be stored twice.
      if (uses[node.input(1)] > 1 || projection.width().constant() % kAlignment != 0) continue;
      const auto reader = last_readers.find(node.output());
      if (reader != last_readers.end() && uses[node.output()] == 1 &&
          can_absorb(node, *reader->second, options)) {
        find_bias(projection, *reader->second);
      }
      siblings_[family_of(node)].push_back(projection);
    }
  }

  std::optional<Values> operator()(Builder& builder, const Node& node, const Node& original) {
    if (is_product_by_weight(original)) {
      const auto group = siblings_.find(family_of(original));
      if (group != siblings_.end() && group->second.size() > 1 &&
          group->second.front().product == &original && !FoldingMeter::defers()) {
        merge(builder, node.input(0), group->second);
      }
    }
    const auto result = results_.find(&original);
    return result != results_.end() ? std::optional(Values{result->second}) : std::nullopt;
  }

 private:
  /// Products merge if they read one value, and the options select them alike.
  using Family = std::pair<const Value*, std::uint64_t>;

  Family family_of(const Node& product) const {
    return {product.input(0), selections_of(product, options_).to_ullong()};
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

  void merge(Builder& builder, const Value* x, const std::vector<Projection>& group) {
    Builder b(builder.graph(), fold_constants);
    b.set_source(builder.source());
    const std::int64_t last = x->rank() - 1;
    const auto copy = [&](const Value* old) { return b.graph().add_constant(*old->constant); };

    Values weights;
    for (const Projection& part : group) weights.push_back(copy(part.weight()));
    const Value* y = b.matmul(x, b.concat(weights, last));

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
  std::map<Family, std::vector<Projection>> siblings_;
  std::unordered_map<const Node*, const Value*> results_;
};

}  // namespace

Graph merge_products(const Graph& graph, const Options& options) {
  return rewrite(graph, Rewrite{[&](const Graph& old) { return Merger(old, options); }});
}

}  // namespace offramp::passes
