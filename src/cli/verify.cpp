// offramp verify: compares a program with the reference, and looks for the node to blame.

#include <algorithm>
#include <cmath>

#include "cli/commands.h"
#include "compiler/compiled_model.h"
#include "compiler/contest/seeded_inputs.h"
#include "compiler/extensions.h"
#include "compiler/host_backends.h"
#include "compiler/options/profiles.h"
#include "import/numpy_files.h"
#include "partition/report.h"
#include "precision/convert.h"
#include "precision/interpreter.h"
#include "precision/mode.h"
#include "support/files.h"
#include "support/log.h"
#include "verify/divergence.h"

namespace offramp::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxNodesShown = 12;

NamedTensors run_reference(const Graph& graph, const NamedTensors& inputs) {
  const Graph wide = precision::widen(graph);
  return precision::Interpreter(wide, host_backends(wide, {"reference"})).run(inputs);
}

/// A model is run as it was imported, so that a fault of a pass shows too.
NamedTensors expected_outputs(const Request& request, const CompiledModel& model,
                              const NamedTensors& inputs) {
  if (extension_of(request.expected) == ".npy") {
    const std::vector<Port> ports = model.outputs();
    require(ports.size() == 1,
            "the model has {}, so --expected needs an .npz archive that names them",
            counted(ports.size(), "output"));
    return {{ports[0].name, read_npy(request.expected)}};
  }
  if (!request.expected.empty()) return read_npz(request.expected);
  if (is_program_file(request.model)) return run_reference(model.graph(), inputs);
  return run_reference(import_model(request.model, request.options, find_extension), inputs);
}

std::string describe_difference(const Tensor& actual, const Tensor& expected,
                                const Difference& difference) {
  if (actual.shape() != expected.shape()) {
    return fmt::format("the shape is {}, not {}", actual.shape(), expected.shape());
  }
  if (std::isinf(difference.largest)) return "the infinities or NaNs are not the same";
  return fmt::format("the largest difference is {:.3g}, among values of up to {:.3g}",
                     difference.largest, difference.magnitude);
}

/// Prints a line for each expected output, and returns how many do not match.
std::size_t compare(const NamedTensors& outputs, const NamedTensors& expected,
                    Tolerance tolerance) {
  std::size_t mismatches = 0;
  for (const auto& [name, theirs] : expected) {
    const auto ours = std::ranges::find(outputs, name, &NamedTensors::value_type::first);
    if (ours == outputs.end()) {
      std::vector<std::string> names;
      for (const auto& output : outputs) names.push_back(in_quotes(output.first));
      fail("the model has no output {}; its outputs are {}", in_quotes(name),
           fmt::join(names, ", "));
    }
    const Difference difference = offramp::difference(ours->second, theirs);
    const bool matches = tolerance.allows(difference, ours->second.dtype());
    mismatches += matches ? 0 : 1;
    fmt::print("{} {}: {}\n", in_quotes(name), matches ? "matches" : "differs",
               describe_difference(ours->second, theirs, difference));
  }
  return mismatches;
}

/// Parts go to the back ends that the whole really ran on, whatever their size.
Options options_for_parts(CompiledModel& model) {
  const Report report = model.running_report();
  Options options = model.options();
  options.backends = report.backends;
  std::erase_if(options.backends, [&](const std::string& name) {
    return name == functions::kCustom ||
           std::ranges::count(report.regions, name, &Report::Region::backend) == 0;
  });
  for (const Report::Contest& contest : report.contests) {
    const auto has_won = [&](const std::string& name) { return name == contest.winner; };
    if (contest.nodes.empty()) std::ranges::stable_partition(options.backends, has_won);
  }
  if (options.backends.empty()) options.backends = {"reference"};
  // They are about the first back end.
  if (options.backends[0] != report.backends[0]) {
    options.fallback_ops = options.fallback_nodes = options.fallback_modules = {};
  }
  options.target.clear();
  options.shapes.clear();
  options.profiles.clear();
  options.grow_profiles = false;
  options.require_full = false;
  options.min_block_size = 1;
  return options;
}

void save(TestCase test, const Options& options, Tolerance tolerance, const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  require(!error, "cannot write {}: {}", in_quotes(folder.string()), error.message());
  const fs::path program = folder / "subgraph.ofr";
  const fs::path inputs = folder / "inputs.npz";
  const fs::path expected = folder / "expected.npz";
  CompiledModel(std::move(test.graph), options, choose_backends(options, Purpose::Build), {}, "")
      .save(program);
  write_npz(inputs, test.inputs);
  write_npz(expected, test.expected);
  fmt::print(
      "To see it again:\n  offramp verify {} --inputs {} --expected {} --atol {} --rtol {}\n",
      program.string(), inputs.string(), expected.string(), tolerance.absolute, tolerance.relative);
}

/// An overflow is no error here, since the point is to find where it begins.
NamedTensors run_to_the_end(const std::shared_ptr<const Plan>& plan, const Options& options,
                            const NamedTensors& inputs) {
  return Executor(plan, {.threads = options.threads,
                         .device = static_cast<int>(options.device),
                         .profiles = allowed_profiles(options),
                         .has_overflowed = [](const auto&...) { return false; }})
      .run(inputs);
}

void blame(const Request& request, CompiledModel& model, const NamedTensors& inputs,
           Tolerance tolerance) {
  const Options options = options_for_parts(model);
  const Suspect suspect = [&](const Graph& part, const NamedTensors& given) {
    const Compilation compiled = compile_graph(
        part, options, choose_backends(options, Purpose::Build), {}, {.is_tentative = true});
    return run_to_the_end(compiled.plan, options, given);
  };
  std::optional<TestCase> found = find_divergence(model.graph(), inputs, suspect, tolerance,
                                                  host_backends(model.graph(), {"reference"}));
  if (!found) {
    fmt::print(
        "No node is to blame: compiled again, the optimized graph gives what it does on the "
        "reference back end.\nThat leaves its rounded weights, {}.\n",
        request.expected.empty() ? "the passes, or an engine that was built otherwise"
                                 : "the import, the passes, or the expected outputs");
    if (!model.report().quantized.empty()) {
      fmt::print(
          "It is quantized. With such inputs among the --samples, --max-error finds the layers "
          "that suffer most from that.\n");
    }
    return;
  }
  const NodeList& nodes = found->nodes;
  fmt::print("The first node that diverges is {}.\n", describe(report_entry(*nodes.back())));
  fmt::print("It shows in a subgraph of {}{}\n", counted(nodes.size(), "node"),
             nodes.size() > kMaxNodesShown ? ", which ends:" : ":");
  for (const Node* node : std::span(nodes).last(std::min(nodes.size(), kMaxNodesShown))) {
    fmt::print("  {}\n", describe(report_entry(*node)));
  }
  if (request.output.empty()) return fmt::print("Give -o FOLDER to save it.\n");
  save(std::move(*found), options, tolerance, request.output);
}

/// A program's own graph has its weights rounded already, so only the model shows what that cost.
Tolerance tolerance_for(const Request& request, const CompiledModel& model) {
  Tolerance tolerance = default_tolerance(model.graph());
  const precision::Mode& mode = precision::find_mode(model.options().precision);
  if (!mode.codes || !is_program_file(request.model) || !request.expected.empty()) {
    tolerance.relative = std::max(tolerance.relative, mode.tolerance);
  }
  return {request.atol.value_or(tolerance.absolute), request.rtol.value_or(tolerance.relative),
          tolerance.has_codes};
}

void check_output_folder(const Request& request) {
  if (request.output.empty()) return;
  std::error_code ignored;
  const fs::path folder = request.output;
  if (fs::exists(folder, ignored) && !fs::is_directory(folder, ignored)) {
    fail<OptionError>("the output {} is not a folder", in_quotes(request.output));
  }
  for (const char* name : {"subgraph.ofr", "inputs.npz", "expected.npz"}) {
    for (const std::string& source : {request.model, request.input_archive, request.expected}) {
      if (!fs::equivalent(source, folder / name, ignored)) continue;
      fail<OptionError>("the output would replace {}, which is being read", in_quotes(source));
    }
  }
}

}  // namespace

void verify(const Request& request) {
  check_output_folder(request);
  NamedTensors inputs = read_inputs(request);
  const std::shared_ptr<CompiledModel> model = open_model(request);
  const Graph& graph = model->graph();
  if (inputs.empty() && !Signature(graph).inputs().empty()) {
    if (!request.expected.empty()) fail<OptionError>("--expected needs the inputs that gave it");
    require(is_safe_to_try(graph),
            "this model may not end on made-up inputs\n  hint: give --inputs");
    inputs = seeded_inputs(graph, typical_sizes(graph));
  }
  const Tolerance tolerance = tolerance_for(request, *model);

  const NamedTensors outputs = run_to_the_end(model->running_plan(), model->options(), inputs);
  fmt::print(stderr, "ran on {}\n", describe_running(*model));
  const NamedTensors expected = expected_outputs(request, *model, inputs);
  require(!expected.empty(), "there is no output to compare");
  const std::size_t mismatches = compare(outputs, expected, tolerance);
  std::fflush(stdout);
  if (is_program_file(request.model) && request.expected.empty() &&
      precision::find_mode(model->options().precision).floats != DType::Float32) {
    log(LogLevel::Warning,
        "this compares the program with its own rounded weights, so it does not show what {} "
        "costs\n"
        "  hint: give --expected, or verify the model with the same options",
        model->options().precision);
  }
  if (mismatches == 0) return;
  blame(request, *model, inputs, tolerance);
  std::fflush(stdout);
  fail("{} beyond --atol {} --rtol {}", counted(mismatches, "output"), tolerance.absolute,
       tolerance.relative);
}

}  // namespace offramp::cli
