#include "ir/symbols.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <compare>
#include <utility>

#include "support/error.h"

namespace offramp {
namespace {

using Factor = Size::Factor;
using Kind = Factor::Kind;
using Relation = Requirement::Relation;
using Ranges = std::map<std::string, Range>;

// Each split doubles the work.
constexpr int kMaxCaseSplits = 4;

Bounds bounds_of(const Size& size, const Ranges& ranges, int splits);

Bounds over_corners(Bounds left, Bounds right, double (*combine)(double, double)) {
  const auto [low, high] =
      std::minmax({combine(left.min, right.min), combine(left.min, right.max),
                   combine(left.max, right.min), combine(left.max, right.max)});
  return {low, high};
}

Bounds multiply(Bounds left, Bounds right) {
  return over_corners(left, right, [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; });
}

Bounds bounds_of(const Factor& factor, const Ranges& ranges, int splits) {
  if (factor.kind == Kind::Symbol) {
    const auto found = ranges.find(factor.text);
    require(found != ranges.end(), "the size {} is not declared", factor.text);
    return {static_cast<double>(found->second.min), static_cast<double>(found->second.max)};
  }
  const Bounds left = bounds_of(factor.left, ranges, splits);
  const Bounds right = bounds_of(factor.right, ranges, splits);
  if (factor.kind == Kind::Min)
    return {std::min(left.min, right.min), std::min(left.max, right.max)};
  if (factor.kind == Kind::Max)
    return {std::max(left.min, right.min), std::max(left.max, right.max)};
  if (right.min < 0 || std::isinf(right.max)) return {-INFINITY, INFINITY};
  // A divisor of zero is an error, so it need not be covered.
  return over_corners(left, {std::max(right.min, 1.0), std::max(right.max, 1.0)},
                      [](double x, double y) { return std::floor(x / y); });
}

/// `p + max(a, b)` is `max(p + a, p + b)`, which lets p cancel against a and b.
std::optional<Bounds> bounds_by_cases(const Size& size, const Ranges& ranges, int splits) {
  for (const Size::Term& term : size.terms()) {
    const Factor& factor = *term.factors[0];
    if (term.factors.size() > 1 || (factor.kind != Kind::Min && factor.kind != Kind::Max)) continue;
    const Size rest = size - Size({term}, 0);
    if (rest.is_constant()) return std::nullopt;
    const Bounds one = bounds_of(rest + factor.left * term.coefficient, ranges, splits - 1);
    const Bounds other = bounds_of(rest + factor.right * term.coefficient, ranges, splits - 1);
    if ((factor.kind == Kind::Max) == (term.coefficient > 0)) {
      return Bounds{std::max(one.min, other.min), std::max(one.max, other.max)};
    }
    return Bounds{std::min(one.min, other.min), std::min(one.max, other.max)};
  }
  return std::nullopt;
}

/// With a constant d, `floor_div(a, d) * d` lies within d - 1 below a, so the rest can cancel.
std::optional<Bounds> bounds_without_rounding(const Size& size, const Ranges& ranges, int splits) {
  constexpr std::int64_t kSmall = 1 << 12;
  for (const Size::Term& term : size.terms()) {
    const Factor& factor = *term.factors[0];
    if (term.factors.size() > 1 || factor.kind != Kind::FloorDiv) continue;
    const Size rest = size - Size({term}, 0);
    const std::int64_t divisor = factor.right.offset();
    if (rest.is_constant() || !factor.right.is_constant() || divisor > kSmall) continue;
    const Bounds scaled =
        bounds_of(rest * divisor + factor.left * term.coefficient, ranges, splits - 1);
    const auto scale = static_cast<double>(divisor);
    const double lost = static_cast<double>(term.coefficient) * (scale - 1);
    return Bounds{std::ceil((scaled.min - std::max(lost, 0.0)) / scale),
                  std::floor((scaled.max - std::min(lost, 0.0)) / scale)};
  }
  return std::nullopt;
}

Bounds bounds_of(const Size& size, const Ranges& ranges, int splits) {
  const auto offset = static_cast<double>(size.offset());
  Bounds sum = {offset, offset};
  for (const Size::Term& term : size.terms()) {
    const auto coefficient = static_cast<double>(term.coefficient);
    Bounds product = {coefficient, coefficient};
    for (const auto& factor : term.factors) {
      product = multiply(product, bounds_of(*factor, ranges, splits));
    }
    sum = {sum.min + product.min, sum.max + product.max};
  }
  if (splits == 0 || size.terms().size() < 2) return sum;
  std::optional<Bounds> finer = bounds_by_cases(size, ranges, splits);
  if (!finer) finer = bounds_without_rounding(size, ranges, splits);
  return finer ? Bounds{std::max(sum.min, finer->min), std::min(sum.max, finer->max)} : sum;
}

}  // namespace

bool Requirement::holds(const Bindings& bindings) const {
  const auto order = left.evaluate(bindings) <=> right.evaluate(bindings);
  return relation == Relation::Equal ? std::is_eq(order) : std::is_lteq(order);
}

std::set<std::string> Requirement::symbols() const {
  std::set<std::string> names;
  left.collect_symbols(names);
  right.collect_symbols(names);
  return names;
}

std::string to_text(const Requirement& requirement) {
  const char* relation = requirement.relation == Relation::Equal ? "==" : "<=";
  return fmt::format("{} {} {}", requirement.left, relation, requirement.right);
}

Size Symbols::declare(const std::string& name, Range range) {
  offramp::require(0 <= range.min && range.min <= range.max && range.max <= kMaxExtent,
                   "the range {}..{} of the size {} is invalid", range.min, range.max, name);
  offramp::require(ranges_.emplace(name, range).second, "the size {} is declared twice", name);
  return Size::symbol(name);
}

Size Symbols::fresh(std::string_view hint, Range range) {
  std::string stem;
  for (const unsigned char letter : hint.substr(0, 64)) {
    stem += letter < 0x80 && std::isalnum(letter) != 0 ? static_cast<char>(letter) : '_';
  }
  if (stem.empty() || std::isdigit(stem[0]) != 0) stem = fmt::format("n{}", stem);
  std::string name = stem;
  for (std::size_t number = ranges_.size(); ranges_.contains(name); ++number) {
    name = fmt::format("{}_{}", stem, number);
  }
  return declare(name, range);
}

void Symbols::substitute(const std::map<std::string, Size>& values) {
  std::vector<Requirement> old = std::exchange(requirements_, {});
  required_texts_.clear();
  for (const auto& [name, value] : values) {
    const Range range = ranges_.at(name);
    const std::string why = fmt::format("the range of {}", name);
    old.push_back({range.min, Relation::AtMost, value, why});
    if (range.max < kMaxExtent) old.push_back({value, Relation::AtMost, range.max, why});
    if (const auto heir = value.as_symbol(); heir && !ranges_.at(*heir).opt) {
      ranges_.at(*heir).opt = range.opt;
    }
    ranges_.erase(name);
  }
  for (const auto& [left, relation, right, why] : old) {
    require({left.substitute(values), relation, right.substitute(values), why});
  }
}

Bounds Symbols::bounds(const Size& size) const { return bounds_of(size, ranges_, kMaxCaseSplits); }

Size Symbols::simplify(const Size& size) const {
  return size.map_factors([&](const Factor& factor) -> Size {
    if (factor.kind == Kind::Min || factor.kind == Kind::Max) {
      const bool smallest = factor.kind == Kind::Min;
      if (known_at_most(factor.left, factor.right)) return smallest ? factor.left : factor.right;
      if (known_at_most(factor.right, factor.left)) return smallest ? factor.right : factor.left;
    }
    const Bounds known = bounds_of(factor, ranges_, kMaxCaseSplits);
    // A symbol stays even if it has one value: the call or a node still has to define it.
    const bool fixed = known.min == known.max && std::abs(known.min) <= kMaxExtent;
    if (fixed && factor.kind != Kind::Symbol) return static_cast<std::int64_t>(known.min);
    return factor.to_size();
  });
}

bool Symbols::known_equal(const Size& left, const Size& right) const {
  if (left == right) return true;
  if (left.is_constant() && right.is_constant()) return false;
  const Bounds difference = bounds(left - right);
  return (difference.min == 0 && difference.max == 0) || simplify(left) == simplify(right) ||
         required_texts_.contains(to_text(Requirement{left, Relation::Equal, right, {}})) ||
         required_texts_.contains(to_text(Requirement{right, Relation::Equal, left, {}}));
}

bool Symbols::known_at_most(const Size& left, const Size& right) const {
  if (left.is_constant() && right.is_constant()) return left.offset() <= right.offset();
  return bounds(left).max < bounds(right).min || bounds(left - right).max <= 0;
}

bool Symbols::refuted(const Requirement& requirement) const {
  const Bounds difference = bounds(requirement.left - requirement.right);
  return difference.min > 0 || (requirement.relation == Relation::Equal && difference.max < 0);
}

void Symbols::require(const Requirement& requirement) {
  const auto& [left, relation, right, why] = requirement;
  if (relation == Relation::Equal ? known_equal(left, right) : known_at_most(left, right)) return;
  if (refuted(requirement)) {
    if (relation == Relation::Equal) fail("{} must be equal, but are {} and {}", why, left, right);
    fail("{}: {} must be at most {}", why, left, right);
  }
  if (!required_texts_.insert(to_text(requirement)).second) return;
  requirements_.push_back(requirement);
  for (const std::string& name : requirement.symbols()) narrow(name, requirement);
}

// Cuts from each end of the range the longest stretch on which the requirement cannot hold.
void Symbols::narrow(const std::string& name, const Requirement& requirement) {
  Range& range = ranges_.at(name);
  for (const bool from_below : {true, false}) {
    const Range whole = range;
    const auto can_cut = [&](std::int64_t length) {
      if (length > whole.max - whole.min) return false;
      range.min = from_below ? whole.min : whole.max - (length - 1);
      range.max = from_below ? whole.min + (length - 1) : whole.max;
      return refuted(requirement);
    };
    std::int64_t cut = 0;
    for (std::int64_t step = can_cut(1) ? std::int64_t{1} << 30 : 0; step > 0; step /= 2) {
      if (can_cut(cut + step)) cut += step;
    }
    range.min = whole.min + (from_below ? cut : 0);
    range.max = whole.max - (from_below ? 0 : cut);
  }
  if (range.opt) range.opt = std::clamp(*range.opt, range.min, range.max);
}

Size Symbols::unify(const Size& left, const Size& right, std::string_view why) {
  if (left == right) return left;
  require({left, Relation::Equal, right, std::string(why)});
  if (left.is_constant() || right.is_constant()) return left.is_constant() ? left : right;
  const auto cost = [](const Size& size) { return size.as_symbol() ? 0 : to_text(size).size(); };
  return cost(right) < cost(left) ? right : left;
}

const Requirement* Symbols::first_broken(const Bindings& bindings) const {
  const auto is_bound = [&](const std::string& name) { return bindings.contains(name); };
  for (const Requirement& requirement : requirements_) {
    if (std::ranges::all_of(requirement.symbols(), is_bound) && !requirement.holds(bindings)) {
      return &requirement;
    }
  }
  return nullptr;
}

void Symbols::check(const Bindings& bindings) const {
  const Requirement* broken = first_broken(bindings);
  if (broken == nullptr) {
    for (const auto& [name, value] : bindings) {
      const auto found = ranges_.find(name);
      if (found == ranges_.end()) continue;
      const Range& range = found->second;
      offramp::require(range.min <= value && value <= range.max,
                       "the size {} is {}, but must lie in {}..{}", name, value, range.min,
                       range.max);
    }
    return;
  }
  std::vector<std::string> values;
  for (const std::string& name : broken->symbols()) {
    values.push_back(fmt::format("{} is {}", name, bindings.at(name)));
  }
  fail("the model needs {} for {}, but {}", *broken, broken->why, fmt::join(values, " and "));
}

}  // namespace offramp
