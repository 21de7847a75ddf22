#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "import/torch/program.h"

namespace offramp::torch {

/// How `forward` is called: the names of the leaves of its arguments and results.
///
/// A leaf is named by the keys, fields and positions that lead to it, as in "past.0.key". Results
/// that have no key are "output" if there is one, and else "output_0" and so on.
class Convention {
 public:
  /// How an input lay in memory in the example.
  struct Layout {
    Dims shape;
    Dims strides;
    std::optional<std::int64_t> offset;  ///< If that matters too.
    bool may_be_copied = false;          ///< The model itself would copy it to that layout.
  };

  explicit Convention(const Program& program);

  /// By their places among the graph's inputs and outputs. Only the user's have names.
  const std::map<std::size_t, std::string>& inputs() const { return inputs_; }
  const std::map<std::size_t, std::string>& outputs() const { return outputs_; }

  /// The names that the guards may have for an input, such as "L.args.0" for "args_0".
  std::vector<std::string> guard_names(std::size_t input) const;

  /// Notes that the model changes an input, and names the output that holds its new value.
  std::string add_mutation(const std::string& input);

  /// Notes that a call is the model's only if this input is laid out so.
  void require_layout(const std::string& input, Layout layout);

  /// As JSON, for a caller that rebuilds the trees: PyTorch's own "in_spec" and "out_spec", the
  /// "argument_names", the "inputs" and "outputs" with the "name" of a port or a constant "value"
  /// for each leaf, the output for each input that is "mutated", and the "layouts" that inputs
  /// need.
  std::string describe() const;

 private:
  const Program& program_;
  std::map<std::size_t, std::string> inputs_;
  std::map<std::size_t, std::string> outputs_;
  std::map<std::size_t, std::string> input_paths_;
  std::map<std::string, std::string> mutations_;
  std::map<std::string, Layout> layouts_;
};

}  // namespace offramp::torch
