#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "offramp/tensor.h"
#include "support/bytes.h"

namespace offramp::onnx {

/// The file that a model in `folder` names, with every link followed. Fails if it lies elsewhere.
std::filesystem::path file_beside_model(const std::filesystem::path& folder,
                                        const std::string& location);

/// The files beside a model that hold its weights.
class ExternalData {
 public:
  /// With no folder, every read fails.
  explicit ExternalData(std::optional<std::filesystem::path> folder) : folder_(std::move(folder)) {}

  /// A copy of what `fields` name, so that the program survives the model being exported again.
  Tensor read(DType dtype, const Dims& shape, std::map<std::string, std::string> fields);

 private:
  struct File {
    std::filesystem::path path;
    std::size_t size = 0;
    std::size_t copied = 0;
    std::map<std::pair<std::size_t, std::size_t>, Bytes> parts = {};  ///< By offset and length.
  };

  File& find(const std::string& location);

  std::optional<std::filesystem::path> folder_;
  std::map<std::filesystem::path, File> files_;
};

}  // namespace offramp::onnx
