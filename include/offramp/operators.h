#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "offramp/offramp.h"

// Adds operators. A name is "mylib::scale", for all overloads, or "mylib::scale.Tensor", or in ONNX
// "domain::Operator". The latest registration holds, for the programs made after it, and goes
// before Offramp's own. The operator must not write to its arguments.

namespace offramp {

using Attribute = std::variant<std::monostate, bool, std::int64_t, double, std::string,
                               std::vector<std::int64_t>, std::vector<double>>;

/// The arguments that are not tensors, by name. An export leaves out those that were not given.
using Attributes = std::map<std::string, Attribute>;

struct KernelCall {
  std::vector<Tensor> inputs;   ///< The tensor arguments, in order.
  std::vector<Tensor> outputs;  ///< To be filled.
  Attributes attributes;
  Stream stream = nullptr;  ///< On the GPU, where the work must be queued.
};

/// Has `kernel` run each call, from any number of threads at once. An operator may have one for
/// each device. A saved program names the kernel, which must be registered before it is loaded.
void register_kernel(const std::string& op, Device device,
                     std::function<void(const KernelCall&)> kernel);

struct LoweringCall {
  std::vector<Port> inputs;  ///< The tensor arguments. Those in a list `xs` are `xs_0`, `xs_1`...
  Attributes attributes;     ///< An integer that varies is a string: its expression.
};

/// Replaces each call by Offramp's own operators. `lowering` returns statements in the graph's text
/// form, which read the inputs by name and give each result in turn:
///
///     %square = binary{kind=mul}(%x, %x)
///     output "y" = %square
void register_lowering(const std::string& op,
                       std::function<std::string(const LoweringCall&)> lowering);

}  // namespace offramp
