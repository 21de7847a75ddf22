// Sums that one thread works through alone. Short ones are unrolled, so that neighbouring results
// share their loads.

#include <functional>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/codegen/formulas.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/operators.h"
#include "ops/reduction.h"

namespace offramp::cuda {
namespace {

constexpr std::int64_t kMaxUnrolled = 49;

using Visit = std::function<void(const Position&)>;

void loop_over(Code& code, const Shape& shape, const Visit& visit) {
  Position position;
  for (const Size& extent : shape) position.push_back(code.open_loop(extent));
  visit(position);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) code.close();
}

void for_each_tap(Code& code, const Shape& kernel, const Visit& visit) {
  const Size taps = product(kernel);
  if (!taps.is_constant() || taps.constant() > kMaxUnrolled) return loop_over(code, kernel, visit);
  for (std::int64_t tap = 0; tap < taps.constant(); ++tap) visit(code.unflatten(tap, kernel));
}

struct Tap {
  Position pixel;
  Expr inside;
};

Tap find_tap(Code& code, const Window& window, const Shape& image, Position position,
             const Position& tap, Expr guard) {
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    Index& place = position[axis + 1];
    place = ops::window_axis(window, axis).place(place, tap[axis]);
    guard = code.within(place, image[axis + 1], guard);
  }
  return {stretched(position, image), guard};
}

class Summation {
 public:
  Summation(Emitter& out, const Node& node, const Position& position, const Expr& guard)
      : out_(out),
        code_(out.code()),
        node_(node),
        position_(position),
        guard_(guard),
        dtype_(node.output()->dtype()) {}

  Expr of(const Product& /*op*/) {
    start(0);
    loop_over(code_, {image().back()}, [&](const Position& step) {
      Position left = position_;
      left.back() = step[0];
      add_product(out_.element(node_.input(0), left, guard_), {position_.back(), step[0]});
    });
    return wrapped(code_, dtype_, total_);
  }

  Expr of(const BatchedProduct& op) {
    start(0);
    loop_over(code_, {image().back()}, [&](const Position& step) {
      const Position left = stretched({position_[0], position_[1], step[0]}, image());
      Position right = {position_[0], step[0], position_[2]};
      if (op.transposed) std::swap(right[1], right[2]);
      add_product(out_.element(node_.input(0), left, guard_),
                  stretched(right, node_.input(1)->shape()));
    });
    return wrapped(code_, dtype_, total_);
  }

  Expr of(const ImageConvolution& op) {
    const Shape& filters = node_.input(1)->shape();
    const Index group =
        code_.unflatten(position_.back(), {op.groups, floor_div(op.shape.back(), op.groups)})[0];
    start(0);
    loop_over(code_, {filters.begin() + 1, filters.end()}, [&](Position step) {
      Tap tap = find_tap(code_, op, image(), position_, step, guard_);
      tap.pixel.back() = group * filters.back() + step.back();
      step.insert(step.begin(), position_.back());
      add_product(read(tap, 0), step);
    });
    return wrapped(code_, dtype_, total_);
  }

  Expr of(const Depthwise& op) {
    start(0);
    for_each_tap(code_, op.kernel, [&](Position step) {
      const Tap tap = find_tap(code_, op, image(), position_, step, guard_);
      step.push_back(position_.back());
      add_product(read(tap, 0), step);
    });
    return wrapped(code_, dtype_, total_);
  }

  Expr of(const ImagePool& op) {
    const bool is_max = op.kind == ops::PoolKind::Max;
    const Expr neutral = is_max ? lowest(dtype_) : 0;
    start(neutral);
    for_each_tap(code_, op.kernel, [&](const Position& step) {
      const Expr x = read(find_tap(code_, op, image(), position_, step, guard_), neutral);
      accumulate(is_max ? "larger" : "plus", x);
    });
    if (is_max) return total_;
    Expr count = 1;
    for (std::size_t axis = 0; axis < op.kernel.size(); ++axis) {
      const Size before = op.count_padding ? op.pads_before[axis] : 0;
      const Size after = op.count_padding ? op.pads_after[axis] : 0;
      const Index first = ops::window_axis(op, axis).place<Index>(position_[axis + 1], 0) + before;
      count = count * call(CType::Index, "taps_inside",
                           {code_.expr(first), code_.expr(op.kernel[axis]), op.dilations[axis],
                            code_.expr(before + image()[axis + 1] + after)});
    }
    return wrapped(code_, dtype_, total_ / count);
  }

  /// Where a guard fails it sums the nearest row, so that all the readers of a row share one sum.
  Expr of(const ops::Reduce& op) {
    Exprs key = {node_.output()->number};
    Position row = position_;
    for (std::size_t axis = 0; axis < row.size(); ++axis) {
      const Size& extent = node_.output()->shape()[axis];
      if (!code_.within(row[axis], extent).is(true)) {
        const Exprs arguments = {code_.expr(row[axis]), code_.expr(extent)};
        row[axis] = code_.variable(call(CType::Index, "pad_by_edge", arguments), extent);
      }
      key.push_back(code_.expr(row[axis]));
    }
    return code_.once(braced(std::move(key), "row"), [&] {
      const Size& length = image().back();
      start(0);
      loop_over(code_, {floor_div(length, kChunk)}, [&](const Position& chunk) {
        for (std::int64_t place = 0; place < kChunk; ++place) {
          row.back() = chunk[0] * kChunk + place;
          accumulate("plus", out_.element(node_.input(0), row));
        }
      });
      return code_.number(op.kind == ops::ReduceKind::Mean ? total_ / code_.expr(length) : total_);
    });
  }

  Expr of(const Patches& op) {
    Shape window = op.kernel;
    window.push_back(image().back());
    const Index& place = position_.back();
    const Position step = code_.unflatten(place, window);
    const Expr filled = code_.within(place, product(window), guard_);
    Tap tap = find_tap(code_, op, image(), position_, step, filled);
    tap.pixel.back() = step.back();
    return read(tap, 0);
  }

 private:
  const Shape& image() const { return node_.input(0)->shape(); }

  void start(const Expr& neutral) { total_ = code_.accumulator(as(number_type(dtype_), neutral)); }

  void accumulate(const char* operation, const Expr& x) {
    code_.assign(total_, call(total_.type(), operation, {total_, x}));
  }

  Expr read(const Tap& tap, const Expr& outside) {
    Expr number = out_.element(node_.input(0), tap.pixel, tap.inside);
    // A load whose guard fails gives zero already.
    const Value* source = home_of(node_.input(0));
    const bool is_loaded = !out_.computes(source->producer) && !source->constant;
    if (tap.inside.is(true) || (outside.is(0) && is_loaded)) return number;
    return code_.number(as(number_type(dtype_), choose(tap.inside, number, outside)));
  }

  void add_product(const Expr& left, const Position& right) {
    const Expr weight = out_.element(node_.input(1), right, guard_);
    accumulate("plus", call(total_.type(), instance("times", total_.type()), {left, weight}));
  }

  Emitter& out_;
  Code& code_;
  const Node& node_;
  const Position& position_;
  const Expr& guard_;
  DType dtype_;
  Expr total_;
};

}  // namespace

bool is_short_sum(const Node& node) {
  constexpr std::int64_t kMaxLength = 256;
  const auto* op = node.op.as<ops::Reduce>();
  if (op == nullptr || op->axes != Axes{node.input(0)->rank() - 1}) return false;
  const Size& length = node.input(0)->shape().back();
  return (op->kind == ops::ReduceKind::Sum || op->kind == ops::ReduceKind::Mean) &&
         node.output()->dtype() == DType::Float32 && length.is_constant() &&
         length.constant() <= kMaxLength && length.constant() % kChunk == 0;
}

std::optional<Expr> window_formula(Emitter& out, const Node& node, const Position& position,
                                   const Expr& guard) {
  Summation sum(out, node, position, guard);
  if (const auto* op = node.op.as<Product>()) return sum.of(*op);
  if (const auto* op = node.op.as<BatchedProduct>()) return sum.of(*op);
  if (const auto* op = node.op.as<ImageConvolution>()) return sum.of(*op);
  if (const auto* op = node.op.as<Depthwise>()) return sum.of(*op);
  if (const auto* op = node.op.as<ImagePool>()) return sum.of(*op);
  if (const auto* op = node.op.as<Patches>()) return sum.of(*op);
  if (is_short_sum(node)) return sum.of(*node.op.as<ops::Reduce>());
  return std::nullopt;
}

}  // namespace offramp::cuda
