#include "import/numpy_files.h"

#include <algorithm>
#include <array>
#include <set>

#include "backends/reference/reference.h"
#include "import/parse_file.h"
#include "ir/text/scanner.h"
#include "ops/movement.h"
#include "support/archive.h"
#include "support/files.h"
#include "support/lookalikes.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kExtension = ".npy";

// Caches and masks are mostly zeros, which shrink a thousand times.
constexpr std::size_t kAlwaysUnpacked = 1'000'000'000;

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
    {"c8", DType::Float32},
    {"c16", DType::Float64},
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
  std::set<std::string> keys;
  scanner.expect("{");
  while (!scanner.accept("}")) {
    const std::string key = scanner.string();
    require(keys.insert(key).second, "its header gives {} twice", in_quotes(key));
    scanner.expect(":");
    if (key == "descr") {
      require(scanner.peek() == '"', "it holds records, not numbers");
      header.type = scanner.string();
    } else if (key == "fortran_order") {
      header.fortran_order = scanner.accept("True");
      if (!header.fortran_order) scanner.expect("False");
    } else {
      require(key == "shape", "its header has the unknown key {}", in_quotes(key));
      for (scanner.expect("("); !scanner.accept(")"); scanner.accept(",")) {
        header.shape.push_back(scanner.integer());
        scanner.accept("L");  // As Python 2 wrote it.
      }
    }
    scanner.accept(",");
  }
  require(keys.size() == 3, "its header lacks the element type, the order or the shape");
  return header;
}

DType to_dtype(std::string_view type) {
  require(type != "|O",
          "it holds pickled Python objects, and Offramp never unpickles\n"
          "  hint: save arrays of numbers, several with numpy.savez");
  const bool has_order = type.find_first_of("<>|=") == 0;
  const auto* code = std::ranges::find(kCodes, type.substr(has_order ? 1 : 0), &Code::text);
  require(code != kCodes.end(), "its element type {} is not supported", in_quotes(type));
  return code->dtype;
}

std::string_view take(std::string_view& bytes, std::size_t count) {
  require(count <= bytes.size(), "it is cut short");
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

void swap_bytes(const Tensor& tensor) {
  const std::size_t width = bit_width(tensor.dtype()) / 8;
  for (std::size_t at = 0; at < tensor.byte_count(); at += width) {
    std::reverse(tensor.data() + at, tensor.data() + at + width);
  }
}

/// Fails unless `bytes` start with `magic`, and says what they are instead if that is known.
void expect_magic(std::string_view bytes, std::string_view magic, std::string_view kind) {
  if (bytes.starts_with(magic)) return;
  try {
    refuse_lookalike(bytes);
  } catch (const Error& error) {
    fail("it is not {}: {}", kind, error.what());
  }
  fail("it is not {}", kind);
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

Tensor parse_npy(std::string_view bytes) {
  expect_magic(bytes, kMagic, "a NumPy array");
  const int version = take(bytes, kMagic.size() + 2)[kMagic.size()];
  require(version >= 1 && version <= 3, "it has format version {}, and Offramp reads 1 to 3",
          version);
  std::uint32_t length = 0;
  std::ranges::copy(take(bytes, version == 1 ? 2 : 4), reinterpret_cast<char*>(&length));
  Header header = parse_header(std::string(take(bytes, length)));
  const DType dtype = to_dtype(header.type);

  if (header.fortran_order) std::ranges::reverse(header.shape);
  Axes order = axes_between(0, std::ssize(header.shape));
  std::ranges::reverse(order);
  if (header.type.find('c') != std::string::npos) {
    order.push_back(std::ssize(order));
    header.shape.push_back(2);
  }
  const std::string_view data = take(bytes, byte_count(dtype, header.shape));
  Tensor tensor(dtype, header.shape);
  if (dtype == DType::Bool) {
    // NumPy takes any byte but 0 for true, and kernels take only 1.
    std::ranges::transform(data, tensor.data<bool>(), [](char byte) { return byte != 0; });
  } else {
    std::ranges::copy(data, tensor.data<char>());
  }
  if (header.type.starts_with('>')) swap_bytes(tensor);
  if (!header.fortran_order) return tensor;
  return reference::evaluate(make_op(ops::Transpose{order}), {tensor}).at(0);
}

NamedTensors parse_npz(const Bytes& bytes) {
  expect_magic(bytes.view(), "PK", "an .npz archive");
  const ZipReader archive(bytes, kAlwaysUnpacked);
  NamedTensors tensors;
  for (std::string name : archive.names()) {
    require(!name.ends_with("/data.pkl"),
            "it is what torch.save writes, which is a pickle\n  hint: use numpy.savez");
    const Bytes entry = archive.read(name);
    try {
      if (name.ends_with(kExtension)) name.resize(name.size() - kExtension.size());
      tensors.emplace_back(name, parse_npy(entry.view()));
    } catch (const Error& error) {
      fail("its entry {}: {}", in_quotes(name), error.what());
    }
  }
  return tensors;
}

Tensor read_npy(const std::filesystem::path& path) {
  return parse_file(path, [](const Bytes& bytes) { return parse_npy(bytes.view()); });
}

NamedTensors read_npz(const std::filesystem::path& path) { return parse_file(path, parse_npz); }

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const std::string bytes = array_bytes(tensor);
  write_file(path, std::array{std::string_view(bytes)});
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
