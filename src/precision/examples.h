#pragma once

#include <optional>
#include <vector>

#include "offramp/tensor.h"
#include "support/files.h"

namespace offramp::precision {

/// A batch, and what the model makes of it in its own types.
struct Example {
  NamedTensors inputs;
  NamedTensors outputs;
};

/// Examples that can be gone through again and again, though their source is read once. All but the
/// first few megabytes wait in a temporary file.
class Examples {
 public:
  /// Copies them.
  void add(const NamedTensors& inputs, const NamedTensors& outputs);

  std::size_t size() const { return entries_.size(); }
  Example at(std::size_t index) const;

 private:
  struct Kept {
    std::string name;
    DType dtype;
    Dims shape;
    std::optional<Tensor> in_memory = std::nullopt;
    std::size_t offset = 0;  ///< In the file, if it is not in memory.
  };

  std::vector<Kept> keep(const NamedTensors& tensors);
  NamedTensors recall(const std::vector<Kept>& kept) const;

  std::vector<std::pair<std::vector<Kept>, std::vector<Kept>>> entries_;
  std::size_t memory_bytes_ = 0;
  std::size_t file_bytes_ = 0;
  Descriptor file_;
};

}  // namespace offramp::precision
