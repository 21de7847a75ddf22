#include "targets.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "import/numpy_files.h"
#include "import/onnx/onnx.h"
#include "import/safetensors.h"
#include "import/torch/torch.h"
#include "ir/text/text.h"
#include "ir/verify.h"
#include "mutations.h"
#include "ops/operators.h"
#include "precision/calibration.h"
#include "runtime/file_format.h"
#include "sections.h"
#include "support/log.h"
#include "tensor/elements.h"

namespace offramp::fuzz {
namespace {

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// What a parser accepts must be a graph that can be saved and read again.
void expect_sound(const Graph& graph) {
  verify(graph);
  std::vector<Bytes> blobs;
  const std::string text = print_graph(graph, operators(), {.blobs = &blobs});
  try {
    parse_graph(text, operators(), blobs);
  } catch (const Error& error) {
    // Reading narrows the ranges further, and may so find that no call could satisfy the graph.
    const std::string_view why = error.what();
    if (has(why, "must be equal, but are") || has(why, "must be at most")) throw;
    throw std::logic_error(fmt::format("{}\n{}", why, text));
  }
}

void onnx_model(const Bytes& input) { expect_sound(onnx::import_model(input.view(), {}, {})); }

void torch_archive(const Bytes& input) {
  expect_sound(
      torch::import_model(torch::LentArchive{has_sections(input) ? as_zip(input) : input}, {}, {})
          .graph);
}

void numpy_file(const Bytes& input) {
  if (has_sections(input)) {
    parse_npz(as_zip(input));
  } else if (input.view().starts_with("PK")) {
    parse_npz(input);
  } else {
    parse_npy(input.view());
  }
}

/// Text alone is a header, so that a mutation need not get its length right too.
void safetensors_file(const Bytes& input) {
  constexpr std::size_t kDataBytes = 256;
  Bytes file = input;
  if (input.view().starts_with('{')) {
    const std::uint64_t length = input.size();
    file = Bytes(std::string(reinterpret_cast<const char*>(&length), sizeof length)
                     .append(input.view())
                     .append(kDataBytes, '\1'));
  }
  for (const auto& [name, tensor] : parse_safetensors(file)) copy_of(tensor);
}

/// What is accepted can be written, and read again.
void calibration_table(const Bytes& input) {
  const std::string table = to_table(precision::parse_calibration(input.view()));
  try {
    precision::parse_calibration(table);
  } catch (const Error& error) {
    throw std::logic_error(fmt::format("{}\n{}", error.what(), table));
  }
}

void program_file(const Bytes& input) {
  const ProgramFile file = parse_program_file(has_sections(input) ? as_program(input) : input);
  expect_sound(parse_graph(file.graph.view(), operators(), file.constants));
}

constexpr auto kTargets = std::to_array<Target>({
    {"onnx", onnx_model, mutate_protobuf},
    {"pt2", torch_archive, mutate_text},
    {"numpy", numpy_file, mutate_text},
    {"safetensors", safetensors_file, mutate_text},
    {"calibration", calibration_table, mutate_text},
    {"ofr", program_file, mutate_text},
});

}  // namespace

bool Target::accepts(std::string_view input) const {
  // Aligned as a mapped file is, and no longer than the input, so that ASan sees a read past it.
  static constexpr std::align_val_t kAlignment{64};
  const std::shared_ptr<char> copy(static_cast<char*>(operator new(input.size(), kAlignment)),
                                   [](char* start) { operator delete(start, kAlignment); });
  std::ranges::copy(input, copy.get());
  try {
    parse({{copy.get(), input.size()}, copy});
    return true;
  } catch (const Error& error) {
    // A message may quote the input, and libFuzzer does learn to put these words there.
    constexpr std::string_view kBug = "internal error: expected";
    if (has(error.what(), kBug) && !has(input, kBug)) throw;
    return false;
  }
}

const Target& find_target(std::string_view name) {
  set_log_level(LogLevel::Error);
  const auto* found = std::ranges::find(kTargets, name, &Target::name);
  require(found != kTargets.end(), "there is no target {}", in_quotes(name));
  return *found;
}

}  // namespace offramp::fuzz
