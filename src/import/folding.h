#pragma once

#include "ops/builder.h"

namespace offramp {

/// A builder that adds its nodes where `builder` does, and evaluates arithmetic on sizes and small
/// constants as it goes, since importers need the results to make sense of later nodes.
Builder folding(Builder& builder);

}  // namespace offramp
