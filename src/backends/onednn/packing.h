#pragma once

#include "backends/onednn/constants.h"
#include "backends/onednn/copy.h"
#include "backends/onednn/planner.h"

namespace offramp::onednn {

/// Has `create` describe a primitive for an arrangement of its weights, and adds the weights in
/// that to `arguments`. `plain` describes them as they are in row-major order.
///
/// Constants are packed only once: an arrangement that other sizes have had goes before oneDNN's
/// choice, if the same kernels take it.
template <class Create>
auto with_packed_weights(Planner& planner, const Value* weights, const Description& plain,
                         std::map<int, View>& arguments, const Create& create) {
  Plan& plan = planner.plan();
  View& packed = arguments[DNNL_ARG_WEIGHTS];
  const Value* constant = Constants::source_of(weights);
  // To pack a matrix at each call would cost as much as the product.
  const bool stays = constant == nullptr && plain.get_ndims() == 2;
  auto chosen = create(stays ? plain : any_arrangement(plain));
  if (constant == nullptr) {
    const View given = arranged(plan, planner.view(weights));
    packed = plain == chosen.weights_desc() ? given : allocate(plan, chosen.weights_desc());
    if (packed != given) add_reorder(plan, given, plain, packed, chosen.weights_desc());
    return chosen;
  }
  const std::optional<Description> known = planner.constants().known_arrangement(constant, plain);
  // The arrangement of codes also says which of their sums it holds.
  if (known && *known != chosen.weights_desc() &&
      plain.get_data_type() == dnnl::memory::data_type::f32) {
    try {
      const auto thrifty = create(*known);
      if (std::string_view(thrifty.impl_info_str()) == chosen.impl_info_str()) chosen = thrifty;
    } catch (const dnnl::error&) {  // NOLINT(bugprone-empty-catch): no kernel takes that one.
    }
  }
  packed = plan.constant(planner.constants().packed(constant, plain, chosen.weights_desc()));
  return chosen;
}

}  // namespace offramp::onednn
