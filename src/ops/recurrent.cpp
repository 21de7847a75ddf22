#include "ops/recurrent.h"

#include "ops/control.h"

namespace offramp::ops {
namespace {

/// Makes the next states, the hidden one first, from the input's share of the gates.
using Cell = std::function<Values(Builder&, const Value* gates, const Values& states)>;

/// Either may be null.
const Value* sum(Builder& b, const Value* x, const Value* y) {
  if (x == nullptr || y == nullptr) return x != nullptr ? x : y;
  return b.add(x, y);
}

/// The parts of `count` gates, along the last axis. Null if `x` is.
const Value* gate(Builder& b, const RecurrentLayer& layer, const Value* x, std::int64_t first,
                  std::int64_t count = 1) {
  const Size& width = layer.hidden_weights->shape().back();
  return x == nullptr ? nullptr : b.slice(x, x->rank() - 1, width * first, width * count);
}

const Value* activate(Builder& b, const RecurrentLayer& layer, std::size_t which, const Value* x) {
  if (layer.clip) x = b.min(b.max(x, -*layer.clip), *layer.clip);
  return layer.activations.at(which)(b, x);
}

Values run(Builder& b, const RecurrentLayer& layer, const Value* x, const Value* bias,
           const Values& initial, const Cell& cell) {
  const auto in_order = [&](const Value* rows) {
    return layer.reverse ? reverse_rows(b, rows) : rows;
  };
  // The input's share does not wait for the states, so one product finds it for all times.
  const Value* shares = b.matmul(in_order(x), b.swap_axes(layer.input_weights, 0, 1));
  Values sequences = {sum(b, shares, bias)};
  if (layer.lengths != nullptr) {
    const Value* times = b.along_axis(b.iota(x->shape()[0]), 0, 3);
    const Value* lengths = b.along_axis(b.cast(layer.lengths, DType::Int64), 1, 3);
    sequences.push_back(b.less(in_order(times), lengths));
  }

  Values results = scan(b, initial, sequences, [&](Builder& inner, auto& states, auto& slices) {
    Values next = cell(inner, slices[0], states);
    next.push_back(next[0]);
    if (layer.lengths == nullptr) return next;
    for (std::size_t index = 0; index < states.size(); ++index) {
      next[index] = inner.select(slices[1], next[index], states[index]);
    }
    next.back() = inner.select(slices[1], next.back(), 0);
    return next;
  });
  results.back() = in_order(results.back());
  return results;
}

}  // namespace

Values rnn(Builder& b, const RecurrentLayer& layer, const Value* x, const Value* hidden) {
  const Value* weights = b.swap_axes(layer.hidden_weights, 0, 1);
  const Cell cell = [&](Builder& s, const Value* share, const Values& states) {
    return Values{activate(s, layer, 0, s.add(share, s.matmul(states[0], weights)))};
  };
  return run(b, layer, x, sum(b, layer.input_bias, layer.hidden_bias), {hidden}, cell);
}

Values gru(Builder& b, const RecurrentLayer& layer, const Value* x, const Value* hidden,
           bool reset_last) {
  const Value* weights = b.swap_axes(layer.hidden_weights, 0, 1);
  const Value* gate_weights = reset_last ? weights : gate(b, layer, weights, 0, 2);
  const Value* candidate_weights = gate(b, layer, weights, 2);
  const Cell cell = [&](Builder& s, const Value* share, const Values& states) {
    const Value* own =
        sum(s, s.matmul(states[0], gate_weights), reset_last ? layer.hidden_bias : nullptr);
    const Value* gates =
        activate(s, layer, 0, s.add(gate(s, layer, share, 0, 2), gate(s, layer, own, 0, 2)));
    const Value* update = gate(s, layer, gates, 0);
    const Value* reset = gate(s, layer, gates, 1);
    const Value* recalled = reset_last ? s.mul(reset, gate(s, layer, own, 2))
                                       : s.matmul(s.mul(reset, states[0]), candidate_weights);
    const Value* candidate = activate(s, layer, 1, s.add(gate(s, layer, share, 2), recalled));
    const Value* fresh = s.mul(s.sub(1, update), candidate);
    return Values{s.add(fresh, s.mul(update, states[0]))};
  };
  const Value* bias = sum(b, layer.input_bias, reset_last ? nullptr : layer.hidden_bias);
  return run(b, layer, x, bias, {hidden}, cell);
}

Values lstm(Builder& b, const RecurrentLayer& layer, const Value* x, const Value* hidden,
            const Value* cell, const LstmOptions& options) {
  enum Gate { Input, Output, Forget, Candidate };
  const Value* weights = b.swap_axes(layer.hidden_weights, 0, 1);
  if (layer.rounding) x = layer.rounding(b, x);
  const Cell step = [&](Builder& s, const Value* share, const Values& states) {
    const Value* recalled = layer.rounding ? layer.rounding(s, states[0]) : states[0];
    const Value* gates = s.add(share, s.matmul(recalled, weights));
    const auto open = [&](Gate which, const Value* seen) {
      const Value* peephole = gate(s, layer, options.peepholes, which);
      const Value* peek = peephole != nullptr ? s.mul(peephole, seen) : nullptr;
      return activate(s, layer, 0, sum(s, gate(s, layer, gates, which), peek));
    };
    const Value* input = open(Input, states[1]);
    const Value* forget = options.coupled ? s.sub(1, input) : open(Forget, states[1]);
    const Value* candidate = activate(s, layer, 1, gate(s, layer, gates, Candidate));
    const Value* kept = s.mul(forget, states[1]);
    const Value* next = s.add(kept, s.mul(input, candidate));
    const Value* output = open(Output, next);
    return Values{s.mul(output, layer.activations.at(2)(s, next)), next};
  };
  return run(b, layer, x, sum(b, layer.input_bias, layer.hidden_bias), {hidden, cell}, step);
}

}  // namespace offramp::ops
