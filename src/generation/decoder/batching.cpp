#include "generation/decoder/batching.h"

#include <algorithm>

#include "generation/decoder/batching_rules.h"
#include "generation/decoder/one_token.h"
#include "ir/lent.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/sizes.h"
#include "passes/patterns.h"

namespace offramp::generation {
namespace {

bool is_padded(const Value* x) { return std::ranges::any_of(x->shape(), is_growing); }

/// Each growing extent, and how far apart its elements lie.
Shape growing_axes(const Shape& shape) {
  Shape found;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!is_growing(shape[axis])) continue;
    found.insert(found.end(), {shape[axis], product(std::span(shape).subspan(axis + 1))});
  }
  return found;
}

/// Whether the padding of its operands reaches only the padding of its results.
bool confines_padding(const Node& node) {
  using namespace ops;  // NOLINT(google-build-using-namespace)
  if (const auto* op = node.op.as<Reshape>()) {
    return growing_axes(op->shape) == growing_axes(node.input(0)->shape());
  }
  if (node.op.facts().is_view || is_one_of<Iota, Sizes, Gather, GatherNd>(node)) return true;
  if (const auto* op = node.op.as<Cumulative>(); op != nullptr && !op->reverse) return true;
  if (const auto* op = node.op.as<Concat>()) return !is_growing(node.output()->shape()[op->axis]);
  if (node.op.as<MatMul>()) return !is_growing(node.input(0)->shape().back());

  bool confines = true;
  node.op.read_sizes({.used = [&](const Size& size) { confines &= !is_growing(size); }});
  for (const Value* x : node.inputs) {
    for (std::int64_t axis = 0; axis < x->rank(); ++axis) {
      confines &= !is_growing(x->shape()[axis]) || node.op.is_batch_axis(axis, x->rank());
    }
  }
  return confines;
}

bool follows_position(const ops::Slice& op, const Value* x) {
  for (std::int64_t axis = 0; axis < x->rank(); ++axis) {
    const bool is_part = op.shape[axis] != x->shape()[axis];
    if (is_growing(op.starts[axis]) || (is_part && is_growing(op.shape[axis]))) return true;
  }
  return false;
}

/// Gathers along the axes on which a slice moves or grows with the position.
const Value* slice_by_gathers(Builder& b, ops::Slice op, const Value* x) {
  for (std::int64_t axis = 0; axis < x->rank(); ++axis) {
    Size& start = op.starts[axis];
    if (!is_growing(start) && !is_growing(op.shape[axis])) continue;
    const Value* steps = b.mul(b.iota(op.shape[axis]), b.size(std::exchange(op.steps[axis], 1)));
    x = b.call(ops::Gather{axis, false}, {x, b.add(steps, b.size(std::exchange(start, 0)))});
  }
  return op.shape == x->shape() && op.steps == Shape(x->rank(), 1) ? x : b.call(op, {x});
}

/// The node's operands, with indices that count from the start of data that is padded, and that
/// lead somewhere if they are padding themselves.
Values with_safe_indices(Builder& b, const Node& node) {
  Values in = node.inputs;
  const std::optional<Indexing> how = node.op.facts().indexing;
  if (!how || !(is_padded(in[0]) || is_padded(in[how->operand]))) return in;
  const Value*& indices = in[how->operand];
  const std::int64_t count = how->has_coordinates ? indices->shape().back().constant() : 1;
  const auto first = in[0]->shape().begin() + how->axis;
  const Dims listed = how->has_coordinates ? Dims{count} : Dims{};
  const Value* ends = b.sizes({first, first + count}, listed, indices->dtype());
  if (how->wraps) indices = b.select(b.less(indices, 0), b.add(indices, ends), indices);
  indices = b.max(b.min(indices, b.sub(ends, 1)), 0);
  return in;
}

const Value* input_like(Graph& graph, const Value* input) {
  const auto found = std::ranges::find(graph.inputs(), input->name, &Value::name);
  return found != graph.inputs().end() ? *found : graph.add_input(input->name, input->type);
}

}  // namespace

Batcher::Batcher(Graph& one, Graph& many, Tokens tokens, Supply supply)
    : one_(one), many_(many), tokens_(std::move(tokens)), supply_(std::move(supply)) {}

Batched Batcher::of(const Value* x) {
  if (const std::optional<Batched> found = known(x)) return *found;
  if (const std::optional<Batched> given = supply_(x)) return known_[x] = *given;
  if (x->constant) return known_[x] = {many_.graph().add_constant(*x->constant)};
  if (is_lent(x)) return known_[x] = {input_like(many_.graph(), x)};
  require(x->producer != nullptr, "the decoder reads {} other than through attention",
          in_quotes(x->name));
  add(*x->producer);
  return known_.at(x);
}

std::optional<Batched> Batcher::known(const Value* x) const {
  const auto found = known_.find(x);
  return found == known_.end() ? std::nullopt : std::optional(found->second);
}

const Value* Batcher::stretching(const Value* x) { return generation::stretching(many_, of(x)); }

const Value* Batcher::whole(const Value* x) {
  return generation::whole(many_, of(x), tokens_.count);
}

void Batcher::add(const Node& node) {
  require(!is_cached(node), "the cache is read by something other than attention, at {}",
          node.source);
  require(confines_padding(node),
          "{} mixes the positions of a sequence, and is no part of attention that is recognised",
          node.source);
  const auto define_by = [&](const Values& others) {
    for (std::size_t at = 0; at < others.size(); ++at) known_[node.output(at)] = of(others[at]);
  };
  const auto define = [&](const Values& results, bool has_rows) {
    for (std::size_t at = 0; at < results.size(); ++at) {
      known_[node.output(at)] = {results[at], has_rows};
    }
  };
  one_.set_source(node.source);
  if (const auto* op = node.op.as<ops::Slice>(); op && follows_position(*op, node.input(0))) {
    return define_by({slice_by_gathers(one_, *op, node.input(0))});
  }

  std::vector<Batched> in;
  for (const Value* input : with_safe_indices(one_, node)) in.push_back(of(input));
  many_.set_source(node.source);
  for (const std::string& name : node.used_symbols()) {
    require(name == kKeys || many_.symbols().ranges().contains(name), "{} depends on the size {}",
            node.source, name);
  }
  if (const auto* op = node.op.as<ops::Sizes>();
      op && std::ranges::any_of(op->values, is_growing)) {
    Values columns;
    for (const Size& size : op->values) columns.push_back(many_.unsqueeze(for_each_row(size), {1}));
    Shape shape = to_shape(op->shape);
    shape.insert(shape.begin(), tokens_.count);
    return define({many_.cast(many_.reshape(many_.concat(columns, 1), shape), op->dtype)}, true);
  }
  if (std::ranges::none_of(in, &Batched::has_rows)) {
    Values shared;
    for (const Batched& x : in) shared.push_back(x.value);
    return define(many_.apply(padded(node.op), shared, node.bodies), false);
  }
  if (const auto results = apply_to_rows(many_, padded(node.op), in, tokens_.count)) {
    return define(*results, true);
  }
  require(node.op.is_composite(), "{} cannot be computed for several tokens at once", node.source);
  one_.set_source(node.source);
  define_by(node.op.decompose(one_, node.inputs));
}

Op Batcher::padded(const Op& op) const {
  return op.with_sizes([&](Size& size) { size = size.substitute({{kKeys, tokens_.most_keys}}); });
}

const Value* Batcher::for_each_row(const Size& size) {
  using Kind = Size::Factor::Kind;
  require(tokens_.positions != nullptr, "{} depends on the position", many_.source());
  // From here on the symbol stands for the position, which is what most sizes come to.
  const std::function<const Value*(const Size&)> compute = [&](const Size& sum) {
    const Value* total = many_.size(sum.offset());
    for (const Size::Term& term : sum.terms()) {
      const Value* part = many_.size(term.coefficient);
      for (const auto& factor : term.factors) {
        const auto kind = factor->kind == Kind::FloorDiv ? ops::BinaryKind::FloorDiv
                          : factor->kind == Kind::Min    ? ops::BinaryKind::Min
                                                         : ops::BinaryKind::Max;
        part = many_.mul(part,
                         factor->kind == Kind::Symbol
                             ? tokens_.positions
                             : many_.binary(kind, compute(factor->left), compute(factor->right)));
      }
      total = many_.add(total, part);
    }
    return total;
  };
  return many_.broadcast(compute(size.substitute({{kKeys, Size::symbol(kKeys) + 1}})),
                         {tokens_.count});
}

}  // namespace offramp::generation
