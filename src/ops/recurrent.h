#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ops/builder.h"

// Recurrent layers, as loops. Each takes [time, batch, inputs] and states of [batch, hidden].

namespace offramp::ops {

using Activation = std::function<const Value*(Builder&, const Value*)>;

/// One direction of one layer. Its weights hold those of all its gates, one after the other.
struct RecurrentLayer {
  const Value* input_weights = nullptr;   ///< [gates * hidden, inputs]
  const Value* hidden_weights = nullptr;  ///< [gates * hidden, hidden]
  const Value* input_bias = nullptr;      ///< [gates * hidden], or null.
  const Value* hidden_bias = nullptr;     ///< Likewise.

  /// Of the gates, of the candidate state and of an LSTM's output. A plain layer has just one.
  std::vector<Activation> activations = {};

  std::optional<double> clip = std::nullopt;  ///< Bounds what goes into each gate's activation.
  bool reverse = false;

  /// [batch], or null. Past a sequence's length its states rest and its outputs are 0.
  const Value* lengths = nullptr;

  /// If there is one, an LSTM applies it to the input and to each hidden state before its products.
  Activation rounding = nullptr;
};

// These return the last states, and then the hidden state at each time.

Values rnn(Builder& b, const RecurrentLayer& layer, const Value* x, const Value* hidden);

/// The gates are update, reset, candidate. With `reset_last`, the reset gate scales the hidden
/// state's share of the candidate and not the hidden state itself.
Values gru(Builder& b, const RecurrentLayer& layer, const Value* x, const Value* hidden,
           bool reset_last);

struct LstmOptions {
  const Value* peepholes = nullptr;  ///< [3 * hidden], or null.
  bool coupled = false;              ///< Makes the forget gate one minus the input gate.
};

/// The gates are input, output, forget, candidate.
Values lstm(Builder& b, const RecurrentLayer& layer, const Value* x, const Value* hidden,
            const Value* cell, const LstmOptions& options);

}  // namespace offramp::ops
