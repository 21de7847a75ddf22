#include "cli/cli.h"

#include <CLI/CLI.hpp>

#include <cstdio>

#include "cli/commands.h"
#include "cli/trtexec.h"
#include "compiler/options/options.h"
#include "support/error.h"
#include "support/files.h"
#include "support/log.h"

namespace offramp::cli {
namespace {

constexpr int kJobFailed = 1;
constexpr int kWrongUsage = 2;

/// Only those whose names start with `prefix`.
void add_options(CLI::App& command, Options& options, std::string_view prefix = "") {
  for (const OptionSpec& spec : option_specs()) {
    if (spec.flag.empty() || !spec.name.starts_with(prefix)) continue;
    const std::string flag(spec.flag);
    const std::string help(spec.help);
    const auto set = [&](const std::vector<std::string>& values) {
      for (const std::string& value : values) set_option(options, spec, value);
    };
    CLI::Option* option =
        spec.placeholder.empty()
            ? command.add_flag_callback(
                  flag, [set] { set({""}); }, help)
            : command.add_option_function<std::vector<std::string>>(flag, set, help)
                  ->type_name(std::string(spec.placeholder))
                  ->allow_extra_args(false);
    if (prefix.empty()) option->group("Compile options");
  }
}

void add_input_options(CLI::App& command, Request& request) {
  command.add_option("--input", request.input_files, "One input, from a NumPy file")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false);
  command.add_option("--inputs", request.input_archive, "Inputs by name, from a NumPy archive")
      ->type_name("FILE.npz");
}

void add_page_option(CLI::App& command, Request& request) {
  command.add_option("--html", request.page, "Also write a page that draws the graph")
      ->type_name("FILE.html");
}

void describe_commands(CLI::App& app, Request& request, void (*&chosen)(const Request&)) {
  const auto add = [&](const char* name, const char* help, void (*command)(const Request&)) {
    CLI::App* added =
        app.add_subcommand(name, help)->callback([&chosen, command] { chosen = command; });
    if (command == doctor || command == inspect || command == export_triton || command == cache)
      return added;
    added
        ->add_option("MODEL", request.model,
                     "An .onnx or .pt2 model, an .ofr program, or a TensorRT plan")
        ->required();
    added->add_flag("-v,--verbose", request.verbosity, "Show progress; twice, every detail");
    add_options(*added, request.options);
    return added;
  };

  CLI::App* command = add("run", "Run a model, compiling it first unless it is an .ofr file", run);
  add_input_options(*command, request);
  command->add_option("-o,--output", request.output, "Where to save the outputs")
      ->type_name("FILE.npz");

  command = add("compile", "Compile a model to an .ofr file, or to a bare TensorRT .plan", compile);
  command->add_option("-o,--output", request.output, "Where to save the program")
      ->type_name("FILE.ofr")
      ->required();
  command->add_flag("--json", request.json, "Print the whole report as JSON");

  command = add("explain", "Say where each node would go and why, and build nothing", explain);
  command->add_flag("--json", request.json, "Print the whole report as JSON");
  add_page_option(*command, request);

  command = add("calibrate", "Measure a model on samples, for int8 and fp8", calibrate);
  command->add_option("-o,--output", request.output, "Where to save the table")
      ->type_name("FILE.json")
      ->required();

  command = add("verify",
                "Compare a model's results with the reference, and find the node to blame", verify);
  add_input_options(*command, request);
  command->add_option("--expected", request.expected, "Compare with these outputs instead")
      ->type_name("FILE.npz");
  command
      ->add_option("--atol", request.atol, "The difference that is always allowed (default: 1e-6)")
      ->check(CLI::NonNegativeNumber);
  command
      ->add_option("--rtol", request.rtol,
                   "What is allowed besides, as a share of an output's largest magnitude (default: "
                   "1e-4 in fp32, and more in a lower precision)")
      ->check(CLI::NonNegativeNumber);
  command
      ->add_option("-o,--output", request.output,
                   "Where to save the subgraph that shows a mismatch")
      ->type_name("FOLDER");

  command = add("bench", "Time a model, on given inputs or on seeded ones", bench);
  add_input_options(*command, request);
  command
      ->add_option("--iterations", request.iterations,
                   "Timed calls (default: 200, or 5 seconds' worth)")
      ->check(CLI::PositiveNumber);
  command->add_flag("--profile", request.profile, "Also time each layer, by the model's own names");
  command->add_flag("--json", request.json, "Print the figures as JSON");
  add_page_option(*command, request);

  command = add("refit", "Give other weights to a program that is refittable", refit);
  command
      ->add_option("WEIGHTS", request.weights,
                   "A .safetensors file or its sharded index, an .npz, a LoRA, or a model")
      ->required();
  command->add_option("-o,--output", request.output, "Where to save the program")
      ->type_name("FILE.ofr")
      ->required();

  command = add("inspect", "Say what an .ofr file holds, and load none of it", inspect);
  command->add_option("FILE", request.model, "An .ofr program")->required();
  command->add_flag("--json", request.json, "Print it as JSON");

  command = add("export-triton", "Add a program to a model repository for Triton Inference Server",
                export_triton);
  command->add_option("MODEL", request.model, "An .ofr program")->required();
  command->add_option("DIR", request.output, "The repository, which may be new")->required();
  command->add_option("--name", request.name, "The model's name (default: the file's)");
  command
      ->add_option("--instances", request.instances,
                   "Calls or sequences at a time, on each GPU (default: 1, or 4 with state)")
      ->check(CLI::PositiveNumber);
  command
      ->add_option("--max-batch-size", request.max_batch_size,
                   "The most rows of a merged call (default: the program's limit, or 64)")
      ->check(CLI::PositiveNumber);

  command = add("cache", "List what the cache holds, or clear it", cache);
  command->add_option("ACTION", request.action, "What to do (default: list)")
      ->check(CLI::IsMember({"list", "clear"}));
  command->add_flag("--json", request.json, "Print the list as JSON");
  add_options(*command, request.options, "cache_");

  add("doctor", "Say what was found here, and how to get what is missing", doctor);

  // Only for the help: these read their arguments themselves.
  app.add_subcommand("serve", "Serve a model over HTTP, by the Open Inference Protocol");
  app.add_subcommand("trtexec", "Compile and time a model, with the flags of NVIDIA's trtexec");
  app.add_subcommand("torchtrtc", "Compile TorchScript, with the arguments of torchtrtc");
}

int parse_and_run(const std::vector<std::string>& arguments) {
  const std::string first = arguments.empty() ? "" : arguments[0];
  if (first == "trtexec") {
    trtexec({arguments.begin() + 1, arguments.end()});
    return 0;
  }
  if (first == "serve") {
    fail(
        "the server runs on Ray, and this is the native command\n"
        "  hint: install Offramp's Python package with its ray extra, and run "
        "python -m offramp serve");
  }
  if (first == "torchtrtc") {
    fail(
        "only PyTorch reads TorchScript, and this is the native command\n"
        "  hint: install Offramp's Python package with its torch extra, and run "
        "python -m offramp torchtrtc");
  }
  CLI::App app(
      "Offramp runs a model on TensorRT or on its own kernels, and says where each node went.",
      "offramp");
  app.set_version_flag("--version", "offramp " OFFRAMP_VERSION);
  app.require_subcommand(0, 1);
  Request request;
  void (*command)(const Request&) = nullptr;
  describe_commands(app, request, command);
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    fail<OptionError>("{}\n  hint: see offramp --help", error.what());
  }
  if (command == nullptr) {
    fmt::print(stderr, "{}", app.help());
    return kWrongUsage;
  }
  if (request.verbosity > 0)
    set_log_level(request.verbosity > 1 ? LogLevel::Debug : LogLevel::Info);
  command(request);
  return 0;
}

}  // namespace

int main(const std::vector<std::string>& arguments) {
  try {
    const int status = parse_and_run(arguments);
    if (std::fflush(stdout) != 0) fail("cannot write the result: {}", last_system_error());
    return status;
  } catch (const OptionError& error) {
    write_log(LogLevel::Error, error.what());
    return kWrongUsage;
  } catch (const std::bad_alloc&) {
    write_log(LogLevel::Error, "out of memory");
  } catch (const std::exception& error) {
    write_log(LogLevel::Error, error.what());
  }
  return kJobFailed;
}

}  // namespace offramp::cli
