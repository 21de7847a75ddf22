#include "import/onnx/provenance.h"

#include <algorithm>

#include "import/traceback.h"

namespace offramp::onnx {
namespace {

/// "['', 'encoder', 'encoder.fc', 'linear_1']" lists the enclosing modules and then the node.
std::string module_from_scopes(std::string_view scopes) {
  const std::size_t end = scopes.rfind("', '");
  if (end == std::string_view::npos || end == 0) return "";
  const std::size_t begin = scopes.rfind('\'', end - 1) + 1;
  return std::string(scopes.substr(begin, end - begin));
}

/// The TorchScript exporter names a node "/encoder/layer.0/fc/Gemm". It repeats a container's name
/// in its children's: "/layer1/layer1.0/conv1/Conv".
std::string module_from_name(std::string_view name) {
  if (!name.starts_with('/')) return "";
  std::string module;
  std::string_view previous;
  for (std::size_t begin = 1, end = 0; (end = name.find('/', begin)) != std::string_view::npos;
       begin = end + 1) {
    const std::string_view part = name.substr(begin, end - begin);
    const bool repeats = !previous.empty() && part.starts_with(std::string(previous) + '.');
    if (!module.empty()) module += '.';
    module += part.substr(repeats ? previous.size() + 1 : 0);
    previous = part;
  }
  return module;
}

}  // namespace

Source source_of(const std::string& name, const NodeDef& node,
                 std::map<std::string, std::string> metadata) {
  // A model that was translated from Relax says what each node stands for.
  if (metadata.contains("offramp.op")) {
    return {.name = name,
            .op = metadata["offramp.op"],
            .module = metadata["offramp.module"],
            .location = metadata["offramp.location"]};
  }
  Source source = {.name = name, .op = node.op};
  if ((node.op == "Conv" || node.op == "Gemm" || node.op == "MatMul") && !node.inputs.empty()) {
    source.operand = node.inputs[0];
  }
  // An unnamed node goes by its first result, which is how viewers show it.
  const auto first = std::ranges::find_if_not(node.outputs, &std::string::empty);
  if (name.empty() && first != node.outputs.end()) source.name = *first;
  source.module = module_from_scopes(metadata["pkg.torch.onnx.name_scopes"]);
  if (source.module.empty()) source.module = module_from_name(name);
  source.location = location_from_trace(metadata["pkg.torch.onnx.stack_trace"]);
  return source;
}

}  // namespace offramp::onnx
