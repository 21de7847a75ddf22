#include "precision/mode.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/quantization.h"
#include "precision/clipping.h"
#include "support/error.h"

namespace offramp::precision {
namespace {

using enum DType;

constexpr auto kModes = std::to_array<Mode>({
    {"fp32", Float32, {}, 1e-4},
    {"tf32", Float32, {}, 0.01},
    {"fp16", Float16, {}, 0.01},
    {"bf16", BFloat16, {}, 0.05},
    {"int8", Float16, Int8, 0.1},
    {"fp8", Float16, Float8E4M3, 0.15},
    {"int8_weights", Float16, Int8, 0.1, true},
    {"fp8_weights", Float16, Float8E4M3, 0.15, true},
    {"int4", Float16, Int4, 0.3, true, 64},
    {"fp4", Float16, Float4E2M1, 0.3, true, 16},
});

}  // namespace

const Mode& find_mode(std::string_view name) {
  const auto* mode = std::ranges::find(kModes, name, &Mode::name);
  if (mode != kModes.end()) return *mode;
  std::vector<std::string_view> names;
  std::ranges::transform(kModes, std::back_inserter(names), &Mode::name);
  fail<OptionError>("precision is {}, but must be one of {}", in_quotes(name),
                    fmt::join(names, ", "));
}

double tolerance_of(const Graph& graph) {
  double tolerance = 1e-4;
  for (const Node& node : graph.nodes()) {
    // A value near a tie may round to either code.
    if (node.op.as<ops::Quantize>()) {
      tolerance = std::max(tolerance, is_float(node.output()->dtype()) ? 0.15 : 0.05);
    }
    for (const Value* output : node.outputs) {
      if (output->dtype() == DType::Float16) tolerance = std::max(tolerance, 1e-2);
      if (output->dtype() == DType::BFloat16) tolerance = std::max(tolerance, 5e-2);
    }
    for (const auto& body : node.bodies) tolerance = std::max(tolerance, tolerance_of(*body));
  }
  return tolerance;
}

void validate(const Options& options) {
  const auto needs = [](bool is_given, std::string_view option, bool is_met,
                        std::string_view what) {
    if (is_given && !is_met) fail<OptionError>("{} needs {}", option, what);
  };
  const double max_error = options.max_error.value_or(0);
  if (!std::isfinite(max_error) || max_error < 0) {
    fail<OptionError>("max_error is {}, but must be finite and not negative", max_error);
  }
  const bool has_samples = !options.samples.empty();
  needs(max_error > 0, "max_error", has_samples, "samples to measure the error on");

  const Mode& mode = find_mode(options.precision);
  for (const auto& [option, is_given] : {std::pair("fp32_ops", !options.fp32_ops.empty()),
                                         {"fp32_nodes", !options.fp32_nodes.empty()},
                                         {"fp32_modules", !options.fp32_modules.empty()},
                                         {"samples", has_samples}}) {
    needs(is_given, option, mode.floats != Float32, "a lower precision, such as fp16");
  }
  for (const auto& [option, names] : {std::pair("float_ops", &options.float_ops),
                                      {"float_nodes", &options.float_nodes},
                                      {"float_modules", &options.float_modules}}) {
    needs(!names->empty(), option, mode.codes.has_value(), "a quantized precision, such as int8");
  }
  const bool has_table = !options.calibration.empty();
  const bool has_method = !options.calibration_method.empty();
  needs(has_table, "calibration", mode.quantizes_activations(), "the precision int8 or fp8");
  needs(has_method, "calibration_method", mode.quantizes_activations(),
        "the precision int8 or fp8");
  needs(has_method, "calibration_method", has_samples && !has_table, "samples, and no table");
  [[maybe_unused]] const Clipping checked(options.calibration_method);
  needs(options.refittable, "refittable", !mode.codes,
        "a precision of 16 bits or more, since scales depend on the weights");
}

}  // namespace offramp::precision
