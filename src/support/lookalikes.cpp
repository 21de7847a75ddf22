#include "support/lookalikes.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "support/error.h"

namespace offramp {
namespace {

using namespace std::string_view_literals;

struct Kind {
  std::size_t offset;
  std::string_view magic;
  std::string_view name;
  std::string_view hint = {};
};

constexpr std::string_view kUnpack = "unpack it first";
constexpr std::string_view kConvert = "convert it to ONNX";
constexpr std::string_view kExport =
    "save a PyTorch model with torch.export.save, and an array with numpy.save";

constexpr auto kKinds = std::to_array<Kind>({
    {0, "\x89OFFRAMP", "a compiled program", "open it with load"},
    {0, "\x93NUMPY", "one NumPy array, as in an .npy file"},
    {0, "PK\x03\x04", "a zip archive, as an .npz or .pt2 file is"},
    {0, "\x1f\x8b", "compressed with gzip", kUnpack},
    {0, "\x28\xb5\x2f\xfd", "compressed with zstd", kUnpack},
    {1, "7zXZ\0"sv, "compressed with xz", kUnpack},
    {257, "ustar", "a tar archive", kUnpack},
    {0, "GGUF", "a GGUF file", kConvert},
    {0, "\x89HDF", "an HDF5 file, as Keras saves", kConvert},
    {4, "TFL3", "a TensorFlow Lite model", kConvert},
    {4, "ORTM", "in ONNX Runtime's own format", "use the .onnx file that it was made from"},
    {4, "\0\0\0\0{\""sv, "a safetensors file, which holds weights and no graph"},
    {0, "\x80\x02", "a pickle", kExport},
    {0, "\x80\x03", "a pickle", kExport},
    {0, "\x80\x04", "a pickle", kExport},
    {0, "\x80\x05", "a pickle", kExport},
});

constexpr std::size_t kLookedAt = 512;

/// The start in lower case, without a byte order mark or white space before it.
std::string opening_of(std::string_view contents) {
  contents = contents.substr(0, kLookedAt);
  if (contents.starts_with("\xef\xbb\xbf")) contents.remove_prefix(3);
  contents.remove_prefix(std::min(contents.find_first_not_of(" \t\r\n"), contents.size()));
  std::string opening(contents);
  for (char& letter : opening) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return opening;
}

bool is_text(std::string_view opening) {
  return std::ranges::all_of(opening, [](unsigned char letter) {
    return (letter >= ' ' && letter != 0xff) || std::isspace(letter) != 0;
  });
}

}  // namespace

void refuse_placeholder(std::string_view contents) {
  const std::string opening = opening_of(contents);
  require(!opening.starts_with("version https://git-lfs"),
          "it is a Git LFS pointer, not the file itself\n  hint: run git lfs pull");
  require(!opening.starts_with("<!doctype html") && !opening.starts_with("<html>") &&
              !opening.starts_with("<html lang") && !opening.starts_with("<?xml version"),
          "it is a web page, not the file itself\n  hint: download it again, by its direct link");
}

void refuse_lookalike(std::string_view contents) {
  require(!contents.empty(), "it is empty");
  refuse_placeholder(contents);
  for (const auto& [offset, magic, name, hint] : kKinds) {
    if (offset > contents.size() || !contents.substr(offset).starts_with(magic)) continue;
    fail("it is {}{}{}", name, hint.empty() ? "" : "\n  hint: ", hint);
  }
  const std::string opening = opening_of(contents);
  if (!is_text(opening)) return;
  const bool may_be_onnx = opening.find("ir_version") != std::string::npos ||
                           opening.find("irversion") != std::string::npos;
  require(!may_be_onnx, "it is ONNX as text\n  hint: onnx.load it, and onnx.save it as .onnx");
  require(!opening.starts_with('<'), "it is a web page or XML");
  constexpr std::size_t kShown = 40;
  fail("it is text, which starts {}", in_quotes(contents.substr(0, kShown)));
}

}  // namespace offramp
