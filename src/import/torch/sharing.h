#pragma once

#include <set>
#include <string>
#include <vector>

#include "import/torch/program.h"

// Which tensors share memory is settled when a model is exported, for the example's strides and
// sizes. PyTorch settles it at each call: `reshape` and `contiguous` give a view if they can.

namespace offramp::torch {

/// What a call must have in common with the example, for the export to be the model.
struct Sharing {
  struct Input {
    bool needs_strides = false;
    bool needs_offset = false;
    /// Its strides decide only whether it is written, since the writes go through `contiguous`.
    bool may_be_copied = false;
  };

  std::vector<Input> inputs;  ///< For each of the user's, in order.

  /// The symbols at whose value of 1 a copy that matters may be a view.
  std::set<std::string> at_least_two;
};

/// Follows the writes, with no need to know the other operators. Fails if the model changes a
/// weight or an input in a way that is no write to its elements.
Sharing find_sharing(const Program& program);

}  // namespace offramp::torch
