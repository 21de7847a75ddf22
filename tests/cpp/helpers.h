#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "ir/text/text.h"
#include "ops/operators.h"
#include "support/error.h"
#include "tensor/elements.h"

namespace offramp {

using testing::ElementsAre;
using testing::HasSubstr;

inline Graph parse(const std::string& statements) {
  return parse_graph("graph {\n" + statements + "\n}", operators());
}

/// Equal for graphs that differ only in provenance and in the names of their values.
inline std::string outline(const Graph& graph) {
  return print_graph(graph, operators(), {.provenance = false});
}

inline Tensor floats(const std::vector<float>& values) {
  return make_tensor(DType::Float32, {std::ssize(values)}, values);
}

/// The message of the Error that `function` throws.
template <class Function>
std::string error_of(const Function& function) {
  try {
    function();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace offramp
