#include "import/onnx/operators/attention.h"
#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/control.h"
#include "ops/window.h"

// The operators of models whose memory of earlier tokens is a state of fixed size.

namespace offramp::onnx {
namespace {

/// Operands that are [tokens, batch, key heads, rows, columns], or one token's part of them.
/// The state of each head is [depth, value depth].
struct Tokens {
  const Value* queries = nullptr;  ///< A row for each query head that the key head serves.
  const Value* key = nullptr;      ///< A column.
  const Value* value = nullptr;    ///< A row.
  const Value* decay = nullptr;    ///< If there is one: a factor, or a column of them.
  const Value* rate = nullptr;     ///< If there is one, the update follows the delta rule.

  Tokens at(Builder& b, const Value* index) const {
    const auto row = [&](const Value* x) { return x ? ops::row_at(b, x, index) : nullptr; };
    return {row(queries), row(key), row(value), row(decay), row(rate)};
  }

  const Value* update(Builder& b, const Value* state) const {
    if (decay != nullptr) state = b.mul(state, decay);
    if (rate == nullptr) return b.add(state, b.mul(key, value));
    const Value* recalled = b.matmul(b.swap_axes(key, 2, 3), state);
    return b.add(state, b.mul(key, b.mul(rate, b.sub(value, recalled))));
  }
};

Tokens read_tokens(Builder& b, Site& node) {
  const std::string rule = node.text("update_rule", "gated_delta");
  const bool gated = rule == "gated" || rule == "gated_delta";
  const bool delta = rule == "delta" || rule == "gated_delta";
  require(gated || delta || rule == "linear", "there is no update rule {}", in_quotes(rule));
  require(gated == (node.optional_input(4) != nullptr), "the rule {} {} a decay", in_quotes(rule),
          gated ? "needs" : "cannot use");
  require(delta == (node.optional_input(5) != nullptr), "the rule {} {} a beta", in_quotes(rule),
          delta ? "needs" : "cannot use");
  const auto query_heads = node.get<std::int64_t>("q_num_heads");
  const auto heads = node.get<std::int64_t>("kv_num_heads");
  require(heads > 0 && query_heads % heads == 0, "{} query heads do not share {} key heads evenly",
          query_heads, heads);

  const auto by_token = [&](std::size_t index, std::int64_t count) {
    require(is_float(node.input(index)->dtype()), "input {} must hold floats", index);
    return b.swap_axes(ops::unfold_heads(b, b.widen(node.input(index)), count), 0, 1);
  };
  const Value* queries = by_token(0, query_heads);
  const Shape& shape = queries->shape();
  Tokens tokens = {b.reshape(queries, {shape[0], shape[1], heads, query_heads / heads, shape[3]}),
                   b.unsqueeze(by_token(1, heads), {4}), b.unsqueeze(by_token(2, heads), {3})};
  if (gated) tokens.decay = b.unsqueeze(b.unary(ops::UnaryKind::Exp, by_token(4, heads)), {4});
  if (delta) {
    const Shape& rates = node.input(5)->shape();
    const bool is_shared = !rates.empty() && rates.back() == 1;
    tokens.rate = b.unsqueeze(b.squeeze(by_token(5, is_shared ? 1 : heads), {3}), {3, 4});
  }
  for (const Value* other : {tokens.key, tokens.value, tokens.decay, tokens.rate}) {
    if (other != nullptr) b.symbols().unify(other->shape()[0], shape[0], "the counts of tokens");
  }
  return tokens;
}

Values linear_attention(Builder& b, Site& node) {
  node.ignore("chunk_size");
  const Tokens tokens = read_tokens(b, node);
  const Shape& shape = tokens.queries->shape();
  const Shape state_shape = {shape[1], shape[2], shape[4], tokens.value->shape()[4]};
  const Value* past = node.optional_input(3);
  require(past == nullptr || past->rank() == 4, "the past state must have rank 4");
  const Value* initial = past ? b.widen(past) : b.full(state_shape, 0, tokens.queries->dtype());

  const auto step = [&](Builder& inner, const Value* index, const Values& states) {
    const Tokens token = tokens.at(inner, index);
    const Value* state = inner.reshape(token.update(inner, states[0]), states[0]->shape());
    return Values{state, inner.matmul(token.queries, state)};
  };
  const Values results = ops::loop(b, shape[0], {initial}, step);

  const Value* read = b.swap_axes(results[1], 0, 1);
  const double scale = node.real("scale", 0);
  const Value* depth = b.cast(b.size(shape[4]), read->dtype());
  read = scale != 0 ? b.mul(read, scale) : b.div(read, b.unary(ops::UnaryKind::Sqrt, depth));
  read = b.reshape(read, {shape[1], shape[0], shape[2] * shape[3] * state_shape[3]});
  const DType dtype = node.input(0)->dtype();
  return {b.cast(read, dtype), b.cast(results[0], past ? past->dtype() : dtype)};
}

Values causal_convolution(Builder& b, Site& node) {
  const std::string activation = node.text("activation", "none");
  require(activation == "none" || activation == "silu" || activation == "swish",
          "the activation {} is not supported", in_quotes(activation));
  const Value* x = node.input(0);
  const Value* weights = node.input(1);
  require(x->rank() == 3 && weights->rank() == 3, "the input {} and the weights {} need rank 3",
          x->type, weights->type);
  const Shape& shape = x->shape();
  const Size channels = b.symbols().unify(shape[1], weights->shape()[0], "the counts of channels");
  require(channels.is_constant(), "the number of channels must be fixed, but is {}", channels);

  const Size kept = weights->shape()[2] - 1;
  const Value* past = node.optional_input(3);
  if (past == nullptr) past = b.full({shape[0], shape[1], kept}, 0, x->dtype());
  const Value* history = past->shape() == Shape{shape[0], shape[1], 0} ? x : b.concat({past, x}, 2);
  b.symbols().unify(past->shape()[2], kept, "the length of the past and that of the kernel less 1");

  Values operands = {history, weights};
  if (const Value* bias = node.optional_input(2)) operands.push_back(bias);
  const Value* y = b.call(ops::Convolution{{1}, {1}, {0}, {0}, channels.constant()}, operands);
  if (activation != "none") y = b.cast(ops::swish(b, b.widen(y)), y->dtype());
  return {y, b.slice(history, 2, shape[2], kept)};
}

/// ONNX Runtime's versions are the same where the attributes that it adds have their defaults.
Importers::Importer with_defaults(Values (*importer)(Builder&, Site&),
                                  std::map<std::string, std::int64_t> defaults) {
  return [importer, defaults = std::move(defaults)](Builder& b, Site& node) {
    for (const auto& [name, value] : defaults) {
      require(node.integer(name, value) == value, "{} is supported only if it is {}", name, value);
    }
    return importer(b, node);
  };
}

}  // namespace

void add_linear_attention(Importers& table) {
  table.add("CausalConvWithState", causal_convolution);
  table.add("LinearAttention", linear_attention);
  table.add(
      "com.microsoft.CausalConvWithState",
      with_defaults(causal_convolution,
                    {{"channels_last", 0}, {"dilation", 1}, {"ndim", 1}, {"state_window", 0}}));
  table.add("com.microsoft.LinearAttention",
            with_defaults(linear_attention, {{"state_window", 0}}));
}

}  // namespace offramp::onnx
