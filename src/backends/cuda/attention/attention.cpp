#include "backends/cuda/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/attention/cache_writes.h"
#include "backends/cuda/attention/decode.h"
#include "backends/cuda/attention/plain.h"
#include "backends/cuda/attention/scores.h"
#include "backends/cuda/attention/sm80.h"
#include "backends/cuda/attention/sm90.h"
#include "backends/cuda/libraries/offers.h"
#include "ops/paged_attention.h"
#include "tensor/dtype.h"

namespace offramp::cuda {
namespace {

constexpr std::int64_t kMaxDepth = 256;
constexpr std::int64_t kMaxPlainQueries = 16;
constexpr std::int64_t kMaxReach = 1 << 29;

/// These skip the later keys whatever they hold, so where the model reads them, another kernel
/// follows. That is slow if it finds fault, which then only an infinity or a NaN must cause.
Offers unchecked_offers(const Group& group, const Workshop& workshop) {
  const auto& op = *group.anchor->op.as<FusedAttention>();
  Offers offers = wgmma_attention_offers(group, workshop);
  if (op.skipping_limit > 0 || op.guard != ops::Guard::NanRows)
    std::ranges::move(library_attention_offers(group, workshop), std::back_inserter(offers));
  if (op.skipping_limit == 0) return offers;
  constexpr double kUnreached = 1e9;
  if (op.skipping_limit < kUnreached || op.keys != op.shape[1]) return {};
  for (Offer& offer : offers) {
    if (!offer.is_library) offer.variant.cost.terms.push_back({2});
    offer.generate = [&group, &workshop, first = offer.generate] {
      return first() + amend_attention(group, workshop);
    };
  }
  return offers;
}

bool suits_mma(const Node& node, const Size& depth, const Target& target) {
  return target.arch().has_mma && is_half(node.input(0)->dtype()) &&
         depth.constant() * bit_width(node.input(1)->dtype()) % 128 == 0;
}

bool has_dense_kernel(const Node& node, const ops::Attention& op, const Target& target) {
  const Shape& query = node.input(0)->shape();
  const std::optional<float> limit = skipping_limit(node);
  if (node.input(2)->shape()[3] != query[3] || !std::isfinite(op.scale + op.softcap) ||
      std::max(op.look_back, op.look_ahead) > kMaxReach || !limit ||
      (op.has_ranges && *limit > 0)) {
    return false;
  }
  // Products outrun the plain kernel, but for a step through a cache that is mostly empty.
  const bool may_step = query[2].is_constant() ? query[2].constant() <= kMaxPlainQueries
                                               : node.input(1)->shape()[2].is_constant();
  return suits_mma(node, query[3], target) || (op.has_ranges && may_step);
}

/// For a group that has no parts.
Offers own_offers(const Group& group, const Workshop& workshop) {
  const auto& op = *group.anchor->op.as<FusedAttention>();
  if (!suits_mma(*group.anchor, op.shape[3], workshop.target))
    return {plain_attention_offer(group, workshop)};
  Offers offers = unchecked_offers(group, workshop);
  std::ranges::move(mma_attention_offers(group, workshop), std::back_inserter(offers));
  if (op.is_paged && few_queries(op) > 0) {
    offers = after(short_sequences_offer(group, workshop), std::move(offers));
  }
  if (may_decode(op, workshop.symbols)) offers.push_back(decoding_offer(group, workshop));
  for (Offer& offer : offers) offer.depends_on_contents = op.has_ranges;
  return offers;
}

}  // namespace

std::optional<float> skipping_limit(const Node& node) {
  const auto& op = *node.op.as<ops::Attention>();
  if (op.hiding == ops::Hiding::Skip || !op.has_window()) return 0;
  const ops::Attention::Extras extras = op.extras(node.inputs);
  return op.skipping_limit(node.input(0)->shape()[3].constant(), extras.choice != nullptr,
                           extras.bias != nullptr);
}

bool has_attention_kernel(const Node& node, const Target& target) {
  const auto* dense = node.op.as<ops::Attention>();
  const auto* paged = node.op.as<ops::PagedAttention>();
  if (dense == nullptr && paged == nullptr) return false;
  const DType dtype = node.input(0)->dtype();
  const Size& depth = node.input(0)->shape().back();
  if (!(is_half(dtype) || dtype == DType::Float32) || !depth.is_constant() || depth == 0 ||
      depth.constant() > kMaxDepth) {
    return false;
  }
  return dense != nullptr ? has_dense_kernel(node, *dense, target)
                          : std::isfinite(paged->scale + paged->softcap);
}

Offers attention_offers(const Group& group, const Workshop& workshop) {
  if (group.parts.empty()) return own_offers(group, workshop);
  Offers offers = own_offers(group.parts.back(), workshop);
  std::erase_if(offers, [](const Offer& offer) { return offer.is_library; });
  offers = after_other_parts(std::move(offers), group, workshop);
  const Size& depth = group.anchor->output()->shape()[3];
  if (suits_mma(*group.anchor, depth, workshop.target))
    offers.push_back(decoding_offer(group, workshop));
  return offers;
}

}  // namespace offramp::cuda
