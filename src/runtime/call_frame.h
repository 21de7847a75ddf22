#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "backends/backend.h"
#include "runtime/signature.h"

namespace offramp {

/// Gives GPU memory for a fresh output, which must be safe to write on the executor's stream.
/// Whoever passes one also sees to it that the inputs last until that stream has read them.
using OutputAllocator = std::function<Tensor(DType, const Dims&)>;

/// Gives the caller's buffer for an output, in any memory, once its shape is known.
using OutputFinder = std::function<Tensor(std::size_t output, const Dims&)>;

inline bool are_bound(const std::set<std::string>& symbols, const Bindings& sizes) {
  return std::ranges::all_of(symbols,
                             [&](const std::string& name) { return sizes.contains(name); });
}

/// The caller's side of one run of a plan.
struct CallFrame {
  enum class Kind {
    Plain,
    Bound,      ///< Its GPU addresses may come again, so a CUDA graph may hold them.
    Repeated,   ///< The bound call before it again, and all its tensors are on the GPU.
    Rehearsed,  ///< As the next kind, but on another stream, and with results that nobody reads.
    Recorded,   ///< Its work goes into the caller's CUDA graph.
  };

  /// An input and an output that the caller keeps in one buffer, by their positions in the graph.
  struct Shared {
    std::size_t input = 0;
    std::size_t output = 0;
  };

  Kind kind = Kind::Plain;
  Signature::Arguments arguments = {};
  std::vector<std::optional<Tensor>> outputs = {};  ///< By position in the graph. Else fresh.
  std::vector<Shared> shared = {};
  Device fresh_device = Device::Host;
  const OutputAllocator* allocator = nullptr;
  const OutputFinder* finder =
      nullptr;                 ///< It goes before the allocator, by position in the graph.
  bool returns_early = false;  ///< Whether it leaves its work queued on the caller's stream.
  std::vector<std::vector<LayerTime>>* times = nullptr;  ///< Set to profile it.

  bool is_bound() const { return kind == Kind::Bound || kind == Kind::Repeated; }

  /// Fills `shared` from the tensors.
  void find_shared() {
    shared.clear();
    for (std::size_t output = 0; output < outputs.size(); ++output) {
      const std::optional<Tensor>& buffer = outputs[output];
      if (!buffer || buffer->element_count() == 0) continue;
      for (std::size_t input = 0; input < arguments.inputs.size(); ++input) {
        if (arguments.inputs[input].data() == buffer->data()) shared.push_back({input, output});
      }
    }
  }

  /// Whether none of its inputs has memory on the host.
  bool reads_only_the_gpu() const {
    return std::ranges::none_of(arguments.inputs, [](const Tensor& x) {
      return x.device() == Device::Host && x.data() != nullptr;
    });
  }
};

}  // namespace offramp
