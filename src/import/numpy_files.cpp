#include "import/numpy_files.h"

#include <algorithm>
#include <array>

#include "backends/reference/reference.h"
#include "ir/text/scanner.h"
#include "ops/movement.h"
#include "support/archive.h"
#include "support/files.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kExtension = ".npy";

struct Code {
  std::string_view text;
  DType dtype;
};

constexpr auto kCodes = std::to_array<Code>({
    {"b1", DType::Bool},
    {"i1", DType::Int8},
    {"i2", DType::Int16},
    {"i4", DType::Int32},
    {"i8", DType::Int64},
    {"u1", DType::UInt8},
    {"u2", DType::UInt16},
    {"u4", DType::UInt32},
    {"u8", DType::UInt64},
    {"f2", DType::Float16},
    {"f4", DType::Float32},
    {"f8", DType::Float64},
    {"V2", DType::BFloat16},
});

struct Header {
  std::string type;
  bool fortran_order = false;
  Dims shape;
};

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
Header parse_header(std::string text) {
  std::ranges::replace(text, '\'', '"');
  Scanner scanner(text);
  Header header;
  scanner.expect("{");
  while (!scanner.accept("}")) {
    const std::string key = scanner.string();
    scanner.expect(":");
    if (key == "descr") {
      require(scanner.peek() == '"', "it holds records, not numbers");
      header.type = scanner.string();
    } else if (key == "fortran_order") {
      header.fortran_order = scanner.word() == "True";
    } else {
      for (scanner.expect("("); !scanner.accept(")"); scanner.accept(",")) {
        header.shape.push_back(scanner.integer());
      }
    }
    scanner.accept(",");
  }
  return header;
}

std::string_view take(std::string_view& bytes, std::size_t count) {
  require(count <= bytes.size(), "it is cut short");
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

Tensor parse_array(std::string_view bytes) {
  require(bytes.starts_with(kMagic), "it is not a NumPy array");
  const bool is_version_1 = take(bytes, kMagic.size() + 2)[kMagic.size()] == 1;
  std::uint32_t length = 0;
  std::ranges::copy(take(bytes, is_version_1 ? 2 : 4), reinterpret_cast<char*>(&length));
  Header header = parse_header(std::string(take(bytes, length)));
  const auto* code =
      std::ranges::find(kCodes, header.type.substr(header.type.empty() ? 0 : 1), &Code::text);
  require(code != kCodes.end(), "its element type {} is not supported", in_quotes(header.type));

  if (header.fortran_order) std::ranges::reverse(header.shape);
  const std::string_view data = take(bytes, byte_count(code->dtype, header.shape));
  Tensor tensor(code->dtype, header.shape);
  std::ranges::copy(data, tensor.data<char>());
  if (header.type[0] == '>') {
    const std::size_t width = bit_width(code->dtype) / 8;
    for (std::size_t at = 0; at < data.size(); at += width) {
      std::reverse(tensor.data() + at, tensor.data() + at + width);
    }
  }
  if (!header.fortran_order) return tensor;
  const Axes axes = axes_between(0, std::ssize(header.shape));
  return reference::evaluate(make_op(ops::Transpose{{axes.rbegin(), axes.rend()}}), {tensor}).at(0);
}

Tensor parse_array(std::string_view bytes, const std::string& name) {
  try {
    return parse_array(bytes);
  } catch (const Error& error) {
    fail("cannot read {}: {}", name, error.what());
  }
}

std::string array_bytes(const Tensor& tensor) {
  const auto* code = std::ranges::find(kCodes, tensor.dtype(), &Code::dtype);
  if (code == kCodes.end()) {
    return array_bytes(converted(tensor, is_float(tensor.dtype()) ? DType::Float32 : DType::Int8));
  }
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", code->text,
                  fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  // The data starts at a multiple of 64 bytes.
  header.append(63 - (kMagic.size() + 4 + header.size()) % 64, ' ') += '\n';
  std::string bytes(kMagic);
  bytes += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  return bytes.append(header).append(bytes_of(tensor));
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  return parse_array(map_file(path).view(), in_quotes(path.string()));
}

NamedTensors read_npz(const std::filesystem::path& path) {
  NamedTensors tensors;
  for (auto& [name, contents] : read_zip(path)) {
    Tensor tensor =
        parse_array(contents.view(), in_quotes(name) + " in " + in_quotes(path.string()));
    if (name.ends_with(kExtension)) name.resize(name.size() - kExtension.size());
    tensors.emplace_back(name, std::move(tensor));
  }
  return tensors;
}

void write_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  std::vector<ArchiveEntry> entries;
  for (const auto& [name, tensor] : tensors) {
    const std::string file = name + std::string(kExtension);
    // A model may list one output twice.
    if (std::ranges::count(entries, file, &ArchiveEntry::name) > 0) continue;
    entries.push_back({file, Bytes(array_bytes(tensor))});
  }
  write_zip(path, entries);
}

}  // namespace offramp
