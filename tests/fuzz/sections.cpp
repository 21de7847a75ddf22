#include "sections.h"

#include <zip.h>

#include <array>
#include <cstdlib>
#include <span>

#include "support/archive.h"
#include "support/error.h"

namespace offramp::fuzz {
namespace {

constexpr std::string_view kMark = "\n#section ";

std::vector<ArchiveEntry> sections_of(const Bytes& input) {
  const std::string_view text = input.view();
  std::vector<ArchiveEntry> sections;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t name = at + kMark.size();
    const std::size_t line_end = text.find('\n', name);
    require(line_end != std::string_view::npos, "a section has no contents");
    at = std::min(text.find(kMark, line_end + 1), text.size());
    sections.push_back({std::string(text.substr(name, line_end - name)),
                        input.slice(line_end + 1, at - line_end - 1)});
  }
  return sections;
}

void align(std::string& bytes) { bytes.resize((bytes.size() + 63) / 64 * 64); }

}  // namespace

bool has_sections(const Bytes& input) { return input.view().starts_with(kMark); }

Bytes as_zip(const Bytes& input) {
  const std::vector<ArchiveEntry> sections = sections_of(input);
  const std::unique_ptr<zip_source_t, decltype(&zip_source_free)> buffer(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  zip_source_keep(buffer.get());
  zip_t* archive = zip_open_from_source(buffer.get(), ZIP_TRUNCATE, nullptr);
  for (const auto& [name, contents] : sections) {
    zip_source_t* source = zip_source_buffer(archive, contents.data(), contents.size(), 0);
    const zip_int64_t index = zip_file_add(archive, name.c_str(), source, 0);
    if (index < 0) zip_source_free(source);
    if (index >= 0) zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
  }
  if (zip_close(archive) != 0) zip_discard(archive);

  std::string bytes;
  require(zip_source_open(buffer.get()) == 0, "the sections make no archive");
  std::array<char, 4096> block{};
  for (zip_int64_t count = 0;
       (count = zip_source_read(buffer.get(), block.data(), block.size())) > 0;) {
    bytes.append(block.data(), count);
  }
  zip_source_close(buffer.get());
  return Bytes(std::move(bytes));
}

Bytes as_program(const Bytes& input) {
  const std::vector<ArchiveEntry> sections = sections_of(input);
  std::string manifest(sections[0].contents.view());
  std::string data;
  for (const auto& [name, contents] : std::span(sections).subspan(1)) {
    const std::size_t at = manifest.find(in_quotes(name));
    if (at == std::string::npos) continue;
    align(data);
    manifest.replace(at, in_quotes(name).size(),
                     fmt::format(R"({{"offset":{},"size":{},"hash":{}}})", data.size(),
                                 contents.size(), hash_bytes(contents.view())));
    data += contents.view();
  }
  const std::array<std::uint64_t, 3> header = {std::strtoull(sections[0].name.c_str(), nullptr, 10),
                                               manifest.size(), hash_bytes(manifest)};
  std::string file = "\x89OFFRAMP";
  file.append(reinterpret_cast<const char*>(header.data()), sizeof header).append(manifest);
  align(file);
  return Bytes(file + data);
}

}  // namespace offramp::fuzz
