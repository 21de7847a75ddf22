#pragma once

#include <map>
#include <vector>

#include "offramp/tensor.h"
#include "support/bytes.h"

namespace offramp {

/// How a constant follows from blobs that a file holds anyway: each part is cut into `rows`, the
/// parts are put side by side, and the elements are converted.
struct Derivation {
  DType from = DType::Float32;
  DType to = DType::Float32;
  std::uint64_t rows = 1;
  std::vector<Bytes> parts = {};

  /// Of the constant. Fails if the fields do not go together.
  std::size_t byte_count() const;

  /// Copies nothing if the parts already lie as the constant does.
  Bytes carry_out() const;
};

/// By the address and the size of the constant.
using Derivations = std::map<std::pair<const char*, std::size_t>, Derivation>;

}  // namespace offramp
