#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"
#include "offramp/operators.h"
#include "ops/builder.h"

// The ONNX operators that users add.

namespace offramp::onnx {

/// A node, as a user's operator sees it.
struct ExtensionCall {
  /// Its inputs, as `input_0` and so on, and then the attributes that are tensors.
  std::vector<std::pair<std::string, const Value*>> tensors;
  offramp::Attributes attributes;

  /// The types that the model declares for its outputs. Fails if it leaves any open.
  std::function<Types()> declared_results;
};

using Extension = std::function<Values(Builder&, const ExtensionCall&)>;

/// `op` is "domain::Operator". It goes before Offramp's own operator of that name.
void add_extension(const std::string& op, Extension extension);

/// Whether there are any, so that a model's bytes do not say all that it means.
bool has_extensions();

}  // namespace offramp::onnx
