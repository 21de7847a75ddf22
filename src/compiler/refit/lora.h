#pragma once

#include <filesystem>

#include "import/weight_ledger.h"

// A LoRA holds two thin factors for each of some weights, and their product is added to those.

namespace offramp {

/// The file in a folder that PEFT or diffusers saved a LoRA to. Any other path is left as it is.
std::filesystem::path lora_file_in(const std::filesystem::path& path);

/// The tensors of that file. If they are a LoRA's, they gain what its configuration says of each
/// module, as the scalars "MODULE.alpha" and "MODULE.fan_in_fan_out".
NamedTensors with_lora_settings(NamedTensors tensors, const std::filesystem::path& file);

/// `given`, with the new weights in place of any LoRA's factors.
NamedTensors with_lora_added(const NamedTensors& given, const WeightTable& table);

}  // namespace offramp
