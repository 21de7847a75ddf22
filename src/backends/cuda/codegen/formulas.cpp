// The formulas of operators that move elements or make them from positions.

#include "backends/cuda/codegen/formulas.h"

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/operators.h"
#include "ir/kinds.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/random.h"
#include "ops/sizes.h"

namespace offramp::cuda {
namespace {

struct Site {
  Emitter& out;
  const Node& node;
  Position position;
  Expr guard;

  Code& code() const { return out.code(); }

  Expr either(const Expr& condition, const Expr& yes, const Expr& no) const {
    return code().number(as(number_type(node.output()->dtype()), choose(condition, yes, no)));
  }

  /// An index from the data. One out of range fails the guard, so it reads nothing.
  Index pick(const Position& where, const Size& extent, Expr& narrowed) const {
    const Expr picked =
        counted_from_the_end(code(), out.element(node.input(1), where, guard), extent);
    narrowed = code().number(narrowed && picked >= 0);
    return Index({picked, extent});
  }
};

Expr concatenated(const ops::Concat& op, const Site& site) {
  std::optional<Expr> result;
  Position position = site.position;
  for (const Value* part : site.node.inputs) {
    const Size& extent = part->shape()[op.axis];
    const Expr inside = site.code().within(position[op.axis], extent, site.guard);
    const Expr number = site.out.element(part, stretched(position, part->shape()), inside);
    result = result ? site.either(inside, number, *result) : number;
    position[op.axis] = position[op.axis] + -extent;
  }
  return result.value();
}

Expr padded(const ops::Pad& op, const Site& site) {
  Code& code = site.code();
  const Shape& shape = site.node.input(0)->shape();
  Position source = site.position;
  Expr inside = site.guard;
  for (std::size_t axis = 0; axis < source.size(); ++axis) {
    if (op.before[axis] == 0 && op.after[axis] == 0) continue;
    source[axis] = source[axis] + -op.before[axis];
    if (op.mode == ops::PadMode::Constant) {
      inside = code.within(source[axis], shape[axis], inside);
    } else {
      const Expr folded = call(CType::Index, fmt::format("pad_by_{}", op.mode),
                               {code.expr(source[axis]), code.expr(shape[axis])});
      source[axis] = code.variable(folded, shape[axis]);
    }
  }
  Expr number = site.out.element(site.node.input(0), stretched(source, shape), inside);
  if (op.mode != ops::PadMode::Constant) return number;
  return site.either(inside, number, site.out.element(site.node.input(1), {}, site.guard));
}

Expr gathered(const ops::Gather& op, const Site& site) {
  const Value* data = site.node.input(0);
  Position source = site.position;
  const auto first = source.begin() + op.axis;
  const auto last = first + site.node.input(1)->rank();
  Expr guard = site.guard;
  const Index picked = site.pick({first, last}, data->shape()[op.axis], guard);
  source.insert(source.erase(first, last), picked);
  return site.out.element(data, source, guard);
}

Expr gathered(const ops::GatherElements& op, const Site& site) {
  const Value* data = site.node.input(0);
  Position source = site.position;
  Expr guard = site.guard;
  source[op.axis] = site.pick(site.position, data->shape()[op.axis], guard);
  return site.out.element(data, source, guard);
}

Expr gathered(const ops::GatherNd& op, const Site& site) {
  const Value* data = site.node.input(0);
  const Shape& indices = site.node.input(1)->shape();
  const auto slices = site.position.begin() + std::ssize(indices) - 1;
  Position source(site.position.begin(), site.position.begin() + op.batch_axes);
  Expr guard = site.guard;
  for (std::int64_t coordinate = 0; coordinate < indices.back().constant(); ++coordinate) {
    Position where(site.position.begin(), slices);
    where.emplace_back(coordinate);
    source.push_back(site.pick(where, data->shape()[source.size()], guard));
  }
  source.insert(source.end(), slices, site.position.end());
  return site.out.element(data, source, guard);
}

Expr alternating(const Alternate& op, const Site& site) {
  Position source = site.position;
  source.back() = source.back() * 2 + op.first;
  return site.out.element(site.node.input(0), source, site.guard);
}

/// By one bit of the index at a time, so that the levels take no memory.
Expr level_at(const Expr& index, std::span<const double> levels) {
  if (levels.size() == 1) return as(CType::Float, Expr::real(levels[0]));
  const std::int64_t half = std::ssize(levels) / 2;
  return choose(equal(index & half, 0), level_at(index, levels.first(half)),
                level_at(index, levels.last(half)));
}

Expr unpacked(const Unpack& op, const Site& site) {
  Code& code = site.code();
  const Value* codes = site.node.input(0);
  const Index& column = site.position[0];
  const Size blocks = floor_div(op.shape[1], op.block_size);
  Position own = site.position;
  Position shared = {column, code.unflatten(own[1], {blocks, op.block_size})[0]};
  if (op.is_tiled) {
    Shape pieces = piece_of(codes->dtype());
    pieces.insert(pieces.begin(), codes->shape()[1]);
    const Position depth = code.unflatten(own[1], pieces);
    own = {column, depth[0], depth[2], depth[3], depth[1]};
    const Position chunk = code.unflatten(column, {site.node.input(1)->shape()[0], kChunk});
    shared = {chunk[0], shared[1], chunk[1]};
  }
  const bool is_padded = op.shape[0] != codes->shape()[0];
  const Expr inside = is_padded ? code.within(column, codes->shape()[0], site.guard) : site.guard;
  const auto read = [&](const Value* x, const Position& at) {
    return as(CType::Float, site.out.element(x, at, inside));
  };
  Expr centred = read(codes, own);
  if (!op.levels.empty()) centred = level_at(code.number(as(CType::Int32, centred)), op.levels);
  if (site.node.inputs.size() == 3) centred = centred - read(site.node.input(2), shared);
  return code.number(
      rounded(site.node.output()->dtype(), centred * read(site.node.input(1), shared)));
}

Expr listed(const ops::Sizes& op, const Site& site) {
  Code& code = site.code();
  const Expr place = code.expr(flatten(site.position, site.node.output()->shape()));
  Expr chosen = 0;
  for (std::size_t index = op.values.size(); index-- > 0;) {
    chosen = choose(equal(place, index), code.wide_expr(op.values[index]), chosen);
  }
  return wrapped(code, op.dtype, chosen);
}

Expr drawn(const ops::Random& op, const Site& site) {
  const Expr key = site.out.element(site.node.input(0), {}, site.guard);
  const Expr place = site.code().expr(flatten(site.position, op.shape));
  const CType type = number_type(op.dtype);
  return site.code().number(call(type, instance(fmt::format("draw_{}", op.distribution), type),
                                 {call(CType::UInt64, "random_bits", {key, place})}));
}

}  // namespace

Expr counted_from_the_end(Code& code, const Expr& index, const Size& extent) {
  return code.number(call(CType::Index, "from_the_end", {index, code.expr(extent)}));
}

bool has_formula(const Op& op) {
  using namespace ops;  // NOLINT(google-build-using-namespace)
  return has_arithmetic_formula(op) ||
         is_one_of<Reshape, Transpose, Slice, Broadcast, Concat, Pad, Gather, GatherElements,
                   GatherNd, Sizes, Iota, Random, Reduce, MatMul, Convolution, Pool>(op);
}

Expr formula(Emitter& out, const Node& node, const Position& position, const Expr& guard) {
  const Site site = {out, node, position, guard};
  if (node.op.facts().is_view) {
    return out.element(node.input(0), viewed_position(node, position, out.code()), guard);
  }
  if (const auto* op = node.op.as<ops::Concat>()) return concatenated(*op, site);
  if (const auto* op = node.op.as<ops::Pad>()) return padded(*op, site);
  if (const auto* op = node.op.as<ops::Gather>()) return gathered(*op, site);
  if (const auto* op = node.op.as<ops::GatherElements>()) return gathered(*op, site);
  if (const auto* op = node.op.as<ops::GatherNd>()) return gathered(*op, site);
  if (const auto* op = node.op.as<Alternate>()) return alternating(*op, site);
  if (const auto* op = node.op.as<Unpack>()) return unpacked(*op, site);
  if (const auto* op = node.op.as<ops::Sizes>()) return listed(*op, site);
  if (const auto* op = node.op.as<ops::Random>()) return drawn(*op, site);
  if (node.op.as<ops::Iota>())
    return out.code().number(as(CType::Int64, out.code().expr(position[0])));
  if (std::optional<Expr> sum = window_formula(out, node, position, guard)) return *sum;
  return arithmetic_formula(out, node, position, guard);
}

}  // namespace offramp::cuda
