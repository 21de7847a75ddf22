#pragma once

#include "offramp/c.h"
#include "offramp/options.h"

struct OfframpOptions : offramp::Options {};

namespace offramp::c {

template <class Handle>
const Handle& or_defaults(const Handle* handle) {
  static const Handle kDefaults = {};
  return handle != nullptr ? *handle : kDefaults;
}

}  // namespace offramp::c
