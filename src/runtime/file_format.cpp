#include "runtime/file_format.h"

#include <array>
#include <cstring>

#include "support/files.h"
#include "support/json.h"

namespace offramp {
namespace {

constexpr std::string_view kMagic = "\x89OFFRAMP";
constexpr std::uint64_t kVersion = 1;
constexpr std::size_t kAlignment = 64;

struct Header {
  std::array<char, kMagic.size()> magic = {};
  std::uint64_t version = kVersion;
  std::uint64_t manifest_size = 0;
  std::uint64_t manifest_hash = 0;
};

/// A stretch of the data that follows the manifest.
struct Blob {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t hash = 0;
  OFFRAMP_FIELDS(offset, size, hash);
};

std::string_view padding_after(std::size_t size) {
  static constexpr std::array<char, kAlignment> kZeros = {};
  return {kZeros.data(), (kAlignment - size % kAlignment) % kAlignment};
}

Bytes checked_slice(const Bytes& contents, const Blob& blob) {
  require(blob.offset <= contents.size() && blob.size <= contents.size() - blob.offset,
          "it is cut short");
  Bytes bytes = contents.slice(blob.offset, blob.size);
  require(hash_bytes(bytes.view()) == blob.hash, "it is damaged: a checksum does not match");
  return bytes;
}

ProgramFile parse_manifest(const Json& manifest, const Bytes& data) {
  const auto read = [&](const Json& entry) {
    const auto blob = entry.get<Blob>();
    require(blob.offset % kAlignment == 0, "it is damaged: its data is not aligned");
    return checked_slice(data, blob);
  };
  ProgramFile file = {dump(manifest.at("options")), read(manifest.at("graph")), {}, {}};
  file.convention = manifest.value("convention", "");
  for (const Json& entry : manifest.at("constants")) file.constants.push_back(read(entry));
  for (const auto& [key, entries] : manifest.at("artifacts").items()) {
    for (const Json& entry : entries) file.artifacts[key].push_back(read(entry));
  }
  return file;
}

}  // namespace

bool has_program_magic(std::string_view contents) { return contents.starts_with(kMagic); }

ProgramFile parse_program_file(const Bytes& contents) {
  require(has_program_magic(contents.view()), "it is not an Offramp program");
  Header header;
  require(contents.size() >= sizeof header, "it is cut short");
  std::memcpy(&header, contents.data(), sizeof header);
  require(header.version == kVersion, "it has format version {}, and this Offramp reads version {}",
          header.version, kVersion);
  const Bytes manifest =
      checked_slice(contents, {sizeof header, header.manifest_size, header.manifest_hash});
  const std::size_t end = sizeof header + manifest.size();
  const std::size_t start = std::min(end + padding_after(end).size(), contents.size());
  try {
    return parse_manifest(Json::parse(manifest.view()),
                          contents.slice(start, contents.size() - start));
  } catch (const Json::exception& error) {
    fail("its manifest cannot be read: {}", error.what());
  }
}

void write_program_file(const std::filesystem::path& path, const ProgramFile& file) {
  std::vector<std::string_view> data;
  std::size_t size = 0;
  const auto append = [&](const Bytes& bytes) {
    data.push_back(padding_after(size));
    const Blob blob = {size + data.back().size(), bytes.size(), hash_bytes(bytes.view())};
    data.push_back(bytes.view());
    size = blob.offset + blob.size;
    return blob;
  };
  Json manifest = {{"producer", "offramp " OFFRAMP_VERSION},
                   {"options", Json::parse(file.options)},
                   {"graph", append(file.graph)},
                   {"constants", Json::array()},
                   {"artifacts", Json::object()}};
  if (!file.convention.empty()) manifest["convention"] = file.convention;
  for (const Bytes& constant : file.constants) manifest["constants"].push_back(append(constant));
  for (const auto& [key, blobs] : file.artifacts) {
    for (const Bytes& blob : blobs) manifest["artifacts"][key].push_back(append(blob));
  }

  const std::string text = dump(manifest);
  Header header = {.manifest_size = text.size(), .manifest_hash = hash_bytes(text)};
  std::ranges::copy(kMagic, header.magic.begin());
  data.insert(data.begin(), {{reinterpret_cast<const char*>(&header), sizeof header},
                             text,
                             padding_after(sizeof header + text.size())});
  write_file(path, data);
}

}  // namespace offramp
