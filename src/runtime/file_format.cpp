#include "runtime/file_format.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <set>

#include "support/files.h"
#include "support/json.h"
#include "support/lookalikes.h"
#include "support/nesting.h"
#include "support/parallel.h"
#include "tensor/dtype.h"

namespace offramp {
namespace {

constexpr std::string_view kMagic = "\x89OFFRAMP";
constexpr std::size_t kAlignment = 64;
constexpr std::size_t kBytesPerOperation = 128;  // Of a checksum, as `parallel_for` counts them.

struct Header {
  std::array<char, kMagic.size()> magic = {};
  std::uint64_t version = kFormatVersion;
  std::uint64_t manifest_size = 0;
  std::uint64_t manifest_hash = 0;
};

/// A stretch of the data that follows the manifest.
struct Blob {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t hash = 0;
  OFFRAMP_FIELDS(offset, size, hash);

  auto operator<=>(const Blob&) const = default;
};

Bytes padding_after(std::size_t size) {
  static constexpr std::array<char, kAlignment> kZeros = {};
  return {{kZeros.data(), (kAlignment - size % kAlignment) % kAlignment}, nullptr};
}

Bytes slice(const Bytes& contents, const Blob& blob) {
  require(blob.offset <= contents.size() && blob.size <= contents.size() - blob.offset,
          "it is cut short");
  return contents.slice(blob.offset, blob.size);
}

/// On several threads, since this is where a large file is first read.
void verify(const Bytes& contents, const std::set<Blob>& blobs) {
  std::vector<Blob> pending(blobs.begin(), blobs.end());
  std::uint64_t total = 0;
  for (const Blob& blob : pending) total += blob.size;
  require(total <= contents.size(), "it is damaged: its parts overlap");
  std::ranges::sort(pending, std::greater(), &Blob::size);
  std::atomic<std::size_t> next = 0;
  const auto cost = static_cast<std::int64_t>(total / pending.size() / kBytesPerOperation);
  parallel_for(std::ssize(pending), cost, [&](std::int64_t, std::int64_t) {
    for (std::size_t index = next++; index < pending.size(); index = next++) {
      require(hash_bytes(slice(contents, pending[index]).view()) == pending[index].hash,
              "it is damaged: a checksum does not match");
    }
  });
}

std::vector<Bytes> carry_out(const std::vector<Derivation>& derivations, std::size_t data_size) {
  std::size_t allowed = Derivation::kMaxGrowth * data_size;
  std::vector<Bytes> constants;
  for (const Derivation& derivation : derivations) {
    require(derivation.byte_count() <= allowed, "it is damaged: it derives too much from its data");
    allowed -= constants.emplace_back(derivation.carry_out()).size();
  }
  return constants;
}

ProgramFile parse_manifest(const Json& manifest, const Bytes& data) {
  std::set<Blob> blobs;
  const auto read = [&](const Json& entry) {
    const auto blob = entry.get<Blob>();
    require(blob.offset % kAlignment == 0, "it is damaged: its data is not aligned");
    blobs.insert(blob);
    return slice(data, blob);
  };
  ProgramFile file = {dump(manifest.at("options")), read(manifest.at("graph")), {}, {}};
  file.convention = manifest.value("convention", "");
  file.producer = manifest.value("producer", "");
  std::vector<Derivation> derivations;
  for (const Json& entry : manifest.value("derivations", Json::array())) {
    Derivation derivation = {parse_dtype(entry.at("from").get<std::string>()),
                             parse_dtype(entry.at("to").get<std::string>()), entry.at("rows")};
    for (const Json& part : entry.at("parts")) derivation.parts.push_back(read(part));
    derivations.push_back(std::move(derivation));
  }
  for (const Json& entry : manifest.at("constants")) {
    file.constants.push_back(entry.is_number() ? Bytes() : read(entry));
  }
  for (const auto& [key, entries] : manifest.at("artifacts").items()) {
    for (const Json& entry : entries) file.artifacts[key].push_back(read(entry));
  }
  verify(data, blobs);

  const std::vector<Bytes> derived = carry_out(derivations, data.size());
  for (std::size_t index = 0; const Json& entry : manifest.at("constants")) {
    if (entry.is_number()) {
      require(entry.get<std::size_t>() < derived.size(), "it is damaged: a derivation is missing");
      file.constants[index] = derived[entry.get<std::size_t>()];
    }
    ++index;
  }
  return file;
}

}  // namespace

bool has_program_magic(std::string_view contents) { return contents.starts_with(kMagic); }

ProgramFile parse_program_file(const Bytes& contents) {
  if (!has_program_magic(contents.view())) {
    refuse_lookalike(contents.view());
    fail("it is not an Offramp program");
  }
  Header header;
  require(contents.size() >= sizeof header, "it is cut short");
  std::memcpy(&header, contents.data(), sizeof header);
  require(header.version >= 1 && header.version <= kFormatVersion,
          "it has format version {}, and this Offramp reads versions 1 to {}", header.version,
          kFormatVersion);
  const Blob place = {sizeof header, header.manifest_size, header.manifest_hash};
  const Bytes manifest = slice(contents, place);
  verify(contents, {place});
  const std::size_t end = sizeof header + manifest.size();
  const std::size_t start = std::min(end + padding_after(end).size(), contents.size());
  try {
    ProgramFile file = parse_manifest(Json::parse(shallow_json(manifest.view())),
                                      contents.slice(start, contents.size() - start));
    file.version = header.version;
    return file;
  } catch (const Json::exception& error) {
    fail("its manifest cannot be read: {}", error.what());
  }
}

std::vector<Bytes> encode_program_file(const ProgramFile& file) {
  std::vector<Bytes> parts;
  std::size_t size = 0;
  // A weight that is tied, or that a nested graph holds too, is stored once.
  std::map<std::pair<const char*, std::size_t>, Blob> stored;
  const auto append = [&](const Bytes& bytes) {
    const auto [entry, is_new] = stored.try_emplace({bytes.data(), bytes.size()});
    if (!is_new) return entry->second;
    size += parts.emplace_back(padding_after(size)).size();
    entry->second = {size, bytes.size(), hash_bytes(bytes.view())};
    size += parts.emplace_back(bytes).size();
    return entry->second;
  };
  Json manifest = {{"producer", "offramp " OFFRAMP_VERSION},
                   {"options", Json::parse(file.options)},
                   {"graph", append(file.graph)},
                   {"constants", Json::array()},
                   {"artifacts", Json::object()}};
  if (!file.convention.empty()) manifest["convention"] = file.convention;
  std::map<const Derivation*, std::size_t> positions;
  for (const Bytes& constant : file.constants) {
    const auto found = file.derivations.find({constant.data(), constant.size()});
    if (found == file.derivations.end()) {
      manifest["constants"].push_back(append(constant));
      continue;
    }
    const Derivation& derivation = found->second;
    const auto [position, is_new] = positions.try_emplace(&derivation, positions.size());
    manifest["constants"].push_back(position->second);
    if (!is_new) continue;
    Json entry = {{"from", to_text(derivation.from)},
                  {"to", to_text(derivation.to)},
                  {"rows", derivation.rows}};
    for (const Bytes& part : derivation.parts) entry["parts"].push_back(append(part));
    manifest["derivations"].push_back(std::move(entry));
  }
  for (const auto& [key, blobs] : file.artifacts) {
    for (const Bytes& blob : blobs) manifest["artifacts"][key].push_back(append(blob));
  }

  const std::string text = dump(manifest);
  Header header = {.manifest_size = text.size(), .manifest_hash = hash_bytes(text)};
  std::ranges::copy(kMagic, header.magic.begin());
  const std::string head =
      std::string(reinterpret_cast<const char*>(&header), sizeof header) + text;
  parts.insert(parts.begin(), {Bytes(head), padding_after(head.size())});
  return parts;
}

std::vector<std::string_view> views_of(std::span<const Bytes> parts) {
  std::vector<std::string_view> views;
  std::ranges::transform(parts, std::back_inserter(views), &Bytes::view);
  return views;
}

void write_program_file(const std::filesystem::path& path, const ProgramFile& file) {
  const std::vector<Bytes> parts = encode_program_file(file);
  write_file(path, views_of(parts));
}

}  // namespace offramp
