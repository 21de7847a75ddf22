#include "compiler/probes.h"

#include <algorithm>

#include "compiler/contest/seeded_inputs.h"
#include "runtime/signature.h"
#include "support/log.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

/// What the graph reads of it, in the graph's order and types.
NamedTensors fitted(const NamedTensors& example, const Signature& signature) {
  const std::map<std::string, Tensor> by_name(example.begin(), example.end());
  NamedTensors inputs;
  for (const Port& port : signature.inputs()) {
    const auto given = by_name.find(port.name);
    if (given != by_name.end())
      inputs.emplace_back(port.name, converted(given->second, port.dtype));
  }
  return inputs;
}

bool are_equal(const NamedTensors& one, const NamedTensors& other) {
  return std::ranges::equal(one, other, [](const auto& ours, const auto& theirs) {
    return ours.second.data() == theirs.second.data() ||
           bytes_of(ours.second) == bytes_of(theirs.second);
  });
}

}  // namespace

std::vector<NamedTensors> probes_for(const Graph& graph, const NamedTensors& example) {
  const Signature signature(graph);
  const NamedTensors given = fitted(example, signature);
  std::vector<NamedTensors> probes;
  Bindings sizes = typical_sizes(graph);
  const auto attempt = [&](std::string_view what, const auto& make) {
    try {
      NamedTensors inputs = make();
      sizes = signature.check_inputs(inputs).sizes;
      if (probes.empty() || !are_equal(inputs, probes.back())) probes.push_back(std::move(inputs));
    } catch (const Error& error) {
      log(LogLevel::Info, "the model does not take {}: {}", what, error.what());
    }
  };
  if (!example.empty()) attempt("its example", [&] { return NamedTensors(given); });
  if (!is_safe_to_try(graph)) return probes;
  for (const Draw draw : {Draw::Usual, Draw::Other}) {
    attempt("seeded inputs", [&] { return seeded_inputs(graph, sizes, given, draw); });
  }
  return probes;
}

}  // namespace offramp
