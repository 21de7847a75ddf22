#include "backends/cuda/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/attention/sm80.h"
#include "backends/cuda/libraries/offers.h"
#include "backends/cuda/lower/operators.h"

namespace offramp::cuda {
namespace {

constexpr std::int64_t kMaxDepth = 128;
constexpr std::int64_t kMaxReach = 1 << 29;

/// cuDNN skips the later keys whatever they hold, so where the model reads them, a kernel of ours
/// follows it. That is slow if it finds fault, which then only an infinity or a NaN must cause.
Offers library_offers(const Group& group, const Workshop& workshop) {
  const auto& op = *group.anchor->op.as<FusedAttention>();
  if (op.skipping_limit == 0 && op.guard == ops::Guard::NanRows) return {};
  Offers offers = library_attention_offers(group, workshop);
  if (op.skipping_limit == 0) return offers;
  constexpr double kUnreached = 1e9;
  if (op.skipping_limit < kUnreached || op.keys != op.shape[1]) return {};
  for (Offer& offer : offers) {
    offer.generate = [&group, &workshop, first = offer.generate] {
      return first() + amend_attention(group, workshop);
    };
  }
  return offers;
}

}  // namespace

std::optional<float> skipping_limit(const Node& node) {
  const auto& op = *node.op.as<ops::Attention>();
  if (op.hiding == ops::Hiding::Skip || !op.has_window()) return 0;
  const std::span masks = std::span(node.inputs).subspan(3);
  const auto choices = std::ranges::count(masks, DType::Bool, &Value::dtype);
  return op.skipping_limit(node.input(0)->shape()[3].constant(), choices > 0,
                           choices < std::ssize(masks));
}

bool has_attention_kernel(const Node& node, const Target& target) {
  const auto* op = node.op.as<ops::Attention>();
  if (op == nullptr || !target.arch().has_mma) return false;
  if (op->has_ranges || op->has_sinks) return false;
  const DType dtype = node.input(0)->dtype();
  const Size& depth = node.input(0)->shape()[3];
  return is_half(dtype) && depth.is_constant() && depth != 0 && depth.constant() % kChunk == 0 &&
         depth.constant() <= kMaxDepth && node.input(2)->shape()[3] == depth &&
         std::isfinite(op->scale + op->softcap) &&
         std::max(op->look_back, op->look_ahead) <= kMaxReach && skipping_limit(node);
}

Offers attention_offers(const Group& group, const Workshop& workshop) {
  Offers offers = library_offers(group, workshop);
  std::ranges::move(mma_attention_offers(group, workshop), std::back_inserter(offers));
  return offers;
}

}  // namespace offramp::cuda
