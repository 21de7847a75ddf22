#include "import/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "import/parse_file.h"
#include "support/json.h"
#include "support/lookalikes.h"
#include "support/nesting.h"
#include "tensor/dtype.h"

namespace offramp {
namespace {

// With its keys in a tree. In file order, each would cost a search through those before it.
using Header = nlohmann::json;

constexpr std::size_t kMaxHeaderBytes = 100'000'000;
constexpr std::size_t kMaxRank = 64;

using TypeName = std::pair<std::string_view, DType>;
constexpr auto kTypes = std::to_array<TypeName>({
    {"BOOL", DType::Bool},
    {"I8", DType::Int8},
    {"I16", DType::Int16},
    {"I32", DType::Int32},
    {"I64", DType::Int64},
    {"U8", DType::UInt8},
    {"U16", DType::UInt16},
    {"U32", DType::UInt32},
    {"U64", DType::UInt64},
    {"F8_E4M3", DType::Float8E4M3},
    {"F8_E5M2", DType::Float8E5M2},
    {"F8_E8M0", DType::Float8E8M0},
    {"F16", DType::Float16},
    {"BF16", DType::BFloat16},
    {"F32", DType::Float32},
    {"F64", DType::Float64},
});

Header parse_object(std::string_view text) {
  require(text.size() <= kMaxHeaderBytes, "its JSON is over {}", byte_size(kMaxHeaderBytes));
  Header header = Header::parse(shallow_json(text), nullptr, /*allow_exceptions=*/false);
  require(header.is_object(), "it holds no JSON object where one should be");
  return header;
}

Dims natural_numbers(const Header& entry, const char* key) {
  const auto is_natural = [](const Header& item) { return item.is_number_unsigned(); };
  const auto list = entry.find(key);
  require(list != entry.end() && list->is_array() && list->size() <= kMaxRank &&
              std::all_of(list->begin(), list->end(), is_natural),
          "its {} must be a list of at most {} natural numbers", key, kMaxRank);
  return list->get<Dims>();
}

Tensor parse_tensor(const Header& entry, const Bytes& data) {
  require(entry.contains("dtype") && entry["dtype"].is_string(), "it has no dtype");
  const auto& name = entry["dtype"].get_ref<const std::string&>();
  const auto* type = std::ranges::find(kTypes, name, &TypeName::first);
  require(type != kTypes.end(), "the type {} is not supported", in_quotes(name));
  const Dims shape = natural_numbers(entry, "shape");
  const Dims ends = natural_numbers(entry, "data_offsets");
  require(ends.size() == 2 && ends[0] <= ends[1] && std::cmp_less_equal(ends[1], data.size()),
          "its data does not lie within the file, which may be cut short");
  const std::size_t needed = byte_count(type->second, shape);
  require(std::cmp_equal(ends[1] - ends[0], needed), "it needs {} bytes, and has {}", needed,
          ends[1] - ends[0]);
  return {type->second, shape, const_cast<char*>(data.data()) + ends[0], Device::Host,
          data.owner()};
}

/// The header, and the data after it.
std::pair<Header, Bytes> split(const Bytes& bytes) {
  std::uint64_t length = 0;
  if (bytes.size() <= sizeof length || bytes.view()[sizeof length] != '{') {
    refuse_lookalike(bytes.view());
    fail("it is not in the safetensors format");
  }
  std::memcpy(&length, bytes.data(), sizeof length);
  require(length <= bytes.size() - sizeof length, "it is cut short");
  return {parse_object(bytes.view().substr(sizeof length, length)),
          bytes.slice(sizeof length + length, bytes.size() - sizeof length - length)};
}

}  // namespace

NamedTensors parse_safetensors(const Bytes& bytes) {
  const auto [header, data] = split(bytes);
  NamedTensors tensors;
  std::size_t total = 0;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    try {
      total += tensors.emplace_back(name, parse_tensor(entry, data)).second.byte_count();
    } catch (const Error& error) {
      fail("the tensor {}: {}", in_quotes(name), error.what());
    }
    require(total <= data.size(), "its tensors overlap");
  }
  return tensors;
}

NamedTensors read_safetensors(const std::filesystem::path& path) {
  return parse_file(path, parse_safetensors);
}

std::optional<std::string> read_safetensors_note(const std::filesystem::path& path,
                                                 const std::string& key) {
  return parse_file(path, [&](const Bytes& bytes) -> std::optional<std::string> {
    Header notes = split(bytes).first["__metadata__"];
    if (!notes.is_object() || !notes[key].is_string()) return std::nullopt;
    return notes[key].get<std::string>();
  });
}

NamedTensors read_sharded_safetensors(const std::filesystem::path& index) {
  return parse_file(index, [&](const Bytes& contents) {
    std::map<std::string, std::map<std::string, Tensor>> shards;
    NamedTensors tensors;
    const Header header = parse_object(contents.view());
    require(header.contains("weight_map") && header["weight_map"].is_object(),
            "it has no weight_map");
    for (const auto& [name, entry] : header["weight_map"].items()) {
      const std::string file = entry.is_string() ? entry.get<std::string>() : "";
      require(!file.empty() && file.find('/') == std::string::npos,
              "the shard of {} must be a file beside the index", in_quotes(name));
      if (!shards.contains(file)) {
        const NamedTensors shard = read_safetensors(index.parent_path() / file);
        shards[file] = {shard.begin(), shard.end()};
      }
      require(shards[file].contains(name), "{} is not in {}", in_quotes(name), in_quotes(file));
      tensors.emplace_back(name, shards[file][name]);
    }
    return tensors;
  });
}

}  // namespace offramp
