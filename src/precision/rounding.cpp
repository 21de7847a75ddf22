#include "precision/rounding.h"

#include "precision/grid.h"
#include "support/parallel.h"

namespace offramp::precision {

Rounded round_weights(std::span<const float> weights, Grouping grouping, DType codes,
                      DType scale_type) {
  const Grid grid(codes);
  const std::int64_t lanes = grouping.lanes;
  const std::int64_t span = grouping.members * lanes;
  Rounded result = {std::vector<float>(weights.size()),
                    std::vector<float>(weights.size() / grouping.members)};
  parallel_for(std::ssize(result.scales), grouping.members,
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t index = begin; index < end; ++index) {
                   const std::int64_t first = index / lanes * span + index % lanes;
                   float largest = 0;
                   for (std::int64_t at = first; at < first + span; at += lanes) {
                     largest = std::max(largest, std::abs(weights[at]));
                   }
                   const float scale = result.scales[index] =
                       representable_scale(largest / grid.largest(), scale_type);
                   for (std::int64_t at = first; at < first + span; at += lanes) {
                     result.codes[at] = grid.nearest(weights[at] / scale);
                   }
                 }
               });
  return result;
}

}  // namespace offramp::precision
