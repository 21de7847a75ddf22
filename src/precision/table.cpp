#include "precision/table.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "precision/layers.h"
#include "support/files.h"
#include "tensor/elements.h"
#include "tensor/minifloat.h"

namespace offramp::precision {
namespace {

/// Unlike the digest of the layers' weights, it changes with biases, norms and embeddings too.
std::string digest_of_constants(const Graph& graph) {
  std::string hashes;
  for (const Node& node : graph.nodes()) {
    for (const Value* x : node.inputs) {
      if (!x->constant || !x->constant->origin) continue;
      hashes += fmt::format("{:x} ", hash_bytes(bytes_of(x->constant->tensor)));
    }
  }
  return fmt::format("{:016x}", hash_bytes(hashes));
}

const Activation* find_activation(const std::string& input, const Graph& graph,
                                  const Calibration& table) {
  if (table.tensors.contains(input)) return &table.tensors.at(input);
  for (const Layer& layer : find_layers(graph)) {
    const auto entry = table.layers.find(layer.key);
    if (layer.input()->name == input && entry != table.layers.end()) return &entry->second;
  }
  return nullptr;
}

double root_mean_square(std::span<const float> values) {
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  return std::sqrt(squares / static_cast<double>(values.size()));
}

}  // namespace

Calibration read_table(const Graph& graph, const Options& options) {
  const Bytes text = map_file(options.calibration);
  try {
    Calibration table = parse_calibration(text.view());
    const bool is_judged = !options.samples.empty() || options.max_error == 0;
    require(is_judged || table.weights.empty() ||
                table.weights == digest_of_weights(find_layers(graph)),
            "it was made with other weights\n"
            "  hint: calibrate again, or give samples too, so that its ranges are checked");
    return table;
  } catch (const Error& error) {
    fail("cannot use the calibration {}: {}", in_quotes(options.calibration), error.what());
  }
}

Check check_for(const Graph& graph, const Options& options, const Workbench& workbench,
                double max_error) {
  return {options.precision, max_error, workbench.allows_unsigned, digest_of_constants(graph)};
}

bool covers(const Check& made, const Check& now) {
  return made.precision == now.precision && made.constants == now.constants &&
         (!made.unsigned_codes || now.unsigned_codes);
}

void scale_to_table(NamedTensors& inputs, const Graph& graph, const Calibration& table) {
  for (auto& [name, tensor] : inputs) {
    if (!is_float(tensor.dtype()) || tensor.element_count() == 0) continue;
    const Activation* seen = find_activation(name, graph, table);
    if (seen == nullptr || seen->range > largest_float(DType::Float16)) continue;
    std::vector<float> values = elements<float>(tensor);
    const auto [least, most] = std::ranges::minmax(values);
    double factor = seen->range / std::max(-least, most);
    if (!seen->rms.empty()) {
      factor = std::min(factor, root_mean_square(seen->rms) / root_mean_square(values));
    }
    if (!std::isnormal(factor)) continue;
    for (float& value : values) value *= static_cast<float>(factor);
    tensor = make_tensor(tensor.dtype(), tensor.shape(), values);
  }
}

}  // namespace offramp::precision
