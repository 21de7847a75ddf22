#include "runtime/file_format.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "support/files.h"
#include "support/json.h"
#include "support/lookalikes.h"
#include "support/nesting.h"
#include "support/pages.h"
#include "support/share_out.h"
#include "tensor/dtype.h"

namespace offramp {
namespace {

constexpr std::string_view kMagic = "\x89OFFRAMP";
constexpr std::size_t kAlignment = 64;
constexpr std::size_t kBytesPerOperation = 128;  // Of a checksum, as `parallel_for` counts them.

/// What is derived from the data comes to at most this many times its size.
constexpr std::size_t kMaxGrowth = 4;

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
  const auto check = [&](std::size_t index) {
    require(hash_bytes(slice(contents, pending[index]).view()) == pending[index].hash,
            "it is damaged: a checksum does not match");
  };
  share_out(pending.size(), check,
            static_cast<std::int64_t>(total / pending.size() / kBytesPerOperation));
}

/// Finds what the entries of a manifest stand for.
class Reader {
 public:
  explicit Reader(Bytes data) : data_(std::move(data)) {}

  ProgramFile read(const Json& manifest) && {
    ProgramFile file = {dump(manifest.at("options")), stored(manifest.at("graph")), {}, {}};
    file.convention = manifest.value("convention", "");
    file.producer = manifest.value("producer", "");
    for (const Json& entry : manifest.value("derivations", Json::array())) derive(entry);
    for (const Json& entry : manifest.at("constants")) file.constants.push_back(any(entry));
    for (const auto& [key, entries] : manifest.at("artifacts").items()) {
      for (const Json& entry : entries) file.artifacts[key].push_back(any(entry));
    }
    verify(data_, blobs_);
    return file;
  }

 private:
  Bytes stored(const Json& entry) {
    const auto blob = entry.get<Blob>();
    require(blob.offset % kAlignment == 0, "it is damaged: its data is not aligned");
    blobs_.insert(blob);
    return slice(data_, blob);
  }

  Bytes any(const Json& entry) {
    if (!entry.is_number()) return stored(entry);
    require(entry.get<std::size_t>() < derived_.size(), "it is damaged: a derivation is missing");
    return derived_[entry.get<std::size_t>()];
  }

  void derive(const Json& entry) {
    if (entry.contains("zeros")) {
      const auto size = entry["zeros"].get<std::size_t>();
      const std::shared_ptr<void> memory = allocate_zeros(size);
      derived_.emplace_back(std::string_view(static_cast<const char*>(memory.get()), size), memory);
      return;
    }
    Derivation derivation = {parse_dtype(entry.at("from").get<std::string>()),
                             parse_dtype(entry.at("to").get<std::string>()), entry.at("rows")};
    for (const Json& part : entry.at("parts")) derivation.parts.push_back(stored(part));
    derived_bytes_ += derivation.byte_count();
    require(derived_bytes_ <= kMaxGrowth * data_.size(),
            "it is damaged: it derives too much from its data");
    derived_.push_back(derivation.carry_out());
  }

  Bytes data_;
  std::set<Blob> blobs_;
  std::vector<Bytes> derived_;
  std::size_t derived_bytes_ = 0;
};

/// Lays out the data. A weight that is tied, or that a nested graph holds too, has one entry.
class Writer {
 public:
  explicit Writer(const Derivations& known) : known_(known) {}

  Blob stored(const Bytes& bytes) {
    const auto [entry, is_new] = blobs_.try_emplace({bytes.data(), bytes.size()});
    if (!is_new) return entry->second;
    size_ += parts.emplace_back(padding_after(size_)).size();
    entry->second = {size_, bytes.size(), hash_bytes(bytes.view())};
    size_ += parts.emplace_back(bytes).size();
    return entry->second;
  }

  /// The number of a derivation if there can be one, and else a blob.
  Json any(const Bytes& bytes) {
    const auto [entry, is_new] = entries_.try_emplace({bytes.data(), bytes.size()});
    if (!is_new) return entry->second;
    Json derivation = derivation_of(bytes);
    if (derivation.is_null()) return entry->second = stored(bytes);
    derivations.push_back(std::move(derivation));
    return entry->second = derivations.size() - 1;
  }

  std::vector<Bytes> parts;
  Json derivations = Json::array();

 private:
  using Place = std::pair<const char*, std::size_t>;

  Json derivation_of(const Bytes& bytes) {
    if (bytes.size() > kAlignment && are_zeros(bytes.view())) return {{"zeros", bytes.size()}};
    const auto found = known_.find({bytes.data(), bytes.size()});
    if (found == known_.end()) return nullptr;
    const Derivation& derivation = found->second;
    Json entry = {{"from", to_text(derivation.from)},
                  {"to", to_text(derivation.to)},
                  {"rows", derivation.rows}};
    for (const Bytes& part : derivation.parts) entry["parts"].push_back(stored(part));
    if (derived_bytes_ + bytes.size() > kMaxGrowth * size_) return nullptr;
    derived_bytes_ += bytes.size();
    return entry;
  }

  const Derivations& known_;
  std::map<Place, Blob> blobs_;
  std::map<Place, Json> entries_;
  std::size_t size_ = 0;
  std::size_t derived_bytes_ = 0;
};

}  // namespace

void add_inner_file(Artifacts& outer, const std::string& name, ProgramFile inner) {
  inner.constants.insert(inner.constants.begin(), {Bytes(inner.options), inner.graph});
  outer[name] = std::move(inner.constants);
  for (auto& [key, blobs] : inner.artifacts) {
    outer[fmt::format("{}/{}", name, key)] = std::move(blobs);
  }
}

std::optional<ProgramFile> take_inner_file(Artifacts& outer, const std::string& name) {
  const auto entry = outer.extract(name);
  if (!entry) return std::nullopt;
  const std::vector<Bytes>& blobs = entry.mapped();
  require(blobs.size() >= 2, "it is damaged: its {} has no graph", name);
  ProgramFile inner = {
      std::string(blobs[0].view()), blobs[1], {blobs.begin() + 2, blobs.end()}, {}};
  const std::string prefix = name + "/";
  for (const auto& [key, own] : outer) {
    if (key.starts_with(prefix)) inner.artifacts[key.substr(prefix.size())] = own;
  }
  std::erase_if(outer, [&](const auto& other) { return other.first.starts_with(prefix); });
  return inner;
}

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
    ProgramFile file = Reader(contents.slice(start, contents.size() - start))
                           .read(Json::parse(shallow_json(manifest.view())));
    file.version = header.version;
    return file;
  } catch (const Json::exception& error) {
    fail("its manifest cannot be read: {}", error.what());
  }
}

std::vector<Bytes> encode_program_file(const ProgramFile& file) {
  Writer writer(file.derivations);
  Json manifest = {{"producer", "offramp " OFFRAMP_VERSION},
                   {"options", Json::parse(file.options)},
                   {"graph", writer.stored(file.graph)},
                   {"constants", Json::array()},
                   {"artifacts", Json::object()}};
  if (!file.convention.empty()) manifest["convention"] = file.convention;
  for (const Bytes& constant : file.constants)
    manifest["constants"].push_back(writer.any(constant));
  for (const auto& [key, blobs] : file.artifacts) {
    for (const Bytes& blob : blobs) manifest["artifacts"][key].push_back(writer.any(blob));
  }
  manifest["derivations"] = std::move(writer.derivations);

  std::vector<Bytes> parts = std::move(writer.parts);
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
