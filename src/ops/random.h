#pragma once

#include "ops/builder.h"

// Random numbers are a function of a key and of their place, so these operators are as pure as any.

namespace offramp::ops {

/// `Bits` are of int64, and the others of float32 or float64. `Uniform` may give 0 but never 1,
/// `Normal` has a variance of 1, and `Exponential` has a mean of 1 and is never 0.
OFFRAMP_ENUM(Distribution, Bits, Uniform, Normal, Exponential);

/// (key), an int64 of rank 0. Element i is made from output i of SplitMix64, which starts from that
/// generator's hash of the key.
struct Random {
  static constexpr std::string_view name = "random";
  Distribution distribution = Distribution::Bits;
  Shape shape;
  DType dtype = DType::Int64;
  OFFRAMP_FIELDS(distribution, shape, dtype);

  Types infer(Operands& in) const;
};

/// A key that no other run of any node has had. Importers alone make it: `thread_random_keys`
/// replaces it.
struct FreshKey {
  static constexpr std::string_view name = "fresh_key";
  std::int64_t seed = 0;  ///< If not 0, the model wants the same numbers each time that it starts.
  OFFRAMP_FIELDS(seed);

  Types infer(Operands& /*in*/) const { return {{DType::Int64, {}}}; }
};

/// (logits [rows, vocabulary], temperature float32 [rows], top_k int32 [rows], top_p float32
/// [rows], key int64 [rows, 2]) gives a token int32 [rows], and its log-probability float32 [rows]
/// by the logits as they are.
///
/// A temperature of 0 takes the first of the largest logits. So does a row that has NaN, which
/// counts as largest, or whose largest is not finite; its log-probability is then NaN. Any other
/// draws among the `top_k` likeliest tokens (all, for 0), and among the fewest of those that have
/// `top_p` of their probability. Tokens with equal logits stay or go together. Each token has noise
/// of its own, so a slight change of the logits seldom changes the draw.
struct DrawToken {
  static constexpr std::string_view name = "draw_token";

  Facts facts() const { return {.suits_16_bits = true}; }
  Role role(std::size_t operand) const { return operand == 0 ? Role::Data : Role::Setting; }
  bool is_batch_axis(std::int64_t axis, std::int64_t /*rank*/) const { return axis == 0; }
  Flops flops(const Node& node) const { return node.input(0)->shape(); }

  Types infer(Operands& in) const;
};

using RandomOps = OpList<Random, FreshKey, DrawToken>;

/// The input that holds a call's key, unless the caller gives one. It is a state.
inline constexpr std::string_view kRandomState = "state:offramp.random_key";

/// Draws new numbers each time that it runs. A narrow float type stands for float32.
class Dice {
 public:
  explicit Dice(Builder& b, FreshKey key = {}) : b_(b), key_(key) {}

  const Value* draw(Distribution distribution, const Shape& shape, DType dtype) const;

  /// From `low` up to, but without, `high`, even after rounding to `dtype`.
  const Value* uniform(const Shape& shape, double low, double high, DType dtype) const;

  /// Bool, and true with the `probability` that stretches to it.
  const Value* coins(const Shape& shape, const Value* probability) const;

  /// int64 [rows, count]: columns of `weights` [rows, columns], each as likely as its weight.
  const Value* columns(const Value* weights, const Size& count) const;

 private:
  Builder& b_;
  FreshKey key_;
};

}  // namespace offramp::ops
