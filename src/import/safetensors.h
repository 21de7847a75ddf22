#pragma once

#include <filesystem>

#include "offramp/tensor.h"
#include "support/bytes.h"

namespace offramp {

/// The tensors share the memory of `bytes`, in which they need not be aligned.
NamedTensors parse_safetensors(const Bytes& bytes);

NamedTensors read_safetensors(const std::filesystem::path& path);

/// Reads the files that a `model.safetensors.index.json` lists, which must lie beside it.
NamedTensors read_sharded_safetensors(const std::filesystem::path& index);

}  // namespace offramp
