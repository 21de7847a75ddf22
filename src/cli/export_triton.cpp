// Like inspect, it loads nothing, so the machine need not be one that could serve the program.

#include <algorithm>
#include <array>

#include "batching/rows.h"
#include "cli/commands.h"
#include "cli/triton_config.h"
#include "compiler/compiled_model.h"
#include "compiler/options/profiles.h"
#include "runtime/optional_inputs.h"
#include "support/files.h"
#include "support/library.h"
#include "support/log.h"
#include "support/printable.h"

namespace offramp::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLibrary = "libtriton_offramp.so";
constexpr std::int64_t kUsualBatch = 64;
constexpr int kUsualSequences = 4;

struct StoredProgram {
  CompiledModel::Stored usual;
  NamedTensors defaults;
};

StoredProgram read_program(const Bytes& contents, const std::string& path) try {
  ProgramFile file = parse_program_file(contents);
  require(!file.artifacts.contains(kGeneratorKey),
          "it holds a generator, and no plain program\n  hint: serve it with offramp serve");
  const auto defaults = CompiledModel::StoredDefaults::take_from(file.artifacts, {});
  return {CompiledModel::Stored::read(std::move(file), {}),
          defaults ? defaults->values : NamedTensors()};
} catch (const Error& error) {
  fail("cannot export {}: {}", in_quotes(path), error.what());
}

std::int64_t max_batch_size(const batching::Rows& rows, std::optional<int> wanted) {
  if (wanted > rows.most()) {
    fail<OptionError>("--max-batch-size: the program takes at most {} rows", rows.most());
  }
  // An export that was given no limit may still have a vast one, from the types of its indices.
  constexpr std::int64_t kVast = 1 << 16;
  return wanted.value_or(rows.most() < kVast ? rows.most() : kUsualBatch);
}

void add_optional_inputs(TritonConfig& config, const StoredProgram& program) {
  const onnx::Convention convention = onnx::Convention::parse(program.usual.file.convention);
  for (Port port : OptionalInputs(program.usual.graph, convention, program.defaults).ports()) {
    config.optional_inputs.insert(port.name);
    if (std::ranges::count(config.inputs, port.name, &Port::name) > 0) continue;
    // It has the shape of its default, but the model may take others.
    std::ranges::fill(port.shape, -1);
    config.inputs.push_back(std::move(port));
  }
}

struct Serving {
  TritonConfig config;
  std::string summary;  ///< For a person.
};

Serving plan_serving(const StoredProgram& program, const Request& request) {
  const Graph& graph = program.usual.graph;
  const Signature signature(graph);
  const batching::Rows rows(graph, allowed_profiles(program.usual.options));
  TritonConfig config = {.inputs = signature.inputs(), .outputs = signature.outputs()};
  config.has_sequences = batching::keeps_state(graph);
  config.instances = request.instances.value_or(config.has_sequences ? kUsualSequences : 1);

  const std::optional<std::string>& obstacle = rows.why_no_merging();
  if (obstacle && request.max_batch_size) {
    fail<OptionError>("--max-batch-size: requests cannot be merged, since {}", *obstacle);
  }
  if (!obstacle && (program.defaults.empty() || request.max_batch_size)) {
    config.max_batch_size = max_batch_size(rows, request.max_batch_size);
    return {config,
            fmt::format("Requests are merged, up to {}.", counted(config.max_batch_size, "row"))};
  }
  add_optional_inputs(config, program);
  if (config.has_sequences) {
    return {config,
            fmt::format("Each sequence has its own state, and each GPU serves {} at a time.",
                        config.instances)};
  }
  return {config, fmt::format("Requests run one at a time, since {}.",
                              obstacle.value_or("they may give inputs that have defaults. To fix "
                                                "those and merge them, give --max-batch-size"))};
}

std::string model_name(const Request& request) {
  std::string name = request.name.value_or(fs::path(request.model).stem());
  if (name.empty() || name[0] == '.' || name.find('/') != std::string::npos) {
    fail<OptionError>("{} cannot name a model's folder\n  hint: give another with --name",
                      in_quotes(name));
  }
  return name;
}

/// The back end's library, with this install in the room that its search path has for that.
std::string backend_for_this_install(const fs::path& install) {
  std::string library(read_file(install / kLibrary).view());
  const std::size_t start = library.find("/where-offramp-is-");
  require(start != std::string::npos, "{} was not built with Offramp", kLibrary);
  const std::size_t room = library.find('\0', start) - start;
  std::string path = install;
  require(path.size() <= room && path.find_first_of(":$") == std::string::npos,
          "Offramp is in {}, which cannot be a library's search path", in_quotes(path));
  path.resize(room);
  return library.replace(start, room, path);
}

std::string for_shell(const fs::path& path) {
  std::string word = "'";
  for (const char letter : path.string()) {
    word += letter == '\'' ? "'\\''" : std::string(1, letter);
  }
  return printable(word) + '\'';
}

void say_how_to_build(const fs::path& install, const fs::path& folder) {
  log(LogLevel::Warning,
      "this Offramp was built without Triton's headers, so the model still lacks its back end.\n"
      "Build that with the command below, which needs the packages g++ and nlohmann-json3-dev.\n"
      "The headers are in Triton's container. Elsewhere, set TRITON_ROOT to a copy of the\n"
      "repository triton-inference-server/core.\n\n"
      "  offramp={}; g++ -std=c++20 -O2 -shared -fPIC \"$offramp\"/triton/*.cpp \\\n"
      "    -I\"${{TRITON_ROOT:-/opt/tritonserver}}/include\" -I\"$offramp\" "
      "-I\"$offramp/include\" \\\n"
      "    -L\"$offramp\" -Xlinker -rpath=\"$offramp\" -lofframp -o {}\n",
      for_shell(install), for_shell(fs::absolute(folder / kLibrary)));
}

using Files = std::vector<std::pair<fs::path, Bytes>>;

/// The folder appears with all of them, or is taken away again.
void write_new_folder(const fs::path& folder, const Files& files) {
  fs::create_directories(folder.parent_path());
  require(!fs::exists(fs::symlink_status(folder)) && fs::create_directory(folder),
          "{} is there already\n  hint: remove it, or give another name with --name",
          in_quotes(folder.string()));
  try {
    for (const auto& [name, contents] : files) {
      fs::create_directories((folder / name).parent_path());
      write_file(folder / name, std::array{contents.view()});
    }
  } catch (...) {
    fs::remove_all(folder);
    throw;
  }
}

}  // namespace

void export_triton(const Request& request) {
  if (request.output.empty()) fail<OptionError>("DIR is empty");
  const fs::path folder = fs::path(request.output) / model_name(request);
  const Bytes contents = map_file(request.model);
  const auto [config, summary] = plan_serving(read_program(contents, request.model), request);

  const fs::path install = install_folder();
  const bool has_backend = fs::exists(install / kLibrary);
  Files files = {{"1/model.ofr", contents}};
  if (has_backend) files.emplace_back(kLibrary, backend_for_this_install(install));
  files.emplace_back("config.pbtxt", to_pbtxt(config));
  write_new_folder(folder, files);

  fmt::print("Wrote {}. {}\n", in_quotes(folder.string()), summary);
  if (!has_backend) say_how_to_build(install, folder);
}

}  // namespace offramp::cli
