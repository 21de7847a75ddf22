#pragma once

#include <string>
#include <vector>

#include "backends/tensorrt/builder_settings.h"
#include "backends/tensorrt/layers.h"
#include "support/bytes.h"

namespace offramp::tensorrt {

/// Tensors are numbered from 0: the network's inputs, then each layer's outputs.
using TensorId = std::int64_t;
inline constexpr TensorId kNoTensor = -1;

/// The name of every network, by which a plan is known to be ours.
inline constexpr const char* kNetworkName = "built by offramp";

struct Layer {
  layers::Settings settings;
  std::string name;
  std::string metadata;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
};

/// An input or an output of the engine.
struct Binding {
  std::string name;
  TensorId tensor = kNoTensor;
  DType dtype = DType::Float32;
  Dims shape;                      ///< -1 where it varies.
  std::vector<std::string> sizes;  ///< Extents with the same text here are equal.
  OFFRAMP_FIELDS(name, tensor, dtype, shape, sizes);
};

/// A TensorRT network as plain data, which a driver replays.
struct Network {
  std::vector<Binding> inputs;
  std::vector<Layer> layers;
  std::vector<Binding> outputs;
  std::vector<Tensor> weights;

  /// Those that are left out of the plan, and may have any values when it is loaded.
  std::vector<layers::WeightsId> refittable = {};
};

/// By which TensorRT's refitter knows an array.
std::string name_of_weights(layers::WeightsId id);

/// One input's part of an optimization profile.
struct ProfileShapes {
  Dims min;
  Dims opt;
  Dims max;
  OFFRAMP_FIELDS(min, opt, max);
};

/// All that decides a plan.
struct BuildRequest {
  Network network;
  std::vector<ProfileShapes> profile;  ///< For each input. Empty if no shape varies.
  int capability = 0;                  ///< Of the GPU to build for: 89 for sm89.
  int device = 0;                      ///< Where kernels are timed.
  BuilderSettings settings = {};
  std::vector<std::string> plugins = {};
  Bytes timing_cache = {};  ///< From earlier builds. One that does not fit is ignored.
};

/// The JSON gives the weights' types and shapes, but not their data, nor the timing cache.
std::string to_json(const BuildRequest& request, int indent = -1);

/// The weights are allocated and left for the caller to fill.
BuildRequest parse_build_request(std::string_view text);

/// JSON that maps each kind of layer to its settings' defaults.
std::string layer_schema();

}  // namespace offramp::tensorrt
