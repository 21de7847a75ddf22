#include "compiler/cache/program_cache.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>

#include "compiler/cache/toolchain.h"
#include "compiler/extensions.h"
#include "compiler/options/options.h"
#include "import/onnx/extensions.h"
#include "ir/text/text.h"
#include "ops/control.h"
#include "ops/operators.h"
#include "passes/constant_sizes.h"
#include "precision/mode.h"
#include "precision/samples.h"
#include "support/digest.h"
#include "support/files.h"
#include "support/json.h"
#include "support/log.h"
#include "support/progress.h"

namespace offramp {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kKind = "program";
constexpr const char* kTermsKey = "cache";

/// Beyond this, writing weights costs more than importing and the passes do.
constexpr std::size_t kMaxCheapBytes = 32 << 20;

/// How long a program is used, if something failed while it was built.
constexpr std::int64_t kSecondsUntilRetry = std::int64_t{24} * 60 * 60;

/// Every other option is part of the key. The GPU is, in place of its index.
constexpr auto kNeutralOptions = std::to_array<std::string_view>(
    {"device", "threads", "build_timeout", "cache_dir", "cache_limit", "no_cache", "no_rebuild",
     "dump_dir", "dump_after"});

/// Under which an entry may be used.
struct Terms {
  LibraryStamps libraries;
  std::int64_t expiry = 0;  ///< 0 for never.
  OFFRAMP_FIELDS(libraries, expiry);
};

std::int64_t now() {
  return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
}

template <class T>
void add_value(Digest& digest, const T& value) {
  if constexpr (std::same_as<T, std::string> || std::is_arithmetic_v<T>) {
    digest.add(fmt::to_string(value));
  } else if constexpr (std::same_as<T, Samples>) {
    add_value(digest, value.empty());
  } else if constexpr (std::same_as<T, ShapeRange>) {
    add_value(digest, std::array{value.min, value.opt, value.max});
  } else if constexpr (requires { value.has_value(); }) {
    add_value(digest, value.has_value());
    if (value) add_value(digest, *value);
  } else if constexpr (requires { value.second; }) {
    add_value(digest, value.first);
    add_value(digest, value.second);
  } else {
    add_value(digest, value.size());
    for (const auto& item : value) add_value(digest, item);
  }
}

void add_contents(Digest& digest, const fs::path& file) {
  digest.add(file.empty() ? "" : map_file(file).view());
}

bool has_opaque_node(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return node.op.as<ops::Opaque>() != nullptr; });
}

bool lacked_memory(const CompiledRegion& region) { return region.executable->lacked_memory(); }

/// Libraries give their causes only in words. One that is missed here is outlived by the expiry.
bool may_pass(std::string_view troubles) {
  constexpr auto kSigns =
      std::to_array<std::string_view>({"memory", "Memory", "MEMORY", "bad_alloc", "did not finish",
                                       "did not start", "Killed", "TF32"});
  return std::ranges::any_of(
      kSigns, [&](std::string_view sign) { return troubles.find(sign) != std::string::npos; });
}

}  // namespace

bool is_whole_model(const ModelSource& source) {
  // What an archive means depends on the registered operators. An ONNX model that has external data
  // holds this key, after its length.
  const Bytes contents = contents_of(source);
  const auto holds = [&](char length) {
    const std::string key = length + std::string("location");
    return memmem(contents.data(), contents.size(), key.data(), key.size()) != nullptr;
  };
  // A length that was padded ends in a zero.
  return !is_archive(contents) && !holds('\x08') && !holds('\0');
}

ProgramCache::ProgramCache(const Options& options, const Lineup& lineup)
    : options_(options), lineup_(lineup), store_(open_store(options)) {
  if (store_) circumstances_ = describe_circumstances();
}

std::string ProgramCache::describe_circumstances() const {
  Digest digest;
  for (const OptionSpec& spec : option_specs()) {
    if (std::ranges::count(kNeutralOptions, spec.name) > 0) continue;
    std::visit([&](auto member) { add_value(digest, options_.*member); }, spec.member);
  }
  try {
    const std::vector<fs::path> samples = precision::sample_files(options_.samples.path);
    add_value(digest, samples.size());
    for (const fs::path& file : samples) add_contents(digest, file);
    add_contents(digest, options_.calibration);
    for (const std::string& plugin : options_.plugins) add_contents(digest, plugin);
    return digest.add(describe_toolchain(options_, lineup_)).text();
  } catch (const std::runtime_error& error) {
    log(LogLevel::Info, "the cache is not used: {}", error.what());
    return "";
  }
}

bool ProgramCache::runs_callers_inputs() const {
  if (!options_.samples.empty()) return options_.samples.batches != nullptr;
  return lineup_.example && precision::find_mode(options_.precision).floats != DType::Float32;
}

bool ProgramCache::is_worth_keeping(std::span<const Bytes> weights) const {
  std::size_t bytes = 0;
  for (const Bytes& weight : weights) bytes += weight.size();
  return lineup_.has_gpu_backend() || !options_.samples.empty() || bytes <= kMaxCheapBytes;
}

std::string ProgramCache::key_of(std::string_view stage, std::string_view text,
                                 std::span<const Bytes> blobs) const {
  if (!is_worth_keeping(blobs)) return "";
  return Digest().add(circumstances_).add(stage).add(text).add_joined(views_of(blobs)).text();
}

std::string ProgramCache::key_of_file(const ModelSource& source) const {
  if (circumstances_.empty() || runs_callers_inputs() || onnx::has_extensions()) return "";
  const Bytes contents = contents_of(source);
  return is_archive(contents) || contents.size() == 0 ? "" : key_of("file", "", {&contents, 1});
}

bool ProgramCache::is_quicker_to_prepare(const Graph& imported) const {
  return precision::find_mode(options_.precision).floats == DType::Float32 &&
         passes::constant_bytes(imported) > kMaxCheapBytes;
}

std::string ProgramCache::key_of_imported(const Graph& graph, std::string_view convention) const {
  if (circumstances_.empty() || runs_callers_inputs() || has_opaque_node(graph)) return "";
  std::vector<Bytes> constants;
  const std::string text = print_graph(graph, operators(), {.blobs = &constants});
  return key_of("imported", fmt::format("{}{}", text, convention), constants);
}

std::string ProgramCache::key_of_prepared(const Graph& graph) const {
  if (circumstances_.empty() || !lineup_.has_gpu_backend()) return "";
  std::vector<Bytes> constants;
  std::string text = print_graph(graph, operators(), {.blobs = &constants});
  // Where a function runs bears on the regions around it. What it computes does not.
  for (const auto& [name, function] : find_functions(graph, lineup_.functions, Device::Gpu)) {
    text += fmt::format("{} {} {}\n", name, function->backend, function->device == Device::Gpu);
  }
  return key_of("prepared", text, constants);
}

std::optional<ProgramFile> ProgramCache::find(const std::string& key) const {
  const std::optional<Bytes> entry =
      store_ && !key.empty() ? store_->get(kKind, key) : std::nullopt;
  if (!entry) return std::nullopt;
  try {
    ProgramFile file = parse_program_file(*entry);
    const auto terms = Json::parse(file.artifacts.at(kTermsKey).at(0).view()).get<Terms>();
    require(are_current(terms.libraries), "a library has changed");
    require(terms.expiry == 0 || now() < terms.expiry, "what failed in it is due another try");
    file.artifacts.erase(kTermsKey);
    log(LogLevel::Info, "the program is in the cache");
    return file;
  } catch (const std::exception& error) {
    log(LogLevel::Info, "the program in the cache is not used: {}", error.what());
    return std::nullopt;
  }
}

void ProgramCache::keep(const std::string& key, std::string_view name, const Compilation& compiled,
                        const std::function<ProgramFile()>& contents) const {
  if (!store_ || key.empty()) return;
  const Progress progress("writing to the cache");
  try {
    const std::string troubles = troubles_of(compiled, lineup_);
    require(!may_pass(troubles + compiled.setbacks), "something failed that may work next time");
    require(std::ranges::none_of(compiled.regions, lacked_memory), "the GPU was short of memory");
    require(describe_circumstances() == circumstances_, "a file changed while it was compiled");
    Terms terms = {.expiry = troubles.empty() ? 0 : now() + kSecondsUntilRetry};
    if (lineup_.has_gpu_backend()) terms.libraries = stamp_loaded_libraries();
    ProgramFile file = contents();
    require(is_worth_keeping(file.constants), "it is as quick to compile as to read");
    file.artifacts[kTermsKey] = {Bytes(dump(terms))};
    const std::string label = fmt::format(
        "{}{}, for {}", name, options_.precision == "fp32" ? "" : " in " + options_.precision,
        compiled.placement.device);
    const std::vector<Bytes> parts = encode_program_file(file);
    store_->put(kKind, key, views_of(parts), label);
  } catch (const std::exception& error) {
    log(LogLevel::Info, "the program is left out of the cache: {}", error.what());
  }
}

}  // namespace offramp
