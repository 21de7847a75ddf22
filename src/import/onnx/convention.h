#pragma once

#include <string>
#include <vector>

#include "passes/unit_extents.h"

namespace offramp::onnx {

/// A model's input or output, and the tensors of the graph that stand for it.
struct Argument {
  std::string name;
  bool is_sequence = false;
  bool is_optional = false;
  bool has_any_rank = false;  ///< A tensor whose rank varies, which goes as a sequence of one.

  /// Of a sequence's tensors: each extent or "?", or "..." alone if the rank is not known.
  std::vector<std::string> sizes = {};
  OFFRAMP_FIELDS(name, is_sequence, is_optional, has_any_rank, sizes);

  bool is_packed() const { return is_sequence || has_any_rank; }
  std::string elements() const { return name + ".elements"; }
  std::string shapes() const { return name + ".shapes"; }
  std::string presence() const { return name + ".present"; }
};

/// What the graph of an ONNX model does not say of how it is called.
struct Convention {
  std::vector<passes::InputAxes> stretchable = {};  ///< As `find_stretchable_axes` gives them.

  /// Each is empty if all are plain tensors.
  std::vector<Argument> inputs = {};
  std::vector<Argument> outputs = {};

  /// The inputs that have initializers: those that a call may give, and those that it may not.
  std::vector<std::string> defaults = {};
  std::vector<std::string> weights = {};
  OFFRAMP_FIELDS(stretchable, inputs, outputs, defaults, weights);

  /// JSON, or empty if there is nothing to say.
  std::string text() const;

  /// The inverse. Any other kind of model has an empty one.
  static Convention parse(const std::string& text);
};

}  // namespace offramp::onnx
