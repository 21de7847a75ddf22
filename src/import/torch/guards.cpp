#include "import/torch/guards.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>

#include "import/torch/expression.h"
#include "import/torch/size_table.h"
#include "support/error.h"
#include "support/printable.h"

namespace offramp::torch {
namespace {

using Kind = Expression::Kind;
using Relation = Requirement::Relation;
using Unary = double (*)(double);
using Binary = double (*)(double, double);

/// How far from the example a guard is tried, value by value.
constexpr std::int64_t kReach = 1 << 16;

double truth(bool holds) { return holds ? 1 : 0; }

const std::map<std::string_view, Unary>& unary_functions() {
  static const std::map<std::string_view, Unary> table = {
      {"Not", [](double x) { return truth(x == 0); }},
      {"abs", [](double x) { return std::abs(x); }},
      {"ceil", [](double x) { return std::ceil(x); }},
      {"exp", [](double x) { return std::exp(x); }},
      {"float", [](double x) { return x; }},
      {"floor", [](double x) { return std::floor(x); }},
      {"int", [](double x) { return std::trunc(x); }},
      {"log", [](double x) { return std::log(x); }},
      {"log2", [](double x) { return std::log2(x); }},
      {"round", [](double x) { return std::nearbyint(x); }},
      {"sqrt", [](double x) { return std::sqrt(x); }},
      {"trunc", [](double x) { return std::trunc(x); }}};
  return table;
}

const std::map<std::string_view, Binary>& binary_functions() {
  static const std::map<std::string_view, Binary> table = {
      {"Add", [](double x, double y) { return x + y; }},
      {"And", [](double x, double y) { return truth(x != 0 && y != 0); }},
      {"Equality", [](double x, double y) { return truth(x == y); }},
      {"FloorDiv", [](double x, double y) { return std::floor(x / y); }},
      {"GreaterThan", [](double x, double y) { return truth(x >= y); }},
      {"IntTrueDiv", [](double x, double y) { return x / y; }},
      {"LessThan", [](double x, double y) { return truth(x <= y); }},
      {"Mod", [](double x, double y) { return x - std::floor(x / y) * y; }},
      {"Mul", [](double x, double y) { return x * y; }},
      {"Or", [](double x, double y) { return truth(x != 0 || y != 0); }},
      {"Pow", [](double x, double y) { return std::pow(x, y); }},
      {"StrictGreaterThan", [](double x, double y) { return truth(x > y); }},
      {"StrictLessThan", [](double x, double y) { return truth(x < y); }},
      {"Sub", [](double x, double y) { return x - y; }},
      {"Unequality", [](double x, double y) { return truth(x != y); }},
      {"max", [](double x, double y) { return std::max(x, y); }},
      {"min", [](double x, double y) { return std::min(x, y); }}};
  return table;
}

/// As Python would. Gives NaN for a function that is not known, or a value that is not finite.
double compute(const Expression& expression,
               const std::function<double(const std::string&)>& value) {
  const std::string& text = expression.text;
  double result = NAN;
  if (expression.kind == Kind::Name) return value(text);
  if (expression.kind == Kind::Number) {
    std::from_chars(text.data(), text.data() + text.size(), result);
    return result;
  }
  // As "math.sqrt" and "torch._sym_sqrt".
  const std::string_view name = std::string_view(text).substr(text.find_last_of("._") + 1);
  const std::span operands(expression.operands);
  result = compute(operands[0], value);
  if (operands.size() == 1) {
    if (std::isnan(result) || !unary_functions().contains(name)) return NAN;
    result = unary_functions().at(name)(result);
  }
  for (const Expression& operand : operands.subspan(1)) {
    const double next = compute(operand, value);
    if (std::isnan(result) || std::isnan(next) || !binary_functions().contains(name)) return NAN;
    result = binary_functions().at(name)(result, next);
  }
  return std::isfinite(result) ? result : NAN;
}

}  // namespace

void GuardNames::add_size(const std::string& name, const Size& size, std::int64_t example) {
  entries_.emplace(name, Entry{size, example});
}

void GuardNames::add_layout(const std::string& name, std::int64_t example, std::size_t input) {
  entries_.emplace(name, Entry{example, example, input});
}

const GuardNames::Entry* GuardNames::find(const std::string& name) const {
  auto found = entries_.find(name);
  if (found == entries_.end()) {
    // A guard names one of `**options` with whatever that dict is called.
    found = entries_.find("L.kwargs" + name.substr(std::min(name.find('.', 2), name.size())));
  }
  return found == entries_.end() ? nullptr : &found->second;
}

std::set<std::size_t> GuardNames::enforce(Symbols& symbols, const std::string& guard) const {
  std::set<std::size_t> layouts;
  const auto lookup = [&](const std::string& name) -> std::optional<Size> {
    const Entry* entry = find(name);
    if (entry == nullptr) return std::nullopt;
    if (entry->layout_of) layouts.insert(*entry->layout_of);
    return entry->size;
  };
  const std::string why = "the guard " + printable_name(guard);
  if (assume(symbols, guard, lookup, why) || confine(symbols, guard, why)) return layouts;
  const bool is_on_base = guard.find("._base") != std::string::npos;
  fail("it was exported on a condition that Offramp cannot check: {}\n  hint: {}",
       printable_name(guard),
       is_on_base ? "an example is a view of another tensor; export with a clone of it"
                  : "export it with those sizes fixed");
}

// Where sizes cannot state a guard on one size, that is held to the values around the example for
// which the guard is true.
bool GuardNames::confine(Symbols& symbols, const std::string& guard, const std::string& why) const {
  const std::optional<Expression> condition = parse_expression(guard);
  if (!condition) return false;
  const Entry* varying = nullptr;
  for (const std::string& name : symbols_in(guard)) {
    const Entry* entry = find(name);
    if (entry == nullptr || entry->layout_of) return false;
    if (entry->size.is_constant()) continue;
    if (varying != nullptr && varying->size != entry->size) return false;
    varying = entry;
  }
  const auto holds = [&](std::int64_t size) {
    return 1 == compute(*condition, [&](const std::string& name) {
             const Size& named = find(name)->size;
             return static_cast<double>(named.is_constant() ? named.constant() : size);
           });
  };
  if (varying == nullptr) return holds(0);
  if (!holds(varying->example)) return false;
  std::int64_t low = std::clamp<std::int64_t>(varying->example, -kMaxExtent, kMaxExtent);
  std::int64_t high = low;
  const std::int64_t middle = low;
  while (low > middle - kReach && holds(low - 1)) --low;
  while (high < middle + kReach && holds(high + 1)) ++high;
  symbols.require({low, Relation::AtMost, varying->size, why});
  symbols.require({varying->size, Relation::AtMost, high, why});
  return true;
}

}  // namespace offramp::torch
