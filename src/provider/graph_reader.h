#pragma once

#include "provider/offer.h"
#include "provider/ort.h"

namespace offramp::provider {

/// The nodes are in the order of the graph's own. Those with an operator or a type that Offramp
/// lacks are refused.
Offer read_offer(Ort::ConstGraph graph);

/// Whether Offramp has the operators and element types of a node, and of all the graphs within it.
bool is_known(Ort::ConstNode node);

/// Fails if it has another type.
template <class T>
T value_of(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

/// An operand or a result that is left out has an empty name.
std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& values);

}  // namespace offramp::provider
