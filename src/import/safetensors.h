#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "offramp/tensor.h"
#include "support/bytes.h"

namespace offramp {

/// The tensors share the memory of `bytes`, in which they need not be aligned.
NamedTensors parse_safetensors(const Bytes& bytes);

NamedTensors read_safetensors(const std::filesystem::path& path);

/// An entry of the file's metadata.
std::optional<std::string> read_safetensors_note(const std::filesystem::path& path,
                                                 const std::string& key);

/// Reads the files that a `model.safetensors.index.json` lists, which must lie beside it.
NamedTensors read_sharded_safetensors(const std::filesystem::path& index);

}  // namespace offramp
