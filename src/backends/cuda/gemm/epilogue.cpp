#include "backends/cuda/gemm/epilogue.h"

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/lower/operators.h"

namespace offramp::cuda {

std::string epilogue(Emitter& out, const Size& rows, std::int64_t columns) {
  const Values& stored = out.group().stored;
  const Value* product = out.group().anchor->output();
  const Expr first_row = Expr::outer(CType::Int32, "row");
  const Expr chunk = Expr::outer(CType::Int32, "chunk");
  const Expr sums = Expr::local(number_type(product->dtype()), "sums");
  Code& code = out.code();
  code.hoist_places();

  // Beyond the edge it repeats the last row or column, so that only stores need a guard.
  const auto clamped = [&](const Expr& index, const Size& extent) {
    const Expr last = code.expr(extent) - 1;
    return code.variable(call(CType::Index, instance("smaller", CType::Index), {index, last}),
                         extent);
  };
  const std::int64_t run = power_of_two_in(columns, kChunk);
  std::vector<std::vector<Emitter::Element>> elements(stored.size());
  for (std::int64_t place = 0; place < 2 * kChunk; ++place) {
    const std::int64_t half = place / kChunk;
    const std::int64_t column = place % kChunk;
    const Expr row = first_row + 8 * half;
    const Expr part = chunk * (kChunk / run) + column / run;
    const Index address =
        clamped(row, rows) * columns + clamped(part, columns / run) * run + column % run;
    out.give(product, code.number(sums[column / 2 * 4 + half * 2 + column % 2]));
    const Position position = code.unflatten(address, stored[0]->shape());
    const Expr guard = row < code.expr(rows) && part < columns / run;
    for (std::size_t index = 0; index < stored.size(); ++index) {
      elements[index].push_back({address, out.element(stored[index], position), guard});
    }
  }
  for (std::size_t index = 0; index < stored.size(); ++index)
    out.store(stored[index], elements[index]);
  return fmt::format("[&]({}) {{\n{}  return [=](const {}* {}) {{\n{}  }};\n  }}",
                     declarations({first_row, chunk}), code.hoisted(), sums.type(), sums,
                     code.body());
}

}  // namespace offramp::cuda
