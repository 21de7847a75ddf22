#include "import/onnx/external_data.h"

#include <algorithm>
#include <charconv>

#include "support/error.h"
#include "support/files.h"
#include "support/lookalikes.h"
#include "tensor/dtype.h"

namespace offramp::onnx {
namespace {

namespace fs = std::filesystem;

// Weights that overlap are copied one by one, so a small model could ask for any amount of memory.
constexpr std::size_t kMaxCopies = 4;

std::size_t parse_count(const std::string& text, std::size_t fallback) {
  if (text.empty()) return fallback;
  std::size_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  require(error == std::errc() && end == text.data() + text.size(),
          "{} is not a position in its external data", in_quotes(text));
  return count;
}

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// Hugging Face's cache keeps each file of REPOSITORY/snapshots/ behind a link to
/// REPOSITORY/blobs/, or to the blobs/ that all repositories share.
bool is_blob_of_snapshot(const fs::path& file, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() != "snapshots") continue;
    const fs::path repository = folder.parent_path();
    if (is_within(file, repository / "blobs")) return true;
    if (is_within(file, repository.parent_path() / "blobs")) return true;
  }
  return false;
}

}  // namespace

fs::path file_beside_model(const fs::path& folder, const std::string& location) {
  const std::string name = in_quotes(location);
  require(!location.empty() && location.find('\0') == std::string::npos,
          "its external data {} is not the name of a file", name);
  const fs::path relative = fs::path(location).lexically_normal();
  require(relative.is_relative() && *relative.begin() != "..",
          "its external data {} lies outside the model's folder", name);

  std::error_code error;
  const fs::path home = fs::canonical(folder.empty() ? "." : folder, error);
  fs::path file = error ? "" : fs::canonical(home / relative, error);
  require(error != std::errc::no_such_file_or_directory,
          "its external data {} is missing\n  hint: that file must be copied along with the model",
          name);
  require(!error, "cannot read its external data {}: {}", name, error.message());
  require(is_within(file, home) || is_blob_of_snapshot(file, home),
          "its external data {} is a link that leads outside the model's folder\n"
          "  hint: put the file itself beside the model, or give the path that the model links to",
          name);
  return file;
}

ExternalData::File& ExternalData::find(const std::string& location) {
  if (!folder_) {
    fail(
        "its data lies in the file {}, which a model in memory cannot find\n"
        "  hint: give the model's path",
        in_quotes(location));
  }
  const fs::path path = file_beside_model(*folder_, location);
  if (const auto known = files_.find(path); known != files_.end()) return known->second;
  const Bytes contents = map_file(path);
  try {
    refuse_placeholder(contents.view());
  } catch (const Error& error) {
    fail("its external data {}: {}", in_quotes(location), error.what());
  }
  return files_[path] = {path, contents.size()};
}

Tensor ExternalData::read(DType dtype, const Dims& shape,
                          std::map<std::string, std::string> fields) {
  File& file = find(fields["location"]);
  const std::string name = in_quotes(fields["location"]);
  const std::size_t needed = byte_count(dtype, shape);
  const std::size_t offset = parse_count(fields["offset"], 0);
  const std::size_t length = parse_count(fields["length"], needed);
  require(length == needed, "its external data is {} long, but its shape {} needs {}",
          counted(length, "byte"), shape, needed);
  require(offset <= file.size && needed <= file.size - offset,
          "the external data file {} is cut short", name);

  Bytes& part = file.parts[{offset, length}];
  if (part.data() == nullptr) {
    file.copied += length;
    require(file.copied / kMaxCopies <= file.size,
            "the weights in {} overlap so much that they come to more than {} times its size", name,
            kMaxCopies);
    // Pages of a mapping would count as this process's memory, beside the copy.
    part = read_file(file.path, offset, length);
  }
  return {dtype, shape, const_cast<char*>(part.data()), Device::Host, part.owner()};
}

}  // namespace offramp::onnx
