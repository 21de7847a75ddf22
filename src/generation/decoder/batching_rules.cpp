#include "generation/decoder/batching_rules.h"

#include <algorithm>

#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/sorting.h"
#include "passes/patterns.h"

namespace offramp::generation {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

using Results = std::optional<Values>;

template <class List, class Item>
List led_by(const Item& first, List list) {
  list.insert(list.begin(), first);
  return list;
}

struct Call {
  Builder& b;
  std::span<const Batched> in;
  Size rows;

  /// The first `count` operands have all the rows, and the others may stretch.
  Values whole_first(std::size_t count) const {
    Values values;
    for (const Batched& x : in) {
      values.push_back(values.size() < count ? whole(b, x, rows) : stretching(b, x));
    }
    return values;
  }

  Values all_whole() const { return whole_first(in.size()); }
};

/// Moves `count` axes from `first` on so that they begin at `place`.
const Value* move_axes(Builder& b, const Value* x, std::int64_t first, std::int64_t count,
                       std::int64_t place) {
  Axes order = axes_between(0, x->rank());
  order.erase(order.begin() + first, order.begin() + first + count);
  const Axes moved = axes_between(first, first + count);
  order.insert(order.begin() + place, moved.begin(), moved.end());
  return b.transpose(x, order);
}

template <class T>
T shifted(T op) {
  if constexpr (requires { op.axis; }) {
    ++op.axis;
  } else if constexpr (requires { op.axes; }) {
    for (std::int64_t& axis : op.axes) ++axis;
  }
  return op;
}

/// For an operator whose further operands stretch to its first.
template <class T>
Results rule(const T& op, const Call& call) {
  return call.b.apply(shifted(op), call.whole_first(1));
}

template <class T>
  requires std::same_as<T, Concat> || std::same_as<T, GatherElements> ||
           std::same_as<T, ScatterElements>
Results rule(const T& op, const Call& call) {
  return call.b.apply(shifted(op), call.all_whole());
}

Results rule(const Reshape& op, const Call& call) {
  return call.b.apply(Reshape{led_by(call.rows, op.shape)}, call.all_whole());
}

Results rule(const Broadcast& op, const Call& call) {
  return call.b.apply(Broadcast{led_by(call.rows, op.shape)}, call.all_whole());
}

Results rule(Transpose op, const Call& call) {
  for (std::int64_t& axis : op.order) ++axis;
  return call.b.apply(Transpose{led_by(0, op.order)}, call.all_whole());
}

Results rule(const Slice& op, const Call& call) {
  return call.b.apply(Slice{led_by(0, op.starts), led_by(call.rows, op.shape), led_by(1, op.steps)},
                      call.all_whole());
}

Results rule(const Pad& op, const Call& call) {
  if (call.in.size() > 1 && call.in[1].has_rows) return std::nullopt;
  Values operands;
  for (const Batched& x : call.in) operands.push_back(x.value);
  return call.b.apply(Pad{led_by(0, op.before), led_by(0, op.after), op.mode}, operands);
}

Results rule(const Linear& op, const Call& call) {
  if (call.in[1].has_rows) return std::nullopt;
  return call.b.apply(op, {call.in[0].value, call.in[1].value});
}

// A product by weights takes all tokens as the rows of one matrix.
Results rule(const MatMul& op, const Call& call) {
  Builder& b = call.b;
  const Values in = call.whole_first(0);
  const Size& depth = in[0]->shape().back();
  const Size& columns = in[1]->shape().back();
  const Size& lines = in[0]->shape().end()[-2];
  // An outer product, as of positions and frequencies.
  if (depth == 1) return Values{b.mul(in[0], in[1])};
  const auto is_weight = [&](std::size_t index) {
    return !call.in[index].has_rows && passes::varies_only_in_last(in[index], 2);
  };
  const auto as_rows = [&](const Value* x) {
    return b.reshape(x, {floor_div(product(x->shape()), depth), depth});
  };
  const auto shaped = [&](const Value* result, Shape shape) {
    shape.end()[-2] = lines;
    shape.back() = columns;
    return Values{b.reshape(result, shape)};
  };
  if (depth.is_constant() && is_weight(1)) {
    return shaped(b.call(op, {as_rows(in[0]), b.reshape(in[1], {depth, columns})}), in[0]->shape());
  }
  if (depth.is_constant() && is_weight(0) && columns == 1 && is_float(in[0]->dtype())) {
    return shaped(b.call(Linear(), {as_rows(in[1]), as_rows(in[0])}), in[1]->shape());
  }
  return b.apply(op, in);
}

Results rule(const Gather& op, const Call& call) {
  Builder& b = call.b;
  const auto& [data, data_has_rows] = call.in[0];
  const auto& [indices, indices_have_rows] = call.in[1];
  if (!indices_have_rows) return b.apply(shifted(op), {data, indices});
  if (!data_has_rows) return Values{move_axes(b, b.call(op, {data, indices}), op.axis, 1, 0)};
  const Value* picked = b.call(GatherNd{1, op.wraps}, {move_axes(b, data, op.axis + 1, 1, 1),
                                                       b.unsqueeze(indices, {indices->rank()})});
  return Values{move_axes(b, picked, 1, indices->rank() - 1, op.axis + 1)};
}

Results rule(const GatherNd& op, const Call& call) {
  if (!call.in[0].has_rows && op.batch_axes == 0) {
    return call.b.apply(op, {call.in[0].value, call.in[1].value});
  }
  return call.b.apply(GatherNd{op.batch_axes + 1, op.wraps}, call.all_whole());
}

Results rule(const ScatterNd& op, const Call& call) {
  Builder& b = call.b;
  Values in = call.all_whole();
  Shape column = in[1]->shape();
  column.back() = 1;
  const Value* row = b.along_axis(b.cast(b.iota(call.rows), in[1]->dtype()), 0, in[1]->rank());
  in[1] = b.concat({b.broadcast(row, column), in[1]}, in[1]->rank() - 1);
  return b.apply(op, in);
}

/// For an operator that has no rule of its own: the rows join the batch that it has.
Results along_batch_axis(const Op& op, const Call& call) {
  Builder& b = call.b;
  Values operands;
  for (const Batched& x : call.in) {
    const Role role = op.role(operands.size());
    if (role == Role::Weight || role == Role::Setting) {
      if (x.has_rows) return std::nullopt;
      operands.push_back(x.value);
      continue;
    }
    const Value* all = whole(b, x, call.rows);
    if (all->rank() < 2 || !op.is_batch_axis(0, all->rank() - 1)) return std::nullopt;
    Shape shape(all->shape().begin() + 1, all->shape().end());
    shape[0] = shape[0] * call.rows;
    operands.push_back(b.reshape(all, shape));
  }
  Values results = b.apply(op, operands);
  for (const Value*& result : results) {
    Shape shape = result->shape();
    shape[0] = floor_div(shape[0], call.rows);
    result = b.reshape(result, led_by(call.rows, shape));
  }
  return results;
}

using Rules = std::map<std::string_view, Results (*)(const Op&, const Call&)>;

template <class... Ops>
Rules rules_of() {
  return {{Ops::name, [](const Op& op, const Call& call) { return rule(*op.as<Ops>(), call); }}...};
}

const Rules& rules() {
  static const Rules table =
      rules_of<Reshape, Broadcast, Transpose, Slice, Pad, Concat, Gather, GatherElements, GatherNd,
               ScatterElements, ScatterNd, Linear, MatMul, Reduce, Cumulative, TopK, Softmax,
               LayerNorm, RmsNorm, RotaryEmbedding, Expect>();
  return table;
}

}  // namespace

const Value* stretching(Builder& b, const Batched& x) {
  return x.has_rows ? x.value : b.unsqueeze(x.value, {0});
}

const Value* whole(Builder& b, const Batched& x, const Size& rows) {
  return x.has_rows ? x.value : b.broadcast(x.value, led_by(rows, x.value->shape()));
}

std::optional<Values> apply_to_rows(Builder& b, const Op& op, std::span<const Batched> operands,
                                    const Size& rows) {
  const Call call = {b, operands, rows};
  if (op.facts().is_elementwise) return b.apply(op, call.whole_first(0));
  const auto own = rules().find(op.name());
  return own != rules().end() ? own->second(op, call) : along_batch_axis(op, call);
}

}  // namespace offramp::generation
