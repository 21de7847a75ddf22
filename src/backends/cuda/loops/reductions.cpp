// A row is the elements that one result is reduced from. The threads of a row pass over it once
// for each reduction, and once more to store what is as large as the row. A short row stays in
// registers between the passes.

#include <algorithm>
#include <cmath>
#include <functional>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/codegen/formulas.h"
#include "backends/cuda/kernels/reduction_layout.h"
#include "backends/cuda/loops/loops.h"
#include "ops/reduction.h"

namespace offramp::cuda {
namespace {

constexpr std::int64_t kMaxInRegisters = 48;
constexpr std::int64_t kMaxStaticSharedBytes = 48 << 10;

struct Rows {
  Shape shape;
  Shape kept;
  Shape reduced;
  std::vector<bool> is_reduced;
  bool are_contiguous = true;  ///< Whether the innermost axis is reduced.
  std::int64_t chunk = 1;      ///< Along that axis, so it spans rows if they are not contiguous.

  explicit Rows(const Group& group) : shape(group.reductions[0]->input(0)->shape()) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      is_reduced.push_back(group.reductions[0]->output()->shape()[axis] != shape[axis]);
      (is_reduced.back() ? reduced : kept).push_back(shape[axis]);
      if (shape[axis] != 1) are_contiguous = is_reduced.back();
    }
    chunk = power_of_two_in(product(are_contiguous ? reduced : kept), widest_chunk(group));
  }

  std::int64_t rows_at_once() const { return are_contiguous ? 1 : chunk; }
  std::int64_t steps_at_once() const { return are_contiguous ? chunk : 1; }
  Size bundles() const { return floor_div(product(kept), rows_at_once()); }
  Size steps() const { return floor_div(product(reduced), steps_at_once()); }
};

/// A block has `span` threads for each of its `bundles` of rows.
struct Block {
  std::int64_t span = 1;
  std::int64_t bundles = 1;

  std::int64_t threads() const { return span * bundles; }
};

/// The type whose numbers a reduction's totals are kept in.
DType total_type(const Node& reduction) {
  const DType dtype = reduction.output()->dtype();
  if (is_float(dtype)) return dtype == DType::Float64 ? dtype : DType::Float32;
  return is_unsigned_integer(dtype) ? DType::UInt64 : DType::Int64;
}

/// The function that joins two totals, and the total of nothing.
std::pair<std::string_view, Expr> operation_of(ops::ReduceKind kind, DType dtype) {
  switch (kind) {
    case ops::ReduceKind::Product: return {"times", 1};
    case ops::ReduceKind::Min: return {"smaller", highest(dtype)};
    case ops::ReduceKind::Max: return {"larger", lowest(dtype)};
    default: return {"plus", 0};
  }
}

/// How far apart the threads of a row are.
std::int64_t stride(const Rows& rows, const Block& block) {
  return rows.are_contiguous ? 1 : block.bundles;
}

std::int64_t shared_bytes(const Group& group, const Rows& rows, const Block& block) {
  std::int64_t bytes = 0;
  for (const Node* reduction : group.reductions) bytes += bit_width(total_type(*reduction)) / 8;
  return rows.rows_at_once() * partial_totals(block.threads(), block.span, stride(rows, block)) *
         bytes;
}

class RowKernel {
 public:
  RowKernel(const Group& group, const Block& block, Emitter& out)
      : group_(group), rows_(group), block_(block), out_(out) {}

  Commands generate() && {
    reduce_rows(block_in_grid());
    for (const Value* value : group_.stored) {
      value->shape() == rows_.shape ? store_whole_rows(value) : store_one_for_each_row(value);
    }
    const auto threads = static_cast<unsigned>(block_.threads());
    return one_launch(out_.finish({"reduction", awaiting_body(out_), threads}),
                      ceil_div(rows_.bundles(), block_.bundles));
  }

  void write_prologue(const std::string& keep) && {
    reduce_rows(0);
    for_whole_rows(group_.stored[0], [&](const std::vector<Emitter::Element>& chunk) {
      Exprs arguments = {code().expr(chunk[0].address)};
      std::ranges::transform(chunk, std::back_inserter(arguments), &Emitter::Element::number);
      code().perform(call(CType::Other, keep, arguments), chunk[0].guard);
    });
    if (group_.stored.size() == 1) return;
    code().open_if(equal(block_in_grid(), 0));
    for (const Value* value : std::span(group_.stored).subspan(1)) store_whole_rows(value);
    code().close();
  }

 private:
  /// The positions of a step, and the condition under which it is in the row at all.
  using Pass = std::function<void(const std::vector<Position>&, const Expr& is_real)>;

  void reduce_rows(const Expr& block) {
    find_own_rows(block);
    for (const Node* node : group_.reductions) reduce(*node);
  }

  // Threads beyond the last row repeat it, since all must reach the barriers.
  void find_own_rows(const Expr& block) {
    const bool lanes_first = rows_.are_contiguous;
    const std::int64_t inner = lanes_first ? block_.span : block_.bundles;
    const Expr fast = thread_in_block() % inner;
    const Expr slow = thread_in_block() / inner;
    lane_ = code().place(as(CType::Index, lanes_first ? fast : slow));
    const Expr bundle =
        code().place(as(CType::Index, block) * block_.bundles + (lanes_first ? slow : fast));
    const Expr count = code().expr(rows_.bundles());
    has_rows_ = code().place(bundle < count);
    bundle_ = code().variable(choose(has_rows_, bundle, count - 1), rows_.bundles());
  }

  Index row(std::int64_t place) const { return bundle_ * rows_.rows_at_once() + place; }

  std::vector<Position> positions_at(const Index& step) {
    std::vector<Position> positions;
    for (std::int64_t place = 0; place < rows_.chunk; ++place) {
      const Position kept = code().unflatten(row(place % rows_.rows_at_once()), rows_.kept);
      const Position reduced = code().unflatten(
          step * rows_.steps_at_once() + place % rows_.steps_at_once(), rows_.reduced);
      std::array next = {kept.begin(), reduced.begin()};
      Position& position = positions.emplace_back();
      for (const bool is_reduced : rows_.is_reduced)
        position.push_back(*next[is_reduced ? 1 : 0]++);
    }
    return positions;
  }

  void pass_over_the_row(const Pass& pass) {
    const Size steps = rows_.steps();
    if (!steps.is_constant() ||
        ceil_div(steps, block_.span).constant() * rows_.chunk > kMaxInRegisters) {
      code().line("#pragma unroll 4");
      pass(positions_at(code().open_loop(steps, lane_, block_.span)), true);
      return code().close();
    }
    for (std::int64_t first = 0; first < steps.constant(); first += block_.span) {
      const std::int64_t left = std::min(steps.constant() - first, block_.span);
      const Expr is_real = left == block_.span ? true : lane_ < left;
      const Index lane = code().variable(choose(is_real, lane_, 0), left);
      pass(positions_at(lane + first), is_real);
    }
  }

  Expr element(const Value* value, const Position& position, std::int64_t place) {
    for (const auto& [result, numbers] : results_)
      out_.give(result, numbers[place % numbers.size()]);
    return out_.element(value, position);
  }

  void reduce(const Node& node) {
    const ops::ReduceKind kind = node.op.as<ops::Reduce>()->kind;
    const DType dtype = node.output()->dtype();
    const CType type = number_type(total_type(node));
    const auto [name, identity] = operation_of(kind, dtype);
    const Expr neutral = as(type, identity);
    const auto combined = [&, function = instance(name, type)](const Expr& x, const Expr& y) {
      return call(type, function, {x, y});
    };

    const std::int64_t count = rows_.rows_at_once();
    const Expr totals = code().accumulators(neutral, count);
    pass_over_the_row([&](const std::vector<Position>& positions, const Expr& is_real) {
      for (std::int64_t place = 0; place < rows_.chunk; ++place) {
        const Expr total = totals[place % count];
        code().assign(total, combined(total, element(node.input(0), positions[place], place)),
                      is_real);
      }
    });
    const bool is_for_all = &node != group_.reductions.back() || group_.stored.size() > 1 ||
                            group_.stored[0]->shape() == rows_.shape;
    const Exprs pair = {Expr::outer(type, "x"), Expr::outer(type, "y")};
    code().perform(
        call(CType::Other,
             instance("combine", block_.threads(), block_.span, stride(rows_, block_), is_for_all),
             {totals, neutral, lambda(pair, combined(pair[0], pair[1]))}));

    const Expr length = code().expr(product(rows_.reduced));
    for (std::int64_t place = 0; place < count; ++place) {
      Expr result = totals[place];
      if (kind == ops::ReduceKind::Mean)
        result = call(type, instance("divide", type), {result, length});
      results_[node.output()].push_back(wrapped(code(), dtype, result));
    }
  }

  void for_whole_rows(const Value* value,
                      const std::function<void(const std::vector<Emitter::Element>&)>& take) {
    pass_over_the_row([&](const std::vector<Position>& positions, const Expr& is_real) {
      std::vector<Emitter::Element> elements;
      for (const Position& position : positions) {
        elements.push_back({flatten(position, rows_.shape),
                            element(value, position, std::ssize(elements)), has_rows_ && is_real});
      }
      take(elements);
    });
  }

  void store_whole_rows(const Value* value) {
    for_whole_rows(value, [&](const auto& chunk) { out_.store(value, chunk); });
  }

  void store_one_for_each_row(const Value* value) {
    code().open_if(has_rows_ && equal(lane_, 0));
    std::vector<Emitter::Element> elements;
    for (std::int64_t place = 0; place < rows_.rows_at_once(); ++place) {
      const Position position = code().unflatten(row(place), value->shape());
      elements.push_back({row(place), element(value, position, place)});
    }
    out_.store(value, elements);
    code().close();
  }

  Code& code() { return out_.code(); }

  const Group& group_;
  Rows rows_;
  Block block_;
  Emitter& out_;
  Expr lane_;
  Expr has_rows_;
  Index bundle_;
  std::map<const Value*, Exprs> results_;
};

Cost cost_of(const Rows& rows, const Block& block, const Target& target) {
  constexpr double kCycle = 1.0 / 1700;
  const auto span = static_cast<double>(block.span);
  const Size turns = ceil_div(rows.steps(), block.span);
  const Size waves = ceil_div(rows.bundles(), block.bundles * target.multiprocessors);
  // In cycles. A warp's accesses cost more the fewer of them are neighbours.
  const auto together = static_cast<double>(rows.are_contiguous ? block.span : block.bundles);
  const double access = 10 * std::max(1.0, 4 / together);
  const double combining =
      (std::log2(span) * 2 + (block.span > 32 ? 12 : 0)) * static_cast<double>(rows.rows_at_once());
  const double warps = static_cast<double>(block.threads()) / 32;
  return {{{1.5 + combining * 8 * kCycle},
           {120 * kCycle, {turns}},
           {warps * combining * kCycle, {waves}},
           {warps * access * kCycle, {waves, turns}}}};
}

}  // namespace

Offers reduction_offers(const Group& group, const Workshop& workshop) {
  const Rows rows(group);
  std::vector<Block> blocks;
  for (std::int64_t span = 1; span <= 1024; span *= 2) {
    if (rows.are_contiguous) {
      blocks.push_back({span, std::max<std::int64_t>(128 / span, 1)});
    } else if (span == 1) {
      blocks.push_back({1, 128});
    } else {
      for (const std::int64_t bundles : {2, 8}) {
        if (span * bundles >= 64 && span * bundles <= 1024) blocks.push_back({span, bundles});
      }
    }
  }
  Offers offers;
  for (const Block& block : blocks) {
    if (shared_bytes(group, rows, block) > kMaxStaticSharedBytes) continue;
    offers.push_back({{fmt::format("{} threads by {} rows", block.span, block.bundles),
                       cost_of(rows, block, workshop.target)},
                      [&group, &workshop, block, chunk = rows.chunk] {
                        Emitter out(group, workshop, chunk);
                        return RowKernel(group, block, out).generate();
                      }});
  }
  return offers;
}

Offer likeliest_reduction_offer(const Group& group, const Workshop& workshop) {
  constexpr std::int64_t kModest = 32;
  Bindings sizes;
  for (const auto& [name, range] : workshop.symbols.ranges()) {
    const std::int64_t usual = range.opt.value_or(1);
    sizes[name] = std::clamp(usual > 1 ? usual : kModest, range.min, range.max);
  }
  return std::ranges::min(reduction_offers(group, workshop), {},
                          [&](const Offer& offer) { return offer.variant.cost.at(sizes); });
}

std::string rows_as_prologue(Emitter& out, const Group& group, std::int64_t threads,
                             std::int64_t rows, const std::string& keep) {
  out.code().hoist_places();
  RowKernel(group, {threads / rows, rows}, out).write_prologue(keep);
  return out.code().take();
}

}  // namespace offramp::cuda
