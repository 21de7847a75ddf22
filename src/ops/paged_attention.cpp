#include "ops/paged_attention.h"

#include "ops/attention.h"
#include "ops/indexing.h"

namespace offramp::ops {
namespace {

/// [tokens, max pages]: the pages of each token's sequence.
const Value* pages_of_tokens(Builder& b, const Values& in) {
  const Value* table = in[PagedAttention::kPageTable];
  const auto clamped = [&](const Value* x, const Size& count) {
    return b.max(b.min(x, b.sizes({count - 1}, {}, DType::Int32)), 0);
  };
  const Value* sequences = sequences_of_tokens(b, in[PagedAttention::kStarts], in[0]->shape()[0]);
  return clamped(b.call(Gather{}, {table, clamped(sequences, table->shape()[0])}),
                 in[PagedAttention::kCache]->shape()[0]);
}

}  // namespace

const Value* sequences_of_tokens(Builder& b, const Value* starts, const Size& tokens) {
  const Value* ends = b.slice(starts, 0, 1, starts->shape()[0] - 1);
  const Value* numbers = b.cast(b.along_axis(b.iota(tokens), 0, 2), DType::Int32);
  const Value* ended = b.cast(b.less_equal(ends, numbers), DType::Int32);
  return b.squeeze(b.reduce(ReduceKind::Sum, ended, {1}), {1});
}

Role PagedAttention::role(std::size_t operand) const {
  if (operand <= kCache) return Role::Data;
  if (operand <= kRanges) return Role::Selector;
  return operand < first_mask() ? Role::Setting : Role::Mask;
}

Flops PagedAttention::flops(const Node& node) const {
  return flops_over(node.output()->shape(), {4, node.input(kPageTable)->shape()[1] * kPageKeys});
}

Types PagedAttention::infer(Operands& in) const {
  in.expect_count(first_mask(), first_mask() + 2);
  in.expect_float(kQuery);
  in.expect_rank(kQuery, 3);
  in.expect_rank(kCache, 5);
  in.expect_rank(kPageTable, 2);
  const Shape& query = in[kQuery].shape;
  const Shape& cache = in[kCache].shape;
  const Shape& table = in[kPageTable].shape;
  const DType stored = in[kCache].dtype;
  require(stored == in[kQuery].dtype || stored == DType::Float8E4M3,
          "the cache must hold {} or {}, but is {}", in[kQuery].dtype, DType::Float8E4M3,
          in[kCache]);
  in.expect_type(kCache, {stored, {cache[0], 2, cache[2], kPageKeys, query[2]}});
  in.expect_type(kPageTable, {DType::Int32, table});
  in.expect_type(kStarts, {DType::Int32, {table[0] + 1}});
  in.expect_type(kRanges, {DType::Int32, {query[0], 2}});
  in.at_most(1, cache[0], "the number of pages");
  in.at_most(1, table[0], "the number of sequences");
  in.at_most(1, table[1], "the number of a sequence's pages");
  in.at_most(1, cache[2], "the number of key heads");
  in.equal(floor_div(query[1], cache[2]) * cache[2], query[1], "whole groups and the query heads");
  if (has_sinks) {
    in.expect_float(kSinks);
    in.expect_type(kSinks, {in[kSinks].dtype, {query[1]}});
  }
  for (std::size_t index = first_mask(); index < in.size(); ++index) {
    const bool is_bool = in[index].dtype == DType::Bool;
    if (!is_bool) in.expect_float(index);
    require(in.size() < first_mask() + 2 || is_bool == (index == first_mask()),
            "of two masks, the first must hold bool and the second floats");
    in.expect_stretches_to(index, {query[0], query[1], table[1] * kPageKeys});
  }
  return {in[kQuery]};
}

// Each token is an item of a dense batch.
Values PagedAttention::decompose(Builder& b, const Values& in) const {
  const Shape& shape = in[kQuery]->shape();
  const DType dtype = in[kQuery]->dtype();
  const Size keys = in[kPageTable]->shape()[1] * kPageKeys;
  const Value* pages = b.cast(b.call(Gather{}, {in[kCache], pages_of_tokens(b, in)}), dtype);
  Values operands = {b.unsqueeze(in[kQuery], {2})};
  for (const int part : {0, 1}) {
    operands.push_back(b.reshape(b.swap_axes(b.slice(pages, 2, part, 1), 1, 3),
                                 {shape[0], in[kCache]->shape()[2], keys, shape[2]}));
  }
  Attention::Extras extras = {b.unsqueeze(in[kRanges], {1}), has_sinks ? in[kSinks] : nullptr};
  for (const Value* mask : std::span(in).subspan(first_mask())) {
    mask = b.unsqueeze(mask, {2});
    mask->dtype() == DType::Bool ? extras.choice = mask : extras.bias = b.cast(mask, dtype);
  }
  Attention dense = {.scale = scale, .softcap = softcap};
  operands = dense.with_extras(operands, extras);
  return {b.squeeze(b.call(dense, operands), {2})};
}

}  // namespace offramp::ops
