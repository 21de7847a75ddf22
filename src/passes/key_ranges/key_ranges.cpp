#include <cmath>

#include "passes/key_ranges/bands.h"
#include "passes/masks.h"
#include "passes/passes.h"
#include "passes/replace.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)

/// A key that is lowered by the least float16, or by more, has no weight beside one that is not.
constexpr double kFinalBias = -65504;

/// What becomes of the attentions that share their masks.
struct Finding {
  const Value* ranges = nullptr;
  bool replaces_masks = false;
  const Value* is_scored = nullptr;  ///< If set, false where a query is to weigh all keys alike.
};

/// What the window and all the masks together add to a score of zero.
const Value* total_bias(Builder& b, ops::Attention op, const Values& in) {
  op.softcap = 0;
  return op.mask_scores(b, in, b.widen(b.full({1, 1, 1, 1}, 0, in[0]->dtype()))).masked;
}

/// Where a band has a key. Null if it is known to have one in every row.
const Value* has_a_key(Builder& b, Bands& bands, const Band& band, const Size& keys) {
  const Value* result = nullptr;
  const auto demand = [&](const Value* low, const Value* high) {
    if (low == nullptr || high == nullptr) return;
    const Value* holds = b.less(low, high);
    const Band known = bands.of(b, holds, 3);
    if (known.is_bounded() || known.inside != 1) result = ops::restrict_mask(b, result, holds);
  };
  demand(b.size(0), band.end);
  demand(band.first, b.size(keys));
  demand(band.first, band.end);
  return result;
}

/// Makes ranges of the band outside which keys are hidden, unless it differs between heads.
Finding ranges_of_band(Builder& b, Bands& bands, const ops::Attention& op, const Band& band,
                       const Size& keys) {
  const Value* none = b.sizes({0}, {1, 1, 1, 1});
  const Value* all = b.sizes({keys}, {1, 1, 1, 1});
  const Value* first = band.first != nullptr ? b.min(b.max(band.first, none), all) : none;
  const Value* end = band.end != nullptr ? b.min(b.max(band.end, none), all) : all;
  const Shape rows = b.less(first, end)->shape();
  if (rows[1] != 1) return {};

  Finding found = {.replaces_masks = band.inside == 0};
  // If all its keys are lowered by a finite amount, a query weighs them all after all.
  const double low = band.outside.value();
  const bool is_final = std::isinf(low) || op.has_sinks;
  if (const Value* sees = is_final ? nullptr : has_a_key(b, bands, band, keys)) {
    if (first != none) first = b.select(sees, first, none);
    if (end != all) end = b.select(sees, end, all);
    if (op.hiding == ops::Hiding::Replace || low <= -kAbsorbing) found.is_scored = sees;
  }
  const Value* pairs = b.concat({b.broadcast(first, rows), b.broadcast(end, rows)}, 3);
  found.ranges = b.reshape(b.cast(pairs, DType::Int32), {rows[0], rows[2], 2});
  return found;
}

/// Finds the first and the last key that count, by one reduction. A query that has no key well
/// above those that do not count keeps them all.
const Value* measure_ranges(Builder& b, const Value* bias) {
  const Shape& shape = bias->shape();
  const Size& keys = shape[3];
  const auto list = [&](const Shape& numbers, const Dims& dims) {
    return b.sizes(numbers, dims, DType::Int32);
  };
  // The three questions: how many keys from the first on, how many up to the last, and whether any.
  const Value* floors = b.constant(
      make_tensor<double>(bias->dtype(), {3, 1}, {kFinalBias, kFinalBias, kFinalBias / 2}));
  const Value* key = b.cast(b.iota(keys), DType::Int32);
  const Value* marks = b.add(b.mul(key, list({-1, 1, 0}, {3, 1})), list({keys, 1, 1}, {3, 1}));
  const Value* is_low =
      b.less_equal(b.reshape(bias, {product(std::span(shape).first(3)), 1, keys}), floors);
  const Value* answers = b.reshape(b.reduce(ops::ReduceKind::Max, b.select(is_low, 0, marks), {2}),
                                   {shape[0], shape[1], shape[2], 3});
  const Value* counts =
      b.select(b.less(0, b.slice(answers, 3, 2, 1)), b.slice(answers, 3, 0, 2), list({keys}, {}));
  if (shape[1] != 1) counts = b.reduce(ops::ReduceKind::Max, counts, {1});
  counts = b.reshape(counts, {shape[0], shape[2], 2});
  return b.add(b.mul(counts, list({-1, 1}, {2})), list({keys, 0}, {2}));
}

bool has_few_queries_for_many_keys(const Size& queries, const Size& keys, const Symbols& symbols) {
  constexpr double kFewQueries = 16;
  constexpr double kManyKeys = 128;
  return symbols.bounds(queries).min <= kFewQueries && symbols.bounds(keys).max >= kManyKeys;
}

struct MaskedAttention : Replacement {
  const ops::Attention* given = nullptr;
  Bands bands = {};
  Masks masks = {};
  std::map<std::pair<Values, std::string>, Finding> findings = {};

  Pattern pattern() {
    return op(given) && where([this](const Value* x) {
             const Values& in = x->producer->inputs;
             const Size& keys = in[1]->shape()[2];
             // An encoder attends to its own tokens, and its padding is not worth a range.
             const bool is_encoder = keys == in[0]->shape()[2];
             const auto may_narrow = [&](const Value* mask) {
               return mask->shape()[3] != 1 && (!is_encoder || mask->shape()[2] != 1);
             };
             return !given->has_ranges &&
                    std::ranges::any_of(std::span(in).subspan(given->first_mask()), may_narrow);
           });
  }

  const Value* replace(Builder& b, const Value* matched) {
    Values in = matched->producer->inputs;
    ops::Attention op = *given;
    ops::Attention::Extras extras = op.extras(in);
    const auto [place, is_new] = findings.try_emplace(
        {{extras.choice, extras.bias},
         fmt::format("{} {} {}", to_text(matched->producer->op), in[0]->type, in[1]->type)});
    if (is_new) place->second = study(b, in);
    const Finding& found = place->second;
    if (found.ranges == nullptr) return nullptr;

    extras.ranges = found.ranges;
    op.outside = ops::Outside::Masked;
    if (found.replaces_masks) {
      extras.choice = extras.bias = nullptr;
      op = {.scale = op.scale,
            .softcap = op.softcap,
            .hiding = op.hiding == ops::Hiding::Replace ? op.hiding : ops::Hiding::Skip,
            .guard = op.guard,
            .outside = ops::Outside::Finite};
    }
    if (found.is_scored != nullptr) in[0] = b.select(found.is_scored, in[0], 0);
    in = op.with_extras(in, extras);
    return b.call(op, in);
  }

  Finding study(Builder& b, const Values& in) {
    const Size& queries = in[0]->shape()[2];
    const Size& keys = in[1]->shape()[2];
    const Value* bias = total_bias(b, *given, in);
    Band band = bands.of(b, bias, 3);
    const auto hides = [](const std::optional<double>& level) {
      return level && *level <= kFinalBias;
    };
    if (band.can_flip() && hides(band.inside) && !hides(band.outside)) band = band.flipped();
    // Ranges beside the masks help only where they tell more than a window, of a cache.
    const bool may_keep_masks = keys != queries && !given->has_window();
    if (band.is_bounded() && hides(band.outside) &&
        (band.inside == 0 || (may_keep_masks && band.outside == -INFINITY))) {
      const Finding found = ranges_of_band(b, bands, *given, band, keys);
      if (found.ranges != nullptr) return found;
    }
    const bool pays = may_keep_masks && has_few_queries_for_many_keys(queries, keys, b.symbols()) &&
                      masks.facts(bias, b.symbols()).least <= kFinalBias;
    return {pays ? measure_ranges(b, bias) : nullptr};
  }
};

}  // namespace

Graph find_key_ranges(const Graph& graph, const Options& options) {
  return replace_matches<MaskedAttention>(graph, options);
}

}  // namespace offramp::passes
