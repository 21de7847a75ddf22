#pragma once

#include "ops/builder.h"

namespace offramp::ops {

/// Attention of the tokens of several sequences to keys and values that lie in pages:
///
///   query       [tokens, heads, depth]
///   cache       [pages, 2 (keys, values), key heads, kPageKeys, depth], of the query's type or fp8
///   page_table  int32 [sequences, max pages], each sequence's pages in order
///   starts      int32 [sequences + 1], each sequence's first token, and then the number of tokens
///   ranges      int32 [tokens, 2], the first key of its sequence that a token sees, and their end
///   sinks       [heads], if `has_sinks`: a logit that joins the softmax's denominator
///   masks       optional, and stretch to [tokens, heads, max pages * kPageKeys]. Of two, the first
///               is bool, and the second is added to the scores.
///
/// It gives [tokens, heads, depth], with zeros for a token that sees no key. What a page holds
/// outside the ranges of its sequence may be anything. Ranges and pages that do not exist are
/// clamped to those that do. If `starts` do not ascend from 0 to `tokens`, the result is undefined.
struct PagedAttention {
  static constexpr std::string_view name = "paged_attention";
  static constexpr std::int64_t kPageKeys = 64;
  static constexpr std::size_t kQuery = 0, kCache = 1, kPageTable = 2, kStarts = 3, kRanges = 4,
                               kSinks = 5;

  double scale = 1;
  double softcap = 0;  ///< If positive, tanh keeps the scores below it before they are masked.
  bool has_sinks = false;
  OFFRAMP_FIELDS(scale, softcap, has_sinks);

  std::size_t first_mask() const { return kSinks + (has_sinks ? 1 : 0); }

  Facts facts() const { return kLayer; }
  Role role(std::size_t operand) const;
  Flops flops(const Node& node) const;

  Types infer(Operands& in) const;

  /// It gathers a whole table's keys for each token, so it suits only small sizes.
  Values decompose(Builder& b, const Values& in) const;
};

using PagedAttentionOps = OpList<PagedAttention>;

/// Int32 [tokens]: the sequence that each token belongs to.
const Value* sequences_of_tokens(Builder& b, const Value* starts, const Size& tokens);

}  // namespace offramp::ops
