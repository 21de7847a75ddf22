#include "ops/attention.h"

#include <cmath>
#include <limits>
#include <utility>

#include "ops/activation.h"
#include "tensor/elements.h"
#include "tensor/minifloat.h"

namespace offramp::ops {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

bool is_bool(const Value* mask) { return mask->dtype() == DType::Bool; }

const Value* scaled_scores(Builder& b, const Value* query, const Value* key, double scale) {
  key = b.swap_axes(repeat_heads(b, key, query->shape()[1]), 2, 3);
  if (scale == 1) return b.matmul(query, key);
  if (query->dtype() != DType::Float16 || std::abs(scale) > 1) {
    return b.mul(b.matmul(query, key), scale);
  }
  // In float16, the unscaled products of real models overflow. The scale is a vector, because
  // TensorRT would move a number to after the product.
  const Size& depth = query->shape()[3];
  const std::vector scales(depth.is_constant() ? depth.constant() : 1, scale);
  const Value* factor = b.constant(make_tensor(DType::Float16, {std::ssize(scales)}, scales));
  return b.matmul(b.mul(query, factor), key);
}

const Value* hide(Builder& b, const Value* scores, const Value* shown, Hiding hiding, double low) {
  if (shown == nullptr) return scores;
  const DType dtype = scores->dtype();
  if (hiding == Hiding::Add) return b.add(scores, b.select(shown, b.scalar(0, dtype), low));
  // In a narrower type than the model's, a query that sees no key must still weigh them alike.
  return b.select(shown, scores, std::isinf(low) ? low : std::max(low, -largest_float(dtype)));
}

bool may_blind_a_query(const Attention& op, const Values& in, const Symbols& symbols) {
  const Attention::Extras extras = op.extras(in);
  if (op.has_ranges && op.outside != Outside::Masked) return true;
  if (extras.bias != nullptr && !op.finite_mask) return true;
  if (std::isfinite(op.hidden_score)) return false;
  if (extras.choice != nullptr) return true;
  const Size first_reach = op.offset + op.look_ahead;
  const Size last_reach = op.offset + in[0]->shape()[2] - op.look_back;
  return (op.look_ahead != Attention::kUnbounded && !symbols.known_at_most(0, first_reach)) ||
         (op.look_back != Attention::kUnbounded &&
          !symbols.known_at_most(last_reach, in[1]->shape()[2]));
}

const Value* sees_a_key(Builder& b, const Value* mask) {
  const Value* seen = is_bool(mask) ? mask : b.unary(UnaryKind::Not, b.equal(mask, kHidden));
  return b.reduce(ReduceKind::Max, seen, {3});
}

/// On 16-bit floats, TensorRT fuses the two products if nothing but the softmax follows the masks.
/// Its kernel may skip the values of hidden keys, gives a blind query zeros, and knows no other
/// guard. So all that is put right in `y`.
const Value* guard_result(Builder& b, const Attention& op, const Values& in,
                          const Attention::Scores& steps, const Value* y) {
  const auto weighed_by_zeros = [&] {
    return repeat_heads(b, b.reduce(ReduceKind::Sum, b.mul(in[2], 0), {2}), y->shape()[1]);
  };
  const bool may_skip = op.has_window() || op.extras(in).choice != nullptr;
  if (op.hiding == Hiding::Replace && may_skip) {
    y = b.select(b.unary(UnaryKind::IsInf, y), y, b.add(y, weighed_by_zeros()));
  }
  if (op.guard == Guard::NanRows)
    return b.select(b.unary(UnaryKind::IsNan, y), weighed_by_zeros(), y);
  if (op.has_sinks || !may_blind_a_query(op, in, b.symbols())) return y;
  if (op.guard == Guard::BlindRows) return zero_blind_rows(b, y, steps.mask);
  // With no keys at all, the last product sums nothing.
  const Value* has_keys = b.less(0, b.size(in[1]->shape()[2]));
  return b.select(sees_a_key(b, steps.mask), y, b.select(has_keys, b.scalar(NAN, y->dtype()), 0));
}

/// `in`, with zeros for the values that lie outside all ranges, which a product would weigh.
Values without_dead_values(Builder& b, const Attention& op, Values in) {
  if (!op.has_ranges || op.outside != Outside::Anything) return in;
  const Value* live = range_mask(b, in[Attention::kRanges], in[2]->shape()[2]);
  if (live->shape()[2] != 1) live = b.reduce(ReduceKind::Max, live, {2});
  in[2] = b.select(b.swap_axes(live, 2, 3), in[2], 0);
  return in;
}

const Value* softmax(Builder& b, const Value* scores, const Value* sinks) {
  if (sinks == nullptr) return b.call(Softmax{3}, {scores});
  Shape column = scores->shape();
  column[3] = 1;
  sinks = b.broadcast(b.along_axis(b.cast(sinks, scores->dtype()), 1, 4), column);
  return b.slice(b.call(Softmax{3}, {b.concat({scores, sinks}, 3)}), 3, 0, scores->shape()[3]);
}

}  // namespace

Attention::Extras Attention::extras(const Values& in) const {
  Extras found;
  if (has_ranges) found.ranges = in[kRanges];
  if (has_sinks) found.sinks = in[sinks_index()];
  for (const Value* mask : std::span(in).subspan(first_mask())) {
    (is_bool(mask) ? found.choice : found.bias) = mask;
  }
  return found;
}

Values Attention::with_extras(const Values& in, const Extras& extras) {
  has_ranges = extras.ranges != nullptr;
  has_sinks = extras.sinks != nullptr;
  Values all = {in[0], in[1], in[2], extras.ranges, extras.sinks, extras.choice, extras.bias};
  std::erase(all, nullptr);
  return all;
}

Role Attention::role(std::size_t operand) const {
  if (operand < kRanges) return Role::Data;
  if (operand < sinks_index()) return Role::Selector;
  return operand < first_mask() ? Role::Setting : Role::Mask;
}

Flops Attention::flops(const Node& node) const {
  Shape depths = node.input(0)->shape();
  depths.back() = depths.back() + node.output()->shape().back();
  return flops_over(depths, {2, node.input(1)->shape()[2]});
}

Types Attention::infer(Operands& in) const {
  const std::size_t masks = first_mask();
  in.expect_count(masks, masks + 2);
  for (std::size_t index = 0; index < kRanges; ++index) in.expect_rank(index, 4);
  in.expect_float(0);
  const DType dtype = in[0].dtype;
  require(in[1].dtype == dtype && in[2].dtype == dtype,
          "queries, keys and values must have one type, but are {}, {} and {}", dtype, in[1].dtype,
          in[2].dtype);
  for (const std::int64_t reach : {look_back, look_ahead}) {
    require(reach >= kUnbounded && reach <= kMaxExtent, "a window cannot reach {} keys", reach);
  }
  const Shape& query = in[0].shape;
  const Shape& key = in[1].shape;
  const Shape& value = in[2].shape;
  in.equal(query[0], key[0], "the batch sizes of queries and keys");
  in.equal(query[0], value[0], "the batch sizes of queries and values");
  in.equal(key[1], value[1], "the heads of keys and of values");
  in.equal(key[2], value[2], "the counts of keys and of values");
  in.equal(query[3], key[3], "the depths of queries and keys");
  if (query[1] != key[1]) {
    in.at_most(1, key[1], "the number of key heads");
    in.equal(floor_div(query[1], key[1]) * key[1], query[1], "whole groups and the query heads");
  }
  if (has_ranges) {
    in.expect_rank(kRanges, 3);
    require(in[kRanges].dtype == DType::Int32 && in[kRanges].shape[2] == 2,
            "the ranges must be pairs of int32, but are {}", in[kRanges]);
    in.expect_stretches_to(kRanges, {query[0], query[2], 2});
  }
  if (has_sinks) {
    in.expect_float(sinks_index());
    in.expect_type(sinks_index(), {in[sinks_index()].dtype, {query[1]}});
  }
  for (std::size_t index = masks; index < in.size(); ++index) {
    in.expect_rank(index, 4);
    require(in[index].dtype == DType::Bool || in[index].dtype == dtype,
            "the mask must hold bool or {}, but is {}", dtype, in[index]);
    in.expect_stretches_to(index, {query[0], query[1], query[2], key[2]});
  }
  require(in.size() < masks + 2 || (in[masks].dtype == DType::Bool && in[masks + 1].dtype == dtype),
          "of two masks, the first must hold bool and the second {}", dtype);
  require(hidden_score == kHidden || (hiding != Hiding::Skip && hidden_score < 0),
          "a hidden key cannot score {}", hidden_score);
  if (hiding != Hiding::Skip) in.at_most(0, offset, "the position of the first query");
  return {{dtype, {query[0], query[1], query[2], value[3]}}};
}

std::optional<float> Attention::skipping_limit(std::int64_t depth, bool has_choice,
                                               bool has_bias) const {
  // A weight underflows in float32 if its score lies this far below another.
  constexpr double kUnderflow = 110;
  constexpr double kLargestScore = 1e30;
  // The argument needs each query to see its own key as it is, or else hiding to be final.
  const bool is_final = hidden_score == kHidden;
  if (has_bias || look_back != kUnbounded || (has_choice && !is_final)) return std::nullopt;
  const double largest = std::min((-hidden_score - kUnderflow) / 2, kLargestScore);
  if (largest <= 0) return std::nullopt;
  const double terms = static_cast<double>(std::max<std::int64_t>(depth, 1));
  return static_cast<float>(std::sqrt(largest / terms / std::max(std::abs(scale), 0x1p-14)));
}

const Value* Attention::window_mask(Builder& b, const Value* positions, const Size& keys) const {
  const Value* mask = nullptr;
  if (look_ahead != kUnbounded) {
    mask = b.less(b.iota(keys), b.add(positions, static_cast<double>(look_ahead + 1)));
  }
  if (look_back != kUnbounded) {
    const Value* too_early = b.sub(positions, static_cast<double>(look_back + 1));
    mask = restrict_mask(b, mask, b.less(too_early, b.iota(keys)));
  }
  return mask;
}

const Value* Attention::take_ranges(Builder& b, const Value* positions, const Value* lengths) {
  const std::int64_t back = std::exchange(look_back, kUnbounded);
  const std::int64_t ahead = std::exchange(look_ahead, kUnbounded);
  const Value* first = back == kUnbounded ? b.size(0) : b.sub(positions, b.size(back));
  const Value* end = lengths;
  if (ahead != kUnbounded) end = b.min(end, b.add(positions, b.size(ahead + 1)));
  const Shape rows = back == kUnbounded ? end->shape() : positions->shape();
  const auto column = [&](const Value* x) {
    x = b.cast(b.min(b.max(x, 0), b.size(kMaxExtent)), DType::Int32);
    return b.unsqueeze(b.broadcast(x, rows), {2});
  };
  return b.concat({column(first), column(end)}, 2);
}

Attention::Scores Attention::scores(Builder& b, const Values& in) const {
  return mask_scores(b, in, scaled_scores(b, in[0], in[1], scale));
}

Attention::Scores Attention::mask_scores(Builder& b, const Values& in, const Value* scaled) const {
  const Value* capped =
      softcap > 0 ? b.mul(b.unary(UnaryKind::Tanh, b.div(scaled, softcap)), softcap) : scaled;

  const Value* rows = b.along_axis(b.iota(in[0]->shape()[2]), 2, 4);
  const Value* positions = offset == 0 ? rows : b.add(rows, b.size(offset));
  const Value* window = window_mask(b, positions, in[1]->shape()[2]);
  const auto [ranges, sinks, choice, bias] = extras(in);
  const Value* shown = restrict_mask(b, choice, window);
  const bool skips = hiding == Hiding::Skip;
  const Value* masked = skips ? hide(b, capped, choice, Hiding::Add, kHidden)
                              : hide(b, capped, shown, hiding, hidden_score);
  if (bias != nullptr) masked = b.add(masked, b.cast(bias, masked->dtype()));
  if (skips) masked = hide(b, masked, window, Hiding::Replace, kHidden);
  const Value* mask = std::isinf(hidden_score) ? restrict_mask(b, bias, shown) : bias;
  if (!has_ranges || outside == Outside::Masked) return {scaled, capped, masked, mask};
  const Value* live = range_mask(b, ranges, in[1]->shape()[2]);
  const bool adds = outside == Outside::Finite && hiding != Hiding::Replace;
  masked = hide(b, masked, live, adds ? Hiding::Add : Hiding::Replace, kHidden);
  return {scaled, capped, masked, restrict_mask(b, mask, live)};
}

bool Attention::suits_fused_kernels(const Values& in) {
  const Size& depth = in[0]->shape()[3];
  return depth.is_constant() && depth.constant() <= 256 && depth.constant() % 8 == 0;
}

const Value* Attention::decompose_with_wide_scores(Builder& b, const Values& given) const {
  const Values in = without_dead_values(b, *this, given);
  constexpr double kHeadroom = 64;
  const Value* shrunk = scaled_scores(b, in[0], in[1], scale / kHeadroom);
  const Scores steps = mask_scores(b, in, b.mul(b.widen(shrunk), kHeadroom));
  const Value* weights = b.cast(softmax(b, steps.masked, extras(in).sinks), DType::Float16);
  const Value* y = b.matmul(weights, repeat_heads(b, in[2], in[0]->shape()[1]));
  return guard_result(b, *this, in, steps, y);
}

Values Attention::decompose(Builder& b, const Values& given) const {
  // A fused kernel holds its scores in float32, and heads that none takes need that range too.
  if (given[0]->dtype() == DType::Float16 && !suits_fused_kernels(given)) {
    Values wide = given;
    for (const Value*& x : wide) x = b.widen(x);
    return {b.cast(decompose(b, wide)[0], DType::Float16)};
  }
  const Values in = without_dead_values(b, *this, given);
  const Scores steps = scores(b, in);
  const Value* weights = softmax(b, steps.masked, extras(in).sinks);
  const auto weigh = [&](const Value* by) {
    return b.matmul(by, repeat_heads(b, in[2], in[0]->shape()[1]));
  };
  if (bit_width(weights->dtype()) < 32) return {guard_result(b, *this, in, steps, weigh(weights))};
  if (guard == Guard::None) return {weigh(weights)};
  const Value* is_cleared = guard == Guard::NanRows
                                ? b.unary(UnaryKind::IsNan, weights)
                                : b.equal(b.reduce(ReduceKind::Max, steps.masked, {3}), kHidden);
  return {weigh(b.select(is_cleared, 0, weights))};
}

Types RotaryEmbedding::infer(Operands& in) const {
  in.expect_count(3);
  in.expect_float(0);
  in.expect_axis(0);
  in.expect_rank(1, in[0].rank());
  in.expect_type(2, in[1]);
  Shape angles = in[0].shape;
  angles.back() = in[1].shape.back();
  in.at_most(angles.back() * 2, in[0].shape.back(), "the number of features that turn");
  in.expect_stretches_to(1, angles);
  return {{in.common_dtype(), in[0].shape}};
}

Values RotaryEmbedding::decompose(Builder& b, const Values& in) const {
  const Value* x = b.widen(in[0]);
  const Value* cosines = b.widen(in[1]);
  const Value* sines = b.widen(in[2]);
  const std::int64_t axis = x->rank() - 1;
  const Size& pairs = cosines->shape().back();
  const Size step = interleaved ? 2 : 1;
  const Value* first = b.slice(x, axis, 0, pairs, step);
  const Value* second = b.slice(x, axis, interleaved ? 1 : pairs, pairs, step);
  Values parts = {b.sub(b.mul(first, cosines), b.mul(second, sines)),
                  b.add(b.mul(first, sines), b.mul(second, cosines))};
  if (interleaved) {
    Shape shape = first->shape();
    shape.back() = pairs * 2;
    for (const Value*& part : parts) part = b.unsqueeze(part, {axis + 1});
    parts = {b.reshape(b.concat(parts, axis + 1), shape)};
  }
  if (const Size rest = x->shape().back() - pairs * 2; rest != 0) {
    parts.push_back(b.slice(x, axis, pairs * 2, rest));
  }
  return {b.cast(b.reshape(b.concat(parts, axis), x->shape()), in[0]->dtype())};
}

Values attention_operands(Builder& b, Attention& op, std::optional<double> scale,
                          const Values& query_key_value, const Value* mask) {
  Values operands = query_key_value;
  const Value*& query = operands.at(0);
  require(query->rank() == 4, "the queries must have rank 4, but are {}", query->type);
  const Size depth = query->shape()[3];
  if (scale || depth.is_constant()) {
    op.scale = scale ? *scale : 1 / std::sqrt(std::max<double>(depth.constant(), 1));
  } else {
    const Value* wide = b.widen(query);
    const Value* root = b.unary(UnaryKind::Sqrt, b.cast(b.size(depth), wide->dtype()));
    query = b.cast(b.div(wide, root), query->dtype());
    op.scale = 1;
  }
  if (mask != nullptr) operands.push_back(b.with_rank(mask, 4));
  return operands;
}

const Value* unfold_heads(Builder& b, const Value* x, const Size& heads) {
  require(x->rank() == 3, "{} is not [batch, tokens, features]", x->type);
  require(!b.symbols().known_at_most(heads, 0), "there cannot be {} heads", heads);
  const Shape& shape = x->shape();
  const Size depth = floor_div(shape[2], heads);
  b.symbols().unify(depth * heads, shape[2], "whole heads and the features");
  return b.reshape(x, {shape[0], shape[1], heads, depth});
}

const Value* split_heads(Builder& b, const Value* x, const Size& heads) {
  return b.swap_axes(unfold_heads(b, x, heads), 1, 2);
}

const Value* merge_heads(Builder& b, const Value* x) {
  const Shape& shape = x->shape();
  return b.reshape(b.swap_axes(x, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

const Value* repeat_heads(Builder& b, const Value* x, const Size& heads) {
  const Shape& shape = x->shape();
  if (shape[1] == heads) return x;
  const Shape grouped = {shape[0], shape[1], floor_div(heads, shape[1]), shape[2], shape[3]};
  return b.reshape(b.broadcast(b.unsqueeze(x, {2}), grouped),
                   {shape[0], heads, shape[2], shape[3]});
}

const Value* restrict_mask(Builder& b, const Value* mask, const Value* allowed) {
  if (mask == nullptr) return allowed;
  if (allowed == nullptr) return mask;
  return is_bool(mask) ? b.binary(BinaryKind::And, mask, allowed)
                       : b.select(allowed, mask, kHidden);
}

const Value* extend_mask(Builder& b, const Value* mask, const Size& keys) {
  if (mask->rank() == 0 || b.symbols().known_equal(mask->shape().back(), keys)) return mask;
  Shape missing = mask->shape();
  b.symbols().require({missing.back(), Requirement::Relation::AtMost, keys, "the mask's length"});
  missing.back() = keys - missing.back();
  const Value* hidden = b.full(missing, is_bool(mask) ? 0 : kHidden, mask->dtype());
  return b.concat({mask, hidden}, mask->rank() - 1);
}

const Value* length_mask(Builder& b, const Value* lengths, const Size& keys) {
  return b.less(b.iota(keys), b.along_axis(b.cast(lengths, DType::Int64), 0, 4));
}

const Value* range_mask(Builder& b, const Value* ranges, const Size& keys) {
  if (ranges == nullptr) return nullptr;
  const auto bound = [&](int which) { return b.unsqueeze(b.slice(ranges, 2, which, 1), {1}); };
  const Value* key = b.cast(b.iota(keys), DType::Int32);
  return restrict_mask(b, b.less_equal(bound(0), key), b.less(key, bound(1)));
}

const Value* zero_blind_rows(Builder& b, const Value* x, const Value* mask) {
  return mask == nullptr ? x : b.select(sees_a_key(b, mask), x, 0);
}

}  // namespace offramp::ops
