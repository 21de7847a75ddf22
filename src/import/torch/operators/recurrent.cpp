#include "ops/recurrent.h"

#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"

namespace offramp::torch {
namespace {

using ops::UnaryKind;

/// What tells one kind of recurrent layer from the others.
struct Kind {
  /// For each gate in the order of `ops`, its place among PyTorch's.
  Dims gates;
  std::vector<UnaryKind> activations;
  std::size_t state_count = 1;
  Values (*run)(Builder&, const ops::RecurrentLayer&, const Value* x, const Values& states);
};

Values run_plain(Builder& b, const ops::RecurrentLayer& layer, const Value* x,
                 const Values& states) {
  return ops::rnn(b, layer, x, states[0]);
}

Values run_gru(Builder& b, const ops::RecurrentLayer& layer, const Value* x, const Values& states) {
  return ops::gru(b, layer, x, states[0], true);
}

Values run_lstm(Builder& b, const ops::RecurrentLayer& layer, const Value* x,
                const Values& states) {
  return ops::lstm(b, layer, x, states[0], states[1], {});
}

const Value* in_gate_order(Builder& b, const Kind& kind, const Value* parameter) {
  if (parameter == nullptr) return nullptr;
  const Size& rows = of_rank_at_least(parameter, 1, "a parameter")->shape()[0];
  const Size width = floor_div(rows, std::ssize(kind.gates));
  Values parts;
  for (const std::int64_t gate : kind.gates) {
    parts.push_back(b.slice(parameter, 0, width * gate, width));
  }
  return b.concat(parts, 0);
}

/// `parameters` are the weights for the input and for the state, and then any biases for them.
ops::RecurrentLayer layer_of(Builder& b, const Kind& kind, Values parameters) {
  parameters.resize(4);
  for (const Value*& parameter : parameters) parameter = in_gate_order(b, kind, parameter);
  ops::RecurrentLayer layer = {of_rank(parameters[0], 2, "a weight"),
                               of_rank(parameters[1], 2, "a weight"), parameters[2], parameters[3]};
  for (const UnaryKind activation : kind.activations) {
    layer.activations.emplace_back(
        [activation](Builder& inner, const Value* x) { return inner.unary(activation, x); });
  }
  return layer;
}

Values initial_states(Builder& b, Call& call, const Kind& kind, std::int64_t rank) {
  Values states = call.is_list("hx") ? all_typed(b, call, "hx") : Values{typed(b, call, "hx")};
  require(states.size() == kind.state_count, "it needs {}, but has {}",
          counted(kind.state_count, "state"), states.size());
  for (const Value* state : states) {
    require(of_rank(state, rank, "a state")->shape().back() == states[0]->shape().back(),
            "an LSTM with projections is not supported");
  }
  return states;
}

Values stack_of_layers(Builder& b, Call& call, const Kind& kind) {
  require(!call.has("batch_sizes"), "packed sequences are not supported");
  const bool trains = call.flag("train");
  require(call.real("dropout") == 0 || !trains,
          "it drops elements at random, as in training. Call eval() on the model before exporting");
  const Values initial = initial_states(b, call, kind, 3);
  const Values parameters = all_typed(b, call, "params");
  const std::int64_t directions = call.flag("bidirectional") ? 2 : 1;
  const std::int64_t each = call.flag("has_biases") ? 4 : 2;
  const std::int64_t layers = call.integer("num_layers");
  require(Size(layers) * directions * each == std::ssize(parameters), "{} do not fit {} layers",
          counted(parameters.size(), "parameter"), layers);
  const auto swap_time_and_batch = [&](const Value* x) {
    return call.flag("batch_first") ? b.swap_axes(x, 0, 1) : x;
  };

  const Value* x = swap_time_and_batch(of_rank(typed(b, call, "input"), 3, "the input"));
  std::vector<Values> last_states(kind.state_count);
  for (std::int64_t row = 0; row < layers * directions;) {
    Values outputs;
    for (const std::int64_t end = row + directions; row < end; ++row) {
      const auto first = parameters.begin() + row * each;
      ops::RecurrentLayer layer = layer_of(b, kind, {first, first + each});
      layer.reverse = row % directions == 1;
      Values states;
      for (const Value* all : initial) states.push_back(b.squeeze(b.slice(all, 0, row, 1), {0}));
      const Values results = kind.run(b, layer, x, states);
      for (std::size_t index = 0; index < kind.state_count; ++index) {
        last_states[index].push_back(b.unsqueeze(results[index], {0}));
      }
      outputs.push_back(results.back());
    }
    x = b.concat(outputs, 2);
  }
  Values results = {swap_time_and_batch(x)};
  for (const Values& rows : last_states) results.push_back(b.concat(rows, 0));
  return results;
}

Values one_step(Builder& b, Call& call, const Kind& kind) {
  const Values parameters = {typed(b, call, "w_ih"), typed(b, call, "w_hh"),
                             optional_typed(b, call, "b_ih"), optional_typed(b, call, "b_hh")};
  const ops::RecurrentLayer layer = layer_of(b, kind, parameters);
  const Value* x = b.with_rank(of_rank(typed(b, call, "input"), 2, "the input"), 3);
  Values results = kind.run(b, layer, x, initial_states(b, call, kind, 2));
  results.pop_back();
  return results;
}

}  // namespace

void add_recurrent(Importers& table) {
  const auto add = [&](const std::string& name, const Kind& kind) {
    table.add(name, [kind](Builder& b, Call& call) { return stack_of_layers(b, call, kind); });
    table.add(name + "_cell", [kind](Builder& b, Call& call) { return one_step(b, call, kind); });
  };
  using enum UnaryKind;
  add("gru", {{1, 0, 2}, {Sigmoid, Tanh}, 1, run_gru});
  add("lstm", {{0, 3, 1, 2}, {Sigmoid, Tanh, Tanh}, 2, run_lstm});
  add("rnn_relu", {{0}, {Relu}, 1, run_plain});
  add("rnn_tanh", {{0}, {Tanh}, 1, run_plain});
}

}  // namespace offramp::torch
