#include "backends/cuda/schedule/offers.h"

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/gemm/grouped.h"
#include "backends/cuda/loops/loops.h"
#include "backends/cuda/lower/routing.h"
#include "backends/cuda/schedule/product_offers.h"
#include "ir/kinds.h"
#include "ops/overwrite.h"

namespace offramp::cuda {

Offers offers_for(const Group& group, const Workshop& workshop) {
  if (group.anchor == nullptr) {
    return group.reductions.empty() ? pointwise_offers(group, workshop)
                                    : reduction_offers(group, workshop);
  }
  if (group.anchor->op.as<ops::Overwrite>()) return overwrite_offers(group, workshop);
  if (is_slice_scatter(*group.anchor)) return slice_scatter_offers(group, workshop);
  if (is_one_of<TopOfRow, SortedPairs>(*group.anchor)) return routing_offers(group, workshop);
  if (group.anchor->op.as<RoutedProduct>()) return grouped_offers(group, workshop);
  return is_product(group.anchor->op) ? product_offers(group, workshop)
                                      : attention_offers(group, workshop);
}

}  // namespace offramp::cuda
