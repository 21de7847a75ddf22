#include "cli/trtexec.h"

#include <algorithm>

#include "backends/tensorrt/options.h"
#include "cli/trtexec_flags.h"
#include "compiler/compiled_model.h"
#include "compiler/plan_files.h"
#include "support/files.h"
#include "support/log.h"

namespace offramp::cli {
namespace {

ShapeRanges fixed_ranges(const NamedShapes& shapes) {
  ShapeRanges ranges;
  for (const auto& [name, shape] : shapes) ranges[name] = {shape, shape, shape};
  return ranges;
}

/// An input with only --shapes, or only --optShapes, is fixed at that shape.
ShapeRanges ranges_to_build(const TrtexecFlags& flags) {
  ShapeRanges ranges = fixed_ranges(flags.opt_shapes);
  for (const NamedShapes* bounds : {&flags.min_shapes, &flags.max_shapes}) {
    for (const auto& [name, shape] : *bounds) {
      if (!flags.min_shapes.contains(name) || !flags.max_shapes.contains(name) ||
          !ranges.contains(name)) {
        fail<OptionError>("a range for {} needs all of --minShapes, --optShapes and --maxShapes",
                          in_quotes(name));
      }
      ranges[name] = {flags.min_shapes.at(name), ranges[name].opt, flags.max_shapes.at(name)};
    }
  }
  ranges.merge(fixed_ranges(flags.shapes));
  return ranges;
}

/// trtexec's flags each allow a precision, so the narrowest that can be right is taken.
std::string choose_precision(const TrtexecFlags& flags) {
  const bool allows_int8 = flags.has("--int8") || flags.has("--best");
  const bool allows_fp16 = flags.has("--fp16") || flags.has("--best");
  const bool allows_8_bits = allows_int8 || flags.has("--fp8");
  if (flags.has("--stronglyTyped") && (allows_8_bits || allows_fp16 || flags.has("--bf16"))) {
    fail<OptionError>("--stronglyTyped keeps the model's own types, so it takes no precision");
  }
  if (allows_8_bits && (flags.has("--calib") || flags.has("--samples"))) {
    return allows_int8 ? "int8" : "fp8";
  }
  std::string floats = flags.has("--noTF32") ? "fp32" : "tf32";
  if (flags.has("--bf16")) floats = "bf16";
  if (allows_fp16) floats = "fp16";
  if (allows_8_bits) {
    log(LogLevel::Warning,
        "with neither --calib nor --samples there are no ranges to quantize by, so only what the "
        "model quantizes itself is in 8 bits, and the rest is in {}",
        floats);
  }
  return floats;
}

/// Without the settings that only tune TensorRT. Those for which it is needed, as a DLA, stay.
Options untuned(Options options) {
  options.workspace_limit.reset();
  options.optimization_level = options.timing_iterations = options.auxiliary_streams = std::nullopt;
  options.sparsity = false;
  return options;
}

/// A command line that was written for a GPU should still give a program where there is none.
void drop_idle_tuning(const std::string& model, Options& options) {
  const std::vector<std::string> settings = tensorrt::builder_settings_in(options);
  if (settings.empty() || !tensorrt::builder_settings_in(untuned(options)).empty()) return;
  const Report report = CompiledModel::explain(model, {.backends = options.backends,
                                                       .target = options.target,
                                                       .shapes = options.shapes,
                                                       .device = options.device});
  if (std::ranges::count(report.regions, tensorrt::kName, &Report::Region::backend) > 0) return;
  Options on_tensorrt = options;
  on_tensorrt.backends.clear();
  tensorrt::validate_builder_settings(on_tensorrt);
  log(LogLevel::Warning, "no node goes to TensorRT, so its settings are left out: {}",
      fmt::join(settings, ", "));
  options = untuned(options);
}

Options options_to_build(const TrtexecFlags& flags) {
  Options options = flags.options;
  options.shapes = ranges_to_build(flags);
  options.precision = choose_precision(flags);
  options.dla_gpu_fallback = options.dla_core && flags.has("--allowGPUFallback");
  if (flags.has("--savePlan")) {
    options.require_full = true;
    if (options.backends.empty()) options.backends = {std::string(tensorrt::kName)};
  }
  drop_idle_tuning(flags.onnx, options);
  return options;
}

Options options_to_load(const TrtexecFlags& flags) {
  if (!flags.given_to_build.empty()) {
    log(LogLevel::Warning, "the engine is built already, so these have no effect: {}",
        fmt::join(flags.given_to_build, ", "));
  }
  return {.version_compatible = flags.options.version_compatible,
          .device = flags.options.device,
          .plugins = flags.options.plugins,
          .cache_dir = flags.options.cache_dir};
}

std::shared_ptr<CompiledModel> open_and_save(const TrtexecFlags& flags, const Request& request) {
  std::shared_ptr<CompiledModel> model =
      flags.has("--onnx") ? CompiledModel::compile(request.model, request.options)
                          : CompiledModel::load(request.model, request.options);
  fmt::print("{}\n", model->report().summary());
  if (flags.has("--savePlan")) model->export_plan(flags.save_plan);
  if (flags.has("--saveEngine")) {
    model->save(flags.save_engine);
    if (has_plan_extension(flags.save_engine) && !flags.has("--savePlan")) {
      log(LogLevel::Warning,
          "{} is a program that only Offramp loads; --savePlan=FILE writes a plan for TensorRT",
          in_quotes(flags.save_engine));
    }
  }
  return model;
}

NamedTensors inputs_to_time(const TrtexecFlags& flags, const Graph& graph) {
  NamedTensors inputs = inputs_for(graph, fixed_ranges(flags.shapes));
  for (const auto& [name, file] : flags.input_files) {
    const auto input = std::ranges::find(inputs, name, &NamedTensors::value_type::first);
    if (input == inputs.end()) {
      fail<OptionError>("--loadInputs names {}, which is not an input", in_quotes(name));
    }
    const Tensor& tensor = input->second;
    const Bytes contents = map_file(file);
    require(contents.view().size() == tensor.byte_count(),
            "--loadInputs: {} has {}, but {} is {} and needs {}", in_quotes(file),
            counted(contents.view().size(), "byte"), in_quotes(name), type_of(tensor),
            tensor.byte_count());
    std::ranges::copy(contents.view(), tensor.data<char>());
  }
  return inputs;
}

}  // namespace

void trtexec(const std::vector<std::string>& arguments) {
  const TrtexecFlags flags = parse_trtexec_flags(arguments);
  if (flags.has("--help")) {
    fmt::print("{}", trtexec_help());
    return;
  }
  if (flags.has("--onnx") == flags.has("--loadEngine")) {
    fail<OptionError>(
        "give either --onnx=FILE or --loadEngine=FILE\n  hint: see offramp trtexec --help");
  }
  if (flags.has("--verbose")) set_log_level(LogLevel::Debug);

  Request request = {.model = flags.has("--onnx") ? flags.onnx : flags.load_engine,
                     .profile = flags.has("--dumpProfile")};
  for (const std::string& output : {flags.save_engine, flags.save_plan}) {
    check_output_path({.model = request.model, .output = output});
  }
  request.options = flags.has("--onnx") ? options_to_build(flags) : options_to_load(flags);
  if (flags.has("--skipInference")) {
    open_and_save(flags, request);
    return;
  }
  const auto open = [&] {
    const std::shared_ptr<CompiledModel> model = open_and_save(flags, request);
    return Workload{model, inputs_to_time(flags, model->graph())};
  };
  bench_workload(request, open, flags.schedule);
}

}  // namespace offramp::cli
