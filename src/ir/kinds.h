#pragma once

#include "ir/graph.h"

namespace offramp {

template <class... Ops>
bool is_one_of(const Op& op) {
  return (op.as<Ops>() || ...);
}

template <class... Ops>
bool is_one_of(const Node& node) {
  return is_one_of<Ops...>(node.op);
}

}  // namespace offramp
