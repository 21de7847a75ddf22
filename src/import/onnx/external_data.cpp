#include "import/onnx/external_data.h"

#include <algorithm>
#include <charconv>

#include "support/error.h"
#include "support/files.h"
#include "tensor/dtype.h"

namespace offramp::onnx {
namespace {

std::size_t parse_count(const std::string& text, std::size_t fallback) {
  if (text.empty()) return fallback;
  std::size_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  require(error == std::errc() && end == text.data() + text.size(),
          "{} is not a position in its external data", in_quotes(text));
  return count;
}

}  // namespace

Tensor read_external_data(DType dtype, const Dims& shape, std::map<std::string, std::string> fields,
                          const std::optional<std::filesystem::path>& folder) {
  const std::string name = in_quotes(fields["location"]);
  if (!folder) {
    fail(
        "its data lies in the file {}, which a model in memory cannot find\n"
        "  hint: give the model's path",
        name);
  }
  // Links are followed, since model caches keep every file behind one.
  const auto location = std::filesystem::path(fields["location"]).lexically_normal();
  require(!location.empty() && location.is_relative() && *location.begin() != "..",
          "its external data {} lies outside the model's folder", name);

  const Bytes file = map_file(*folder / location);
  const std::size_t needed = byte_count(dtype, shape);
  const std::size_t offset = parse_count(fields["offset"], 0);
  const std::size_t length = parse_count(fields["length"], needed);
  require(length == needed, "its external data is {} long, but its shape {} needs {}",
          counted(length, "byte"), shape, needed);
  require(offset <= file.size() && needed <= file.size() - offset,
          "the external data file {} is cut short", name);

  // A copy, so that the program survives the model being exported again over the same file.
  Tensor tensor(dtype, shape);
  std::copy_n(file.data() + offset, needed, tensor.data<char>());
  return tensor;
}

}  // namespace offramp::onnx
