#include "backends/cuda/schedule/product_offers.h"

#include <algorithm>

#include "backends/cuda/fuse/preludes.h"
#include "backends/cuda/gemm/dot_products.h"
#include "backends/cuda/gemm/sm90.h"
#include "backends/cuda/gemm/stream.h"
#include "backends/cuda/libraries/offers.h"
#include "backends/cuda/loops/loops.h"
#include "backends/cuda/lower/operators.h"

namespace offramp::cuda {
namespace {

void append(Offers& offers, Offers more) { std::ranges::move(more, std::back_inserter(offers)); }

Offer plain_offer(const Group& group, const Workshop& workshop) {
  const Size depth = depth_of(*group.anchor);
  const Size results = product(group.anchor->output()->shape());
  Offer offer = pointwise_offers(group, workshop)[0];
  offer.variant.cost = {
      {{3}, {0.1, {depth}}, {1 / (workshop.target.multiprocessors * 2e3), {results, depth}}}};
  return offer;
}

/// Those that read weights of the product's own type from memory.
Offers dense_offers(const Group& group, const Workshop& workshop) {
  Offers offers = wgmma_offers(group, workshop);
  // A library may take long over sizes that are new to it, so it gets none that we can serve well.
  const bool has_rivals = !offers.empty();
  for (Offer& offer : library_product_offers(group, workshop)) {
    offer.variant.serves_only_prepared = offer.variant.serves_only_prepared || has_rivals;
    offers.push_back(std::move(offer));
  }
  return offers;
}

/// With very many rows it pays to unpack the weights for one call. That takes scratch memory, so
/// it is not done for the largest weights if they have other kernels.
Offers unpacking_offers(const Group& group, const Workshop& workshop, bool has_rivals) {
  constexpr std::size_t kMaxBytes = 256 << 20;
  constexpr std::int64_t kManyRows = 512;
  const Type& weights = group.parts[0].stored[0]->type;
  const std::size_t bytes = byte_count(weights.dtype, evaluate(weights.shape));
  if (has_rivals && bytes > kMaxBytes) return {};
  Offer unpack = pointwise_offers(group.parts[0], workshop)[0];
  unpack.variant.cost = {{{2 + static_cast<double>(bytes) / 2e6}}};
  Offers offers = after(unpack, dense_offers(group.parts[1], workshop));
  if (!has_rivals) return offers;
  const Size rows = rows_of(group.anchor->output());
  for (Offer& offer : offers) offer.variant.conditions.push_back(rows - kManyRows);
  return offers;
}

}  // namespace

Offers product_offers(const Group& group, const Workshop& workshop) {
  Offers offers = stream_offers(group, workshop);
  if (has_prologue(group)) {
    Offers apart = after(likeliest_reduction_offer(group.parts[0], workshop),
                         product_offers(group.parts[1], workshop));
    for (Offer& offer : apart) yield_few_rows(offer, kMostKeptRows / 2, group, workshop);
    append(offers, std::move(apart));
    return offers;
  }
  if (group.parts.empty()) {
    Offers dense = dense_offers(group, workshop);
    for (Offer& offer : dense) yield_few_rows(offer, kMostKeptRows, group, workshop);
    append(offers, std::move(dense));
  } else {
    const bool streams = !offers.empty();
    if (!streams) offers.push_back(dot_products_offer(group, workshop));
    append(offers, unpacking_offers(group, workshop, streams));
  }
  offers.insert(offers.begin(), plain_offer(group, workshop));
  return offers;
}

}  // namespace offramp::cuda
