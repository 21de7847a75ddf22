// Like inspect, it loads nothing, so the machine need not be one that could serve the program.

#include <algorithm>
#include <array>

#include "batching/rows.h"
#include "cli/commands.h"
#include "cli/triton_config.h"
#include "compiler/compiled_model.h"
#include "compiler/options/profiles.h"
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

CompiledModel::Stored read_program(const Bytes& contents, const std::string& path) try {
  ProgramFile file = parse_program_file(contents);
  require(!file.artifacts.contains(kGeneratorKey),
          "it holds a generator, and no plain program\n  hint: serve it with offramp serve");
  return CompiledModel::Stored::read(std::move(file), {});
} catch (const Error& error) {
  fail("cannot export {}: {}", in_quotes(path), error.what());
}

std::int64_t max_batch_size(const batching::Rows& rows, std::optional<int> wanted) {
  if (const std::optional<std::string>& reason = rows.why_no_merging()) {
    if (wanted) fail<OptionError>("--max-batch-size: requests cannot be merged, since {}", *reason);
    return 0;
  }
  if (wanted > rows.most()) {
    fail<OptionError>("--max-batch-size: the program takes at most {} rows", rows.most());
  }
  // An export that was given no limit may still have a vast one, from the types of its indices.
  constexpr std::int64_t kVast = 1 << 16;
  return wanted.value_or(rows.most() < kVast ? rows.most() : kUsualBatch);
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
  const CompiledModel::Stored program = read_program(contents, request.model);
  const Signature signature(program.graph);
  const batching::Rows rows(program.graph, allowed_profiles(program.options));
  const bool has_state = batching::keeps_state(program.graph);
  const TritonConfig config = {
      .inputs = signature.inputs(),
      .outputs = signature.outputs(),
      .max_batch_size = max_batch_size(rows, request.max_batch_size),
      .instances = request.instances.value_or(has_state ? kUsualSequences : 1),
      .has_sequences = has_state};

  const fs::path install = install_folder();
  const bool has_backend = fs::exists(install / kLibrary);
  Files files = {{"1/model.ofr", contents}};
  if (has_backend) files.emplace_back(kLibrary, backend_for_this_install(install));
  files.emplace_back("config.pbtxt", to_pbtxt(config));
  write_new_folder(folder, files);

  fmt::print("Wrote {}. ", in_quotes(folder.string()));
  if (has_state) {
    fmt::print("Each sequence has its own state, and each GPU serves {} at a time.\n",
               config.instances);
  } else if (rows.why_no_merging()) {
    fmt::print("Requests run one at a time, since {}.\n", *rows.why_no_merging());
  } else {
    fmt::print("Requests are merged, up to {}.\n", counted(config.max_batch_size, "row"));
  }
  if (!has_backend) say_how_to_build(install, folder);
}

}  // namespace offramp::cli
