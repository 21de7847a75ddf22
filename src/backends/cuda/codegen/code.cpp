#include "backends/cuda/codegen/code.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "support/format.h"

namespace offramp::cuda {
namespace {

/// Whether it holds a name that `fresh` made.
bool needs_a_number(std::string_view expression) {
  const auto starts_name = [](char letter, char next) {
    return letter == 'v' && std::isdigit(static_cast<unsigned char>(next)) != 0;
  };
  return std::ranges::adjacent_find(expression, starts_name) != expression.end();
}

Size largest(const Index& index) {
  Size sum = index.offset();
  for (const auto& [variable, factor] : index.terms()) sum = sum + factor * (variable->extent - 1);
  return sum;
}

}  // namespace

const std::string* Code::recall(const std::string& key) const {
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return &found->second;
  }
  return nullptr;
}

const std::string& Code::remember(const std::string& key, const std::string& name) {
  return scopes_.back()[key] = name;
}

std::string Code::number(std::string_view type, const std::string& expression) {
  const std::string key = fmt::format("{} {}", type, expression);
  if (const std::string* known = recall(key)) return *known;
  const std::string name = fresh();
  line(fmt::format("const {} {} = {};", type, name, expression));
  return remember(key, name);
}

std::string Code::place(std::string_view type, const std::string& expression) {
  if (!hoists_ || needs_a_number(expression)) return number(type, expression);
  const std::string key = fmt::format("{} {}", type, expression);
  if (const std::string* known = recall(key)) return *known;
  const std::string name = fmt::format("p{}", names_++);
  hoisted_ += fmt::format("  const {} {} = {};\n", type, name, expression);
  return remember(key, name);
}

void Code::line(const std::string& statement) {
  body_.append(2 * scopes_.size(), ' ').append(statement).push_back('\n');
}

void Code::open(const std::string& header) {
  line(header + " {");
  scopes_.emplace_back();
}

void Code::close() {
  scopes_.pop_back();
  line("}");
}

Index Code::open_loop(const Size& end, const std::string& first, std::int64_t step) {
  const std::string name = fresh();
  open(fmt::format("for (Index {0} = {1}; {0} < {2}; {0} += {3})", name, first, text(end), step));
  return Index({name, end});
}

std::string Code::text(const Size::Factor& factor) {
  const Size size = factor.to_size();
  if (std::ranges::count(parameters_, size) == 0) parameters_.push_back(size);
  return fmt::format("s{}", std::ranges::find(parameters_, size) - parameters_.begin());
}

std::string Code::wide_text(const Size& size) {
  std::string sum = std::to_string(size.offset());
  for (const Size::Term& term : size.terms()) {
    sum += fmt::format(" + {}", term.coefficient);
    for (const auto& factor : term.factors) sum += " * " + text(*factor);
  }
  return sum;
}

std::string Code::text(const Size& size) {
  return size.is_constant() ? wide_text(size) : fmt::format("Index({})", wide_text(size));
}

std::string Code::text(const Index& index) {
  std::string sum;
  for (const auto& [variable, factor] : index.terms()) {
    sum += (sum.empty() ? "" : " + ") + variable->name + (factor == 1 ? "" : " * " + text(factor));
  }
  if (sum.empty()) return text(index.offset());
  return index.offset() == 0 ? sum : sum + " + " + text(index.offset());
}

Index Code::variable(const std::string& expression, const Size& extent) {
  return extent == 1 ? Index() : Index({place("Index", expression), extent});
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
  const std::string by = text(symbols_.known_at_most(1, divisor) ? divisor : max(divisor, 1));
  const std::string quotient = place("Index", fmt::format("quotient({}, {})", text(index), by));
  const std::string remainder =
      place("Index", fmt::format("{} - {} * {}", text(index), quotient, by));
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

std::string Code::within(const Index& index, const Size& extent, const std::string& guard) {
  if (extent == 0) return "false";
  if (never_negative(index) && stays_below(index, extent)) return guard;
  // The elements of a chunk share one guard, so that they can share one load.
  for (const std::int64_t unit : {16, 8, 4, 2}) {
    const std::optional<Size> units = exact_quotient(extent, unit);
    const std::optional<Division> parts = units ? split(index, unit) : std::nullopt;
    if (parts && stays_below(parts->remainder, unit)) return within(parts->quotient, *units, guard);
  }
  const std::string test = fmt::format("is_within({}, {})", text(index), text(extent));
  return place("bool", guard.empty() ? test : guard + " && " + test);
}

}  // namespace offramp::cuda
