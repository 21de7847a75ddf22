#include "import/onnx/operators/recurrent.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "import/onnx/importers.h"
#include "ops/activation.h"

namespace offramp::onnx {
namespace {

using ops::UnaryKind;

struct Function {
  std::string_view name;
  const Value* (*apply)(Builder& b, const Value* x, double alpha, double beta);

  /// The defaults of the parameters that it has.
  std::optional<double> alpha = std::nullopt;
  std::optional<double> beta = std::nullopt;
};

template <UnaryKind kKind>
const Value* unary(Builder& b, const Value* x, double /*alpha*/, double /*beta*/) {
  return b.unary(kKind, x);
}

template <auto kFunction>
const Value* plain(Builder& b, const Value* x, double /*alpha*/, double /*beta*/) {
  return kFunction(b, x);
}

template <auto kFunction>
const Value* with_alpha(Builder& b, const Value* x, double alpha, double /*beta*/) {
  return kFunction(b, x, alpha);
}

const Value* affine(Builder& b, const Value* x, double alpha, double beta) {
  return b.add(b.mul(x, alpha), beta);
}

const Value* scaled_tanh(Builder& b, const Value* x, double alpha, double beta) {
  return b.mul(b.unary(UnaryKind::Tanh, b.mul(x, beta)), alpha);
}

const Value* elu(Builder& b, const Value* x, double alpha, double /*beta*/) {
  return ops::elu(b, x, alpha);
}

constexpr auto kFunctions = std::to_array<Function>({
    {"Relu", unary<UnaryKind::Relu>},
    {"Tanh", unary<UnaryKind::Tanh>},
    {"Sigmoid", unary<UnaryKind::Sigmoid>},
    {"Affine", affine, 1, 0},
    {"LeakyRelu", with_alpha<ops::leaky_relu>, 0.01},
    {"ThresholdedRelu", with_alpha<ops::thresholded_relu>, 1},
    {"ScaledTanh", scaled_tanh, 1, 1},
    {"HardSigmoid", ops::hard_sigmoid, 0.2, 0.5},
    {"Elu", elu, 1},
    {"Softsign", plain<ops::softsign>},
    {"Softplus", plain<ops::softplus>},
});

/// Exporters differ in how they capitalise these.
const Function& find_function(const std::string& name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Function& function : kFunctions) {
    if (std::ranges::equal(function.name, name, {}, lower, lower)) return function;
  }
  fail("the activation {} is not supported", in_quotes(name));
}

using Names = std::vector<std::string>;

/// Those of all directions. `defaults` are those of one.
std::vector<ops::Activation> read_activations(Site& node, const Names& defaults,
                                              std::size_t directions) {
  Names names = defaults;
  if (directions == 2) names.insert(names.end(), defaults.begin(), defaults.end());
  const std::size_t needed = names.size();
  names = node.find<Names>("activations").value_or(names);
  // RNN's own default lists two, whatever its direction.
  require(names.size() == needed || (needed == 1 && names.size() == 2), "it needs {}, but has {}",
          counted(needed, "activation"), names.size());

  // A function takes from these lists only if it has that parameter.
  auto alphas = node.find<std::vector<double>>("activation_alpha").value_or(std::vector<double>());
  auto betas = node.find<std::vector<double>>("activation_beta").value_or(std::vector<double>());
  const auto take = [](std::vector<double>& list, std::optional<double> fallback) {
    if (!fallback || list.empty()) return fallback.value_or(0);
    const double first = list.front();
    list.erase(list.begin());
    return first;
  };
  std::vector<ops::Activation> activations;
  for (const std::string& name : names) {
    const Function& function = find_function(name);
    activations.emplace_back(
        [&function, alpha = take(alphas, function.alpha), beta = take(betas, function.beta)](
            Builder& b, const Value* x) { return function.apply(b, x, alpha, beta); });
  }
  return activations;
}

/// What RNN, GRU and LSTM share: the operands, the directions and the layouts.
class Recurrent {
 public:
  /// Runs one direction from its initial states.
  using Run = std::function<Values(const ops::RecurrentLayer&, const Value* x, const Values& states,
                                   std::int64_t direction)>;

  Recurrent(Builder& b, Site& node, std::int64_t gates)
      : Recurrent(b, node, gates, {node.input(1), node.input(2)}) {}

  Recurrent(Builder& b, Site& node, std::int64_t gates, const RecurrentProducts& products)
      : b_(b), node_(node), products_(products), batch_first_(node.flag("layout")), gates_(gates) {
    const std::string direction = node.text("direction", "forward");
    require(direction == "forward" || direction == "reverse" || direction == "bidirectional",
            "there is no direction {}", in_quotes(direction));
    reverse_ = direction == "reverse";
    directions_ = direction == "bidirectional" ? 2 : 1;
    const Values operands = {node.input(0), products.input_weights, products.hidden_weights};
    for (const std::size_t index : {0, 1, 2}) {
      const Type& type = operands[index]->type;
      require(type.rank() == 3 && is_float(type.dtype),
              "input {} must hold floats in 3 axes, but is {}", index, type);
    }
    x_ = from_layout(node.input(0));
    hidden_ = products.hidden_weights->shape()[2];
    if (const auto stated = node.find<std::int64_t>("hidden_size")) {
      hidden_ = b.symbols().unify(hidden_, *stated, "hidden_size and the last extent of R");
    }
  }

  const Size& hidden() const { return hidden_; }

  /// One direction's part of an operand that has `shape` for each. Null if `all` is.
  const Value* part(const Value* all, std::string_view name, std::int64_t direction,
                    const Shape& shape) {
    if (all == nullptr) return nullptr;
    Shape whole = shape;
    whole.insert(whole.begin(), directions_);
    return b_.reshape(b_.slice(checked(all, name, whole), 0, direction, 1), shape);
  }

  Values import(const Names& default_activations, std::size_t state_count, const Run& run) {
    const auto activations = read_activations(node_, default_activations, directions_);
    std::vector<Values> outputs(state_count + 1);
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      ops::RecurrentLayer layer = layer_of(direction);
      const auto first = activations.begin() + direction * std::ssize(default_activations);
      layer.activations.assign(first, first + std::ssize(default_activations));
      Values states;
      while (states.size() < state_count) states.push_back(initial_state(states.size(), direction));

      const Values results = run(layer, x_, states, direction);
      outputs[0].push_back(b_.unsqueeze(results.back(), {1}));
      for (std::size_t index = 0; index < state_count; ++index) {
        outputs[index + 1].push_back(b_.unsqueeze(last_state(layer, results[index]), {0}));
      }
    }
    const Value* all_times = b_.concat(outputs[0], 1);
    Values results = {batch_first_ ? b_.transpose(all_times, {2, 0, 1, 3}) : all_times};
    for (const Values& parts : std::span(outputs).subspan(1)) {
      results.push_back(from_layout(b_.concat(parts, 0)));
    }
    return results;
  }

 private:
  const Value* from_layout(const Value* x) {
    return batch_first_ && x != nullptr ? b_.swap_axes(x, 0, 1) : x;
  }

  const Value* checked(const Value* x, std::string_view name, const Shape& shape) {
    require(x->rank() == std::ssize(shape), "{} must have the shape {}, but is {}", name, shape,
            x->type);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      b_.symbols().unify(x->shape()[axis], shape[axis],
                         fmt::format("the extents on axis {} of {} and of {}", axis, name, shape));
    }
    return x;
  }

  ops::RecurrentLayer layer_of(std::int64_t direction) {
    const Size rows = hidden_ * gates_;
    ops::RecurrentLayer layer = {
        .input_weights = part(products_.input_weights, "W", direction, {rows, x_->shape()[2]}),
        .hidden_weights = part(products_.hidden_weights, "R", direction, {rows, hidden_}),
        .clip = node_.find<double>("clip"),
        .reverse = reverse_ || direction == 1,
        .rounding = products_.rounding};
    require(layer.clip.value_or(1) > 0, "clip must be positive");
    if (const Value* biases = part(node_.optional_input(3), "B", direction, {rows * 2})) {
      layer.input_bias = b_.slice(biases, 0, 0, rows);
      layer.hidden_bias = b_.slice(biases, 0, rows, rows);
    }
    if (const Value* lengths = node_.optional_input(4)) {
      require(is_integer(lengths->dtype()), "sequence_lens must be integers, but is {}",
              lengths->type);
      layer.lengths = checked(lengths, "sequence_lens", {x_->shape()[1]});
    }
    return layer;
  }

  const Value* initial_state(std::size_t index, std::int64_t direction) {
    const Shape shape = {x_->shape()[1], hidden_};
    const Value* given = from_layout(node_.optional_input(5 + index));
    if (given == nullptr) return b_.full(shape, 0, x_->dtype());
    return part(given, index == 0 ? "initial_h" : "initial_c", direction, shape);
  }

  /// ONNX leaves the last state of an empty sequence open. ONNX Runtime makes it 0.
  const Value* last_state(const ops::RecurrentLayer& layer, const Value* state) {
    if (layer.lengths == nullptr) return state;
    return b_.select(b_.less(0, b_.along_axis(layer.lengths, 0, 2)), state, 0);
  }

  Builder& b_;
  Site& node_;
  RecurrentProducts products_;
  bool batch_first_;
  std::int64_t gates_;
  bool reverse_ = false;
  std::int64_t directions_ = 1;
  const Value* x_ = nullptr;  // [time, batch, inputs]
  Size hidden_;
};

Values rnn(Builder& b, Site& node) {
  const auto run = [&](auto& layer, const Value* x, const Values& states, std::int64_t) {
    return ops::rnn(b, layer, x, states[0]);
  };
  return Recurrent(b, node, 1).import({"Tanh"}, 1, run);
}

Values gru(Builder& b, Site& node) {
  const auto run = [&](auto& layer, const Value* x, const Values& states, std::int64_t) {
    return ops::gru(b, layer, x, states[0], node.flag("linear_before_reset"));
  };
  return Recurrent(b, node, 3).import({"Sigmoid", "Tanh"}, 1, run);
}

Values lstm(Builder& b, Site& node) { return lstm_with(b, node, {node.input(1), node.input(2)}); }

}  // namespace

Values lstm_with(Builder& b, Site& node, const RecurrentProducts& products) {
  Recurrent shared(b, node, 4, products);
  const auto run = [&](auto& layer, const Value* x, const Values& states, std::int64_t direction) {
    const Value* peepholes =
        shared.part(node.optional_input(7), "P", direction, {shared.hidden() * 3});
    return ops::lstm(b, layer, x, states[0], states[1], {peepholes, node.flag("input_forget")});
  };
  return shared.import({"Sigmoid", "Tanh", "Tanh"}, 2, run);
}

void add_recurrent(Importers& table) {
  table.add("GRU", gru);
  table.add("LSTM", lstm);
  table.add("RNN", rnn);
}

}  // namespace offramp::onnx
