#include "backends/cuda/gemm/dot_products.h"

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/gemm/epilogue.h"
#include "backends/cuda/loops/loops.h"
#include "backends/cuda/lower/operators.h"

namespace offramp::cuda {
namespace {

constexpr unsigned kThreads = 128;

/// Each block finishes one unit of the epilogue, of one row. Neighbours read the same weights.
Shape units_of(const Node& node) {
  return {ceil_div(node.output()->shape().back(), kChunk), rows_of(node.output())};
}

Commands generate(const Group& group, const Workshop& workshop) {
  const Node& node = *group.anchor;
  const Shape& shape = node.input(0)->shape();
  const Size& columns = node.output()->shape().back();
  const std::int64_t run = power_of_two_in(shape.back(), kChunk);
  const Size steps = floor_div(shape.back(), run);
  const CType type = number_type(node.output()->dtype());
  Emitter out(group, workshop, kChunk);
  Code& code = out.code();

  const Shape units = units_of(node);
  const Position unit = code.unflatten(code.variable(block_in_grid(), product(units)), units);
  const Expr zero = as(type, 0);
  const Expr sums = code.accumulators(zero, kChunk);
  const Index step = code.open_loop(steps, as(CType::Index, thread_in_block()), kThreads);
  for (std::int64_t place = 0; place < kChunk * run; ++place) {
    const Index column = unit[0] * kChunk + place / run;
    const Index depth = step * run + place % run;
    const Expr left =
        out.element(node.input(0), code.unflatten(unit[1] * shape.back() + depth, shape));
    const Expr weight = out.element(node.input(1), {column, depth}, code.within(column, columns));
    code.assign(sums[place / run], sums[place / run] + left * weight);
  }
  code.close();
  const Exprs pair = {Expr::outer(type, "x"), Expr::outer(type, "y")};
  code.perform(call(CType::Other, instance("combine", kThreads, kThreads, 1, false),
                    {sums, zero, lambda(pair, pair[0] + pair[1])}));

  const Exprs place = {code.expr(unit[1]), code.expr(unit[0])};
  std::string body = awaiting_body(out);
  code.take();
  body += fmt::format("  if (threadIdx.x == 0) {}({})({});\n",
                      epilogue(out, units[1], columns.constant(), {.rows = 1}),
                      fmt::join(place, ", "), sums);
  return one_launch(out.finish({"dot_products", body, kThreads}), product(units));
}

}  // namespace

Offer dot_products_offer(const Group& group, const Workshop& workshop) {
  const Node& node = *group.anchor;
  const Size blocks = product(units_of(node));
  const Size turns = ceil_div(node.input(0)->shape().back(), kThreads * kChunk);
  return {{"dot products",
           {{{2}, {0.25 / workshop.target.multiprocessors, {blocks, turns}}}},
           {kMaxExtent / kChunk - blocks}},
          [&group, &workshop] { return generate(group, workshop); }};
}

}  // namespace offramp::cuda
