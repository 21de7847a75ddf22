#include "backends/cuda/gemm/epilogue.h"

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/lower/operators.h"

namespace offramp::cuda {

std::string epilogue(Emitter& out, const Size& rows, std::int64_t columns, const Unit& unit) {
  const Group& group = out.group();
  const Values& stored = group.parts.empty() ? group.stored : group.parts.back().stored;
  const Value* product = group.anchor->output();
  const Expr chunk = Expr::outer(CType::Int32, "chunk");
  const Expr sums = Expr::local(number_type(product->dtype()), "sums");
  Code& code = out.code();
  code.hoist_places();

  // Neighbouring sums that make one element of what is stored.
  const Values terms = group.alternates[0] != nullptr
                           ? Values(group.alternates.begin(), group.alternates.end())
                           : Values{product};
  const std::int64_t width = columns / std::ssize(terms);
  const std::int64_t count = kChunk / std::ssize(terms);
  const std::int64_t run = power_of_two_in(width, count);

  // Beyond the edge it repeats the last row or column, so that only stores need a guard.
  const auto clamped = [&](const Expr& index, const Size& extent) {
    const Expr last = code.expr(extent) - 1;
    return code.variable(call(CType::Index, instance("smaller", CType::Index), {index, last}),
                         extent);
  };
  Exprs parameters;
  std::vector<std::vector<Emitter::Element>> elements(stored.size());
  for (int line = 0; line < unit.rows; ++line) {
    const Expr row = Expr::outer(CType::Int32, fmt::format("row{}", line));
    parameters.push_back(row);
    for (std::int64_t place = 0; place < count; ++place) {
      std::int64_t column = place * std::ssize(terms);
      for (const Value* term : terms) {
        out.give(term, code.number(sums[(column / 2 * unit.rows + line) * 2 + column % 2]));
        ++column;
      }
      const Expr part = chunk * (count / run) + place / run;
      const Index address =
          clamped(row, rows) * width + clamped(part, width / run) * run + place % run;
      const Position position = code.unflatten(address, stored[0]->shape());
      const Expr guard = row < code.expr(rows) && part < width / run;
      for (std::size_t index = 0; index < stored.size(); ++index) {
        elements[index].push_back({address, out.element(stored[index], position), guard});
      }
    }
  }
  for (std::size_t index = unit.gives_result ? 1 : 0; index < stored.size(); ++index)
    out.store(stored[index], elements[index]);
  if (unit.gives_result) {
    Exprs numbers;
    for (const Emitter::Element& element : elements[0]) numbers.push_back(element.number);
    const std::string function = instance("finished", element_type(stored[0]->dtype()));
    code.line(fmt::format("return {};", call(CType::Other, function, std::move(numbers))));
  }
  parameters.push_back(chunk);
  return fmt::format("[&]({}) {{\n{}  return [=](const {}* {}) {{\n{}  }};\n  }}",
                     declarations(parameters), code.hoisted(), sums.type(), sums, code.body());
}

}  // namespace offramp::cuda
