#include "backends/cuda/schedule/offers.h"

#include <algorithm>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/gemm/sm90.h"
#include "backends/cuda/libraries/offers.h"
#include "backends/cuda/loops/loops.h"
#include "ops/overwrite.h"

namespace offramp::cuda {
namespace {

Offers product_offers(const Group& group, const Workshop& workshop) {
  const Size depth = depth_of(*group.anchor);
  const Size results = product(group.anchor->output()->shape());
  Offers offers = pointwise_offers(group, workshop);
  offers[0].variant.cost = {
      {{3}, {0.1, {depth}}, {1 / (workshop.target.multiprocessors * 2e3), {results, depth}}}};
  std::ranges::move(wgmma_offers(group, workshop), std::back_inserter(offers));
  // A library may take long over sizes that are new to it, so it gets none that we can serve well.
  const bool has_rivals = offers.size() > 1;
  for (Offer& offer : library_product_offers(group, workshop)) {
    offer.variant.serves_only_prepared = offer.variant.serves_only_prepared || has_rivals;
    offers.push_back(std::move(offer));
  }
  return offers;
}

}  // namespace

Offers offers_for(const Group& group, const Workshop& workshop) {
  if (group.anchor == nullptr) {
    return group.reductions.empty() ? pointwise_offers(group, workshop)
                                    : reduction_offers(group, workshop);
  }
  if (group.anchor->op.as<ops::Overwrite>()) return overwrite_offers(group, workshop);
  if (is_slice_scatter(*group.anchor)) return slice_scatter_offers(group, workshop);
  return is_product(group.anchor->op) ? product_offers(group, workshop)
                                      : attention_offers(group, workshop);
}

}  // namespace offramp::cuda
