#pragma once

#include <limits>

#include "ops/builder.h"

// A mask is either bool, and true where a query sees a key, or a float that is added to the
// scores. Where one may be absent, null means that every query sees every key.

namespace offramp::ops {

/// What becomes of a key that a window or a bool mask hides. The three agree while all is finite
/// and small. With `Add` and `Replace` the key's score is raised by, or becomes, `hidden_score`,
/// and its value is weighed like any other. `Skip` is `Add`, but leaves out the keys beyond the
/// window.
OFFRAMP_ENUM(Hiding, Skip, Add, Replace);

/// The queries whose weights are zeros in place of NaN. A blind one's scores are all minus
/// infinity.
OFFRAMP_ENUM(Guard, BlindRows, NanRows, None);

/// A promise about the keys outside the ranges, for a back end that reads them after all: that
/// their values are `Finite`, or even that the masks leave them no weight.
OFFRAMP_ENUM(Outside, Anything, Finite, Masked);

/// Scaled dot-product attention: (query [batch, heads, queries, depth], key [batch, key heads,
/// keys, depth], value [batch, key heads, keys, value depth], and any of `Extras`, in their order).
/// Each key head serves a run of neighbouring query heads.
struct Attention {
  static constexpr std::string_view name = "attention";
  static constexpr std::int64_t kUnbounded = -1;

  double scale = 1;
  double softcap = 0;  ///< If positive, tanh keeps the scores below it before they are masked.
  Size offset = 0;     ///< The position of the first query among the keys.
  /// How many keys a query sees before and after its own position. Causal attention looks 0 ahead.
  std::int64_t look_back = kUnbounded;
  std::int64_t look_ahead = kUnbounded;
  bool finite_mask = false;  ///< A promise that a float mask holds no minus infinity.
  Hiding hiding = Hiding::Skip;
  double hidden_score = -std::numeric_limits<double>::infinity();
  Guard guard = Guard::BlindRows;
  bool has_ranges = false;
  Outside outside = Outside::Anything;
  bool has_sinks = false;
  OFFRAMP_FIELDS(scale, softcap, offset, look_back, look_ahead, finite_mask, hiding, hidden_score,
                 guard, has_ranges, outside, has_sinks);

  /// The operands after the values. Each may be null.
  struct Extras {
    /// Int32 [batch or 1, queries or 1, 2]: the first key of a query, and one past its last. Any
    /// numbers may stand there. Other keys do not exist for that query, whatever `hiding` says, and
    /// those before or after all of a sample's ranges may hold anything. The window and masks apply
    /// inside.
    const Value* ranges = nullptr;
    /// [heads], of any float type: the score of one more key, whose value is zero.
    const Value* sinks = nullptr;
    /// The bool mask and the float one, which stretch to [batch, heads, queries, keys].
    const Value* choice = nullptr;
    const Value* bias = nullptr;
  };

  static constexpr std::size_t kRanges = 3;
  std::size_t sinks_index() const { return kRanges + (has_ranges ? 1 : 0); }
  std::size_t first_mask() const { return sinks_index() + (has_sinks ? 1 : 0); }

  Extras extras(const Values& in) const;

  /// The first three of `in`, and then `extras`, to which the fields are set.
  Values with_extras(const Values& in, const Extras& extras);

  bool has_window() const { return look_back != kUnbounded || look_ahead != kUnbounded; }

  /// The score of a key that is hidden, and not skipped.
  template <class T>
  T hidden(T score) const {
    return static_cast<T>(hiding == Hiding::Replace ? hidden_score : score + hidden_score);
  }

  /// While no query or key has an element larger than this, and all values are finite, the keys
  /// beyond the window add nothing, and may be skipped. Nothing if there is no such limit.
  std::optional<float> skipping_limit(std::int64_t depth, bool has_choice, bool has_bias) const;

  /// The scores after each step before the softmax, and one mask of all that hides a key.
  struct Scores {
    const Value* scaled = nullptr;
    const Value* capped = nullptr;
    const Value* masked = nullptr;
    const Value* mask = nullptr;
  };

  Facts facts() const { return kLayer; }
  Role role(std::size_t operand) const;
  Flops flops(const Node& node) const;

  Types infer(Operands& in) const;
  Values decompose(Builder& b, const Values& given) const;

  /// The first half of the decomposition, for variants that show or change what lies between.
  Scores scores(Builder& b, const Values& in) const;

  /// If not, float16 is decomposed in float32.
  static bool suits_fused_kernels(const Values& in);

  /// For float16 that no kernel will fuse. The products stay in float16, but the scores have the
  /// range that a fused kernel gives them.
  const Value* decompose_with_wide_scores(Builder& b, const Values& given) const;

  /// The window as a mask, for queries at `positions` [..., queries, 1]. Null if it is unbounded.
  const Value* window_mask(Builder& b, const Value* positions, const Size& keys) const;

  /// Moves the window into ranges, for queries at `positions` [batch, queries] of a cache that is
  /// filled to `lengths` [batch, 1].
  const Value* take_ranges(Builder& b, const Value* positions, const Value* lengths);

  /// The steps that follow the scaled product.
  Scores mask_scores(Builder& b, const Values& in, const Value* scaled) const;
};

/// (input [..., depth], cosines, sines), of one rank. The last two stretch to [..., pairs].
/// The first `2 * pairs` features turn in pairs, and the others pass through.
struct RotaryEmbedding {
  static constexpr std::string_view name = "rotary_embedding";
  bool interleaved = false;  ///< Pairs are neighbours, rather than one feature from each half.
  OFFRAMP_FIELDS(interleaved);

  Facts facts() const { return {.suits_16_bits = true}; }

  Types infer(Operands& in) const;
  Values decompose(Builder& b, const Values& in) const;
};

using AttentionOps = OpList<Attention, RotaryEmbedding>;

/// Operands for `op`, with any mask brought to rank 4. It also sets the scale of `op`, by default
/// to 1 / sqrt(depth); if the depth varies, that factor goes into the query instead.
Values attention_operands(Builder& b, Attention& op, std::optional<double> scale,
                          const Values& query_key_value, const Value* mask);

/// [batch, tokens, heads * depth] to [batch, tokens, heads, depth].
const Value* unfold_heads(Builder& b, const Value* x, const Size& heads);

/// [batch, tokens, heads * depth] to [batch, heads, tokens, depth], and back.
const Value* split_heads(Builder& b, const Value* x, const Size& heads);
const Value* merge_heads(Builder& b, const Value* x);

/// Repeats each head of `x` [batch, key heads, tokens, depth] until there are `heads`.
const Value* repeat_heads(Builder& b, const Value* x, const Size& heads);

/// The mask that hides what either hides. `allowed` is bool, and either may be null.
const Value* restrict_mask(Builder& b, const Value* mask, const Value* allowed);

/// Hides the keys from the end of the mask's last axis up to `keys`.
const Value* extend_mask(Builder& b, const Value* mask, const Size& keys);

/// The mask [batch, 1, 1, keys] that shows the first `lengths` [batch] keys.
const Value* length_mask(Builder& b, const Value* lengths, const Size& keys);

/// The mask [batch or 1, 1, queries or 1, keys] that shows the keys within `ranges`, if not null.
const Value* range_mask(Builder& b, const Value* ranges, const Size& keys);

/// Zeroes the rows of `x` [batch, heads, queries, ...] whose query sees no key.
const Value* zero_blind_rows(Builder& b, const Value* x, const Value* mask);

}  // namespace offramp::ops
