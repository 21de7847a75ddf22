#include "backends/cuda/codegen/code.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "support/format.h"

namespace offramp::cuda {
namespace {

Size largest(const Index& index) {
  Size sum = index.offset();
  for (const auto& [variable, factor] : index.terms()) sum = sum + factor * (variable->extent - 1);
  return sum;
}

}  // namespace

Expr Code::once(const Expr& key, const std::function<Expr()>& compute) {
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
  }
  Expr result = compute();
  scopes_.back().emplace(key, result);
  return result;
}

Expr Code::fresh(CType type) { return Expr::local(type, fmt::format("v{}", names_++)); }

Expr Code::number(const Expr& value) {
  return once(value, [&] {
    Expr name = fresh(value.type());
    line(fmt::format("const {} {} = {};", name.type(), name, value));
    return name;
  });
}

Expr Code::place(const Expr& value) {
  if (!hoists_ || value.uses_locals()) return number(value);
  return once(value, [&] {
    Expr name = Expr::outer(value.type(), fmt::format("p{}", names_++));
    hoisted_ += fmt::format("  const {} {} = {};\n", name.type(), name, value);
    return name;
  });
}

Expr Code::accumulator(const Expr& start) {
  Expr name = fresh(start.type());
  line(fmt::format("{} {} = {};", name.type(), name, start));
  return name;
}

Expr Code::accumulators(const Expr& start, std::int64_t count) {
  Expr name = fresh(start.type());
  line(fmt::format("{} {}[] = {};", name.type(), name, braced(Exprs(count, start))));
  return name;
}

void Code::assign(const Expr& target, const Expr& value, const Expr& guard) {
  line(fmt::format("{} = {};", target, value), guard);
}

void Code::perform(const Expr& action, const Expr& guard) {
  line(fmt::format("{};", action), guard);
}

void Code::line(const std::string& statement, const Expr& guard) {
  if (guard.is(false)) return;
  body_.append(2 * scopes_.size(), ' ');
  if (!guard.is(true)) body_ += fmt::format("if ({}) ", guard);
  body_.append(statement).push_back('\n');
}

Expr Code::function(const Exprs& parameters, const std::function<void()>& write) {
  Expr name = Expr::local(CType::Other, fmt::format("f{}", functions_++));
  open(fmt::format("const auto {} = [&]({})", name, declarations(parameters)));
  write();
  scopes_.pop_back();
  line("};");
  return name;
}

void Code::open(const std::string& header) {
  line(header + " {");
  scopes_.emplace_back();
}

void Code::open_if(const Expr& condition) { open(fmt::format("if ({})", condition)); }

Index Code::open_loop(const Size& end, const Expr& first, std::int64_t step) {
  const Expr name = fresh(CType::Index);
  open(fmt::format("for (Index {0} = {1}; {2}; {0} += {3})", name, first, name < expr(end), step));
  return Index({name, end});
}

void Code::close() {
  scopes_.pop_back();
  line("}");
}

std::string Code::take() {
  scopes_.assign(1, {});
  hoists_ = false;
  return std::exchange(hoisted_, "") + std::exchange(body_, "");
}

Expr Code::parameter(const Size::Factor& factor) {
  const Size size = factor.to_size();
  if (std::ranges::count(parameters_, size) == 0) parameters_.push_back(size);
  const auto index = std::ranges::find(parameters_, size) - parameters_.begin();
  return Expr::outer(CType::Int64, fmt::format("s{}", index));
}

Expr Code::wide_expr(const Size& size) {
  Expr sum = size.offset();
  for (const Size::Term& term : size.terms()) {
    Expr part = term.coefficient;
    for (const auto& factor : term.factors) part = part * parameter(*factor);
    sum = sum + part;
  }
  return sum;
}

Expr Code::expr(const Size& size) {
  return size.is_constant() ? size.constant() : as(CType::Index, wide_expr(size));
}

Expr Code::expr(const Index& index) {
  Expr sum = 0;
  for (const auto& [variable, factor] : index.terms()) sum = sum + variable->name * expr(factor);
  return sum + expr(index.offset());
}

Index Code::variable(const Expr& value, const Size& extent) {
  return extent == 1 ? Index() : Index({place(as(CType::Index, value)), extent});
}

bool Code::never_negative(const Index& index) const {
  const auto is_positive = [&](const Size& size) { return symbols_.known_at_most(0, size); };
  return is_positive(index.offset()) &&
         std::ranges::all_of(index.terms(), is_positive, &Index::Term::factor);
}

bool Code::stays_below(const Index& index, const Size& bound) const {
  const Index varying(index.terms(), 0);
  return never_negative(varying) && symbols_.known_at_most(largest(index) + 1, bound);
}

/// Takes out the whole multiples of `divisor`. What remains is not negative, but may be larger.
std::optional<Code::Division> Code::split(const Index& index, const Size& divisor) const {
  std::vector<Index::Term> whole;
  std::vector<Index::Term> rest;
  for (const Index::Term& term : index.terms()) {
    if (const std::optional<Size> times = exact_quotient(term.factor, divisor)) {
      whole.push_back({term.variable, *times});
    } else {
      rest.push_back(term);
    }
  }
  const Size& offset = index.offset();
  const Size fixed = offset.offset();
  Size times = exact_quotient(offset - fixed, divisor).value_or(0);
  if (divisor.is_constant()) times = times + floor_div(fixed, divisor);
  Division parts = {{whole, times}, {rest, offset - times * divisor}};
  return never_negative(parts.remainder) ? std::optional(parts) : std::nullopt;
}

Code::Division Code::divide_when_run(const Index& index, const Size& divisor) {
  const Expr by = expr(symbols_.known_at_most(1, divisor) ? divisor : max(divisor, 1));
  const Expr quotient = place(call(CType::Index, "quotient", {expr(index), by}));
  const Expr remainder = place(as(CType::Index, expr(index) - quotient * by));
  const bool is_bounded = never_negative({index.terms(), 0}) && divisor.is_constant();
  return {Index({quotient, is_bounded ? floor_div(largest(index), divisor) + 1 : kMaxExtent}),
          Index({remainder, divisor, {{index, divisor, quotient}}})};
}

Code::Division Code::divide(const Index& index, const Size& divisor) {
  if (divisor == 1 || divisor == 0) return {index, 0};
  const auto [whole, rest] = split(index, divisor).value_or(Division{0, index});
  if (never_negative(rest) && stays_below(rest, divisor)) return {whole, rest};

  // A small part, such as the place within a chunk, passes to the remainder untouched.
  Size unit = 1;
  Division units = {rest, 0};
  for (const auto& [variable, factor] : rest.terms()) {
    const bool are_constant = factor.is_constant() && divisor.is_constant();
    const Size common = are_constant ? std::gcd(factor.constant(), divisor.constant()) : factor;
    if (!symbols_.known_at_most(unit + 1, common) || !exact_quotient(divisor, common)) continue;
    const std::optional<Division> parts = split(rest, common);
    if (!parts || !stays_below(parts->remainder, common)) continue;
    unit = common;
    units = *parts;
  }
  const auto [quotient, remainder] = divide_when_run(units.quotient, floor_div(divisor, unit));
  return {whole + quotient, remainder * unit + units.remainder};
}

Position Code::unflatten(Index flat, const Shape& shape) {
  Position position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (product(std::span(shape).first(axis)) == 1) {
      if (shape[axis] != 1) position[axis] = flat;
      break;
    }
    const Division parts = divide(flat, shape[axis]);
    position[axis] = parts.remainder;
    flat = parts.quotient;
  }
  return position;
}

Expr Code::within(const Index& index, const Size& extent, const Expr& guard) {
  if (extent == 0 || guard.is(false)) return false;
  if (never_negative(index) && stays_below(index, extent)) return guard;
  // The elements of a chunk share one guard, so that they can share one load.
  for (const std::int64_t unit : {16, 8, 4, 2}) {
    const std::optional<Size> units = exact_quotient(extent, unit);
    const std::optional<Division> parts = units ? split(index, unit) : std::nullopt;
    if (parts && stays_below(parts->remainder, unit)) return within(parts->quotient, *units, guard);
  }
  return place(guard && call(CType::Bool, "is_within", {expr(index), expr(extent)}));
}

}  // namespace offramp::cuda
