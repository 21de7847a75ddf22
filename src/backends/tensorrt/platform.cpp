#include "backends/tensorrt/platform.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "backends/tensorrt/converters/quantization.h"
#include "ops/sampling.h"

namespace offramp::tensorrt {
namespace {

struct Novelty {
  DType dtype;
  std::string_view name;
  int capability;
};

constexpr auto kNovelties = std::to_array<Novelty>({{DType::BFloat16, "bfloat16", 80},
                                                    {DType::Float8E4M3, "float8", 89},
                                                    {DType::Float4E2M1, "float4", 100}});

bool has_type(const Node& node, DType dtype) {
  return std::ranges::count(node.inputs, dtype, &Value::dtype) > 0 ||
         std::ranges::count(node.outputs, dtype, &Value::dtype) > 0;
}

Support check_types(const Node& node, int capability) {
  for (const auto& [dtype, name, least] : kNovelties) {
    if (capability != 0 && capability < least && has_type(node, dtype)) {
      return declined("{} needs a GPU of sm{} or later", name, least);
    }
  }
  return accepted();
}

Support check_version(const Platform& platform, const Node& node) {
  const bool samples_volumes = node.op.as<ops::GridSample>() && node.input(0)->rank() == 5;
  const std::vector<int> least = platform.is_rtx ? std::vector{1, 6} : std::vector{11, 2};
  if (samples_volumes && !platform.version.empty() && parse_version(platform.version) < least) {
    return declined("TensorRT samples grids of 3 axes from {} on", fmt::join(least, "."));
  }
  return accepted();
}

}  // namespace

std::vector<int> parse_version(const std::string& text) {
  std::vector<int> parts;
  std::istringstream stream(text);
  for (int part = 0; stream >> part; stream.ignore()) parts.push_back(part);
  return parts;
}

Support check_on(const Platform& platform, const Node& node) {
  Support support = check_types(node, platform.capability);
  if (support) support = check_version(platform, node);
  if (support && platform.is_rtx) support = check_for_rtx(node);
  for (const auto& body : node.bodies) {
    for (const Node& inner : body->nodes()) {
      if (support) support = check_on(platform, inner);
    }
  }
  return support;
}

}  // namespace offramp::tensorrt
