#include "ir/size.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace offramp {
namespace {

using Factor = Size::Factor;
using Kind = Factor::Kind;
using Term = Size::Term;

// Nested expressions can double at each step, and a model must not make us run out of memory.
constexpr std::size_t kMaxTextLength = 1 << 14;
constexpr std::size_t kMaxTerms = 1 << 10;
constexpr std::size_t kMaxDegree = 64;
constexpr std::size_t kMaxMultipliedTerms = 1 << 14;

// Sizes are walked recursively, and the text form must read them back within nested graphs.
constexpr int kMaxNesting = 128;

constexpr auto kText = [](const auto& factor) -> const std::string& { return factor->text; };

std::int64_t checked_sum(std::int64_t left, std::int64_t right) {
  std::int64_t sum = 0;
  require(!__builtin_add_overflow(left, right, &sum), "a size overflows: {} + {}", left, right);
  return sum;
}

std::int64_t checked_product(std::int64_t left, std::int64_t right) {
  std::int64_t product = 0;
  require(!__builtin_mul_overflow(left, right, &product), "a size overflows: {} * {}", left, right);
  return product;
}

std::int64_t floor_quotient(std::int64_t dividend, std::int64_t divisor) {
  require(divisor != 0, "a size is divided by zero");
  if (divisor == -1) return checked_product(dividend, -1);
  const bool rounded_up = dividend % divisor != 0 && (dividend < 0) != (divisor < 0);
  return dividend / divisor - (rounded_up ? 1 : 0);
}

bool same_factors(const Term& left, const Term& right) {
  return std::ranges::equal(left.factors, right.factors, {}, kText, kText);
}

int nesting_of(std::string_view text) {
  int depth = 0;
  int deepest = 0;
  for (const char letter : text) {
    if (letter == '(') deepest = std::max(deepest, ++depth);
    if (letter == ')') --depth;
  }
  return deepest;
}

Size from_factor(Factor factor) {
  require(factor.text.size() <= kMaxTextLength && nesting_of(factor.text) <= kMaxNesting,
          "a size expression is too complex");
  return {{{1, {std::make_shared<const Factor>(std::move(factor))}}}, 0};
}

Size call(Kind kind, std::string_view name, const Size& left, const Size& right) {
  return from_factor({kind, fmt::format("{}({}, {})", name, left, right), left, right});
}

/// The terms with the offset as one more, which has no factors.
std::vector<Term> all_terms(const Size& size) {
  std::vector<Term> terms(size.terms().begin(), size.terms().end());
  if (size.offset() != 0) terms.push_back({size.offset(), {}});
  return terms;
}

/// `term / divisor`, if that leaves nothing over.
std::optional<Term> divide_term(const Term& term, const Term& divisor) {
  const std::int64_t coefficient = floor_quotient(term.coefficient, divisor.coefficient);
  if (checked_product(coefficient, divisor.coefficient) != term.coefficient ||
      !std::ranges::includes(term.factors, divisor.factors, {}, kText, kText)) {
    return std::nullopt;
  }
  Term quotient{coefficient, {}};
  std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(quotient.factors),
                              {}, kText, kText);
  return quotient;
}

/// Long division of polynomials; nothing if it leaves a remainder.
std::optional<Size> divide_exactly(Size rest, const Size& divisor) {
  Size quotient;
  const Term leading = all_terms(divisor).front();
  for (std::size_t step = 0; rest != 0; ++step) {
    const std::optional<Term> term = divide_term(all_terms(rest).front(), leading);
    if (!term || step == kMaxTerms) return std::nullopt;
    const Size part({*term}, 0);
    quotient = quotient + part;
    rest = rest - part * divisor;
  }
  return quotient;
}

const Factor* sole_factor(std::span<const Term> terms) {
  const bool sole = terms.size() == 1 && terms[0].coefficient == 1 && terms[0].factors.size() == 1;
  return sole ? terms[0].factors[0].get() : nullptr;
}

Size divide_by_positive(const Size& dividend, std::int64_t divisor) {
  // Whole multiples come out of the rounding, and a common divisor cancels.
  std::vector<Term> whole;
  std::vector<Term> rest;
  std::int64_t common = divisor;
  for (const Term& term : dividend.terms()) {
    if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, term.factors});
    } else {
      rest.push_back(term);
      common = std::gcd(common, term.coefficient % divisor);
    }
  }
  const std::int64_t carried = floor_quotient(dividend.offset(), divisor);
  Size outside(std::move(whole), carried);
  if (rest.empty()) return outside;
  for (Term& term : rest) term.coefficient /= common;
  const std::int64_t offset = (dividend.offset() - checked_product(carried, divisor)) / common;
  divisor /= common;

  // A chain of strided convolutions stays one division.
  const Factor* inner = sole_factor(rest);
  if (inner != nullptr && inner->kind == Kind::FloorDiv && inner->right.is_constant()) {
    return outside + floor_div(inner->left + inner->right * offset, inner->right * divisor);
  }
  return outside + call(Kind::FloorDiv, "floor_div", Size(std::move(rest), offset), divisor);
}

Size extreme(Kind kind, Size left, Size right) {
  const bool smallest = kind == Kind::Min;
  if (left.is_constant() && right.is_constant()) {
    return (left.offset() < right.offset()) == smallest ? left : right;
  }
  if (left.is_constant() || (!right.is_constant() && to_text(right) < to_text(left))) {
    std::swap(left, right);
  }
  if (left.has_terms_of(right)) {
    return (left.offset() < right.offset()) == smallest ? left : right;
  }
  return call(kind, smallest ? "min" : "max", left, right);
}

std::int64_t evaluate_factor(const Factor& factor, const Bindings& bindings) {
  if (factor.kind == Kind::Symbol) {
    const auto found = bindings.find(factor.text);
    if (found == bindings.end()) fail("the size {} is not known yet", factor.text);
    return found->second;
  }
  const std::int64_t left = factor.left.evaluate(bindings);
  const std::int64_t right = factor.right.evaluate(bindings);
  if (factor.kind == Kind::FloorDiv) return floor_quotient(left, right);
  return factor.kind == Kind::Min ? std::min(left, right) : std::max(left, right);
}

}  // namespace

Size::Size(std::vector<Term> terms, std::int64_t offset) : offset_(offset) {
  // Highest degree first, which is the order that long division needs.
  std::ranges::sort(terms, [](const Term& left, const Term& right) {
    if (left.factors.size() != right.factors.size()) {
      return left.factors.size() > right.factors.size();
    }
    return std::ranges::lexicographical_compare(left.factors, right.factors, {}, kText, kText);
  });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset_ = checked_sum(offset_, term.coefficient);
    } else if (!merged.empty() && same_factors(merged.back(), term)) {
      merged.back().coefficient = checked_sum(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return;
  require(merged.size() <= kMaxTerms && merged[0].factors.size() <= kMaxDegree,
          "a size expression is too complex");
  terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

Size Size::symbol(const std::string& name) { return from_factor({Kind::Symbol, name}); }

std::int64_t Size::constant() const {
  require(is_constant(), "the size {} must be fixed, but it varies", *this);
  return offset_;
}

std::optional<std::string> Size::as_symbol() const {
  const Factor* factor = sole_factor(terms());
  if (offset_ != 0 || factor == nullptr || factor->kind != Kind::Symbol) return std::nullopt;
  return factor->text;
}

bool Size::has_terms_of(const Size& other) const {
  return std::ranges::equal(terms(), other.terms(), [](const Term& left, const Term& right) {
    return left.coefficient == right.coefficient && same_factors(left, right);
  });
}

void Size::collect_symbols(std::set<std::string>& names) const {
  for (const Term& term : terms()) {
    for (const auto& factor : term.factors) {
      if (factor->kind == Kind::Symbol) {
        names.insert(factor->text);
      } else {
        factor->left.collect_symbols(names);
        factor->right.collect_symbols(names);
      }
    }
  }
}

std::int64_t Size::evaluate(const Bindings& bindings) const {
  std::int64_t sum = offset_;
  for (const Term& term : terms()) {
    std::int64_t product = term.coefficient;
    for (const auto& factor : term.factors) {
      product = checked_product(product, evaluate_factor(*factor, bindings));
    }
    sum = checked_sum(sum, product);
  }
  return sum;
}

Size Size::substitute(const std::map<std::string, Size>& values) const {
  return map_factors([&](const Factor& factor) {
    const auto found = factor.kind == Kind::Symbol ? values.find(factor.text) : values.end();
    return found == values.end() ? factor.to_size() : found->second;
  });
}

Size Size::map_factors(const std::function<Size(const Factor&)>& change) const {
  Size sum = offset_;
  for (const Term& term : terms()) {
    Size product = term.coefficient;
    for (const auto& factor : term.factors) {
      product = product * change({factor->kind, factor->text, factor->left.map_factors(change),
                                  factor->right.map_factors(change)});
    }
    sum = sum + product;
  }
  return sum;
}

Size Size::Factor::to_size() const {
  if (kind == Kind::Symbol) return symbol(text);
  return kind == Kind::FloorDiv ? floor_div(left, right) : extreme(kind, left, right);
}

Size operator+(const Size& left, const Size& right) {
  if (left.is_constant() || right.is_constant()) {
    Size sum = left.is_constant() ? right : left;
    sum.offset_ = checked_sum(left.offset_, right.offset_);
    return sum;
  }
  std::vector<Term> terms(left.terms().begin(), left.terms().end());
  terms.insert(terms.end(), right.terms().begin(), right.terms().end());
  return {std::move(terms), checked_sum(left.offset_, right.offset_)};
}

Size operator*(const Size& left, const Size& right) {
  if (left.is_constant() && right.is_constant())
    return checked_product(left.offset_, right.offset_);
  if (left == 1 || right == 1) return left == 1 ? right : left;
  require(left.terms().size() * right.terms().size() <= kMaxMultipliedTerms,
          "a size expression is too complex");
  std::vector<Term> terms;
  for (const Term& one : all_terms(left)) {
    for (const Term& other : all_terms(right)) {
      Term& product = terms.emplace_back();
      product.coefficient = checked_product(one.coefficient, other.coefficient);
      std::ranges::merge(one.factors, other.factors, std::back_inserter(product.factors), {}, kText,
                         kText);
    }
  }
  return {std::move(terms), 0};
}

Size floor_div(const Size& dividend, const Size& divisor) {
  if (divisor.is_constant()) {
    const std::int64_t value = divisor.offset();
    if (dividend.is_constant() || value == 0) return floor_quotient(dividend.offset(), value);
    if (value > 0) return divide_by_positive(dividend, value);
    return divide_by_positive(-dividend, checked_product(value, -1));
  }
  if (const std::optional<Size> quotient = divide_exactly(dividend, divisor)) return *quotient;
  return call(Kind::FloorDiv, "floor_div", dividend, divisor);
}

Size ceil_div(const Size& dividend, const Size& divisor) {
  if (divisor.is_constant() && divisor.offset() > 0) {
    return floor_div(dividend + (divisor - 1), divisor);
  }
  return -floor_div(-dividend, divisor);
}

Size min(const Size& left, const Size& right) { return extreme(Kind::Min, left, right); }
Size max(const Size& left, const Size& right) { return extreme(Kind::Max, left, right); }

std::string to_text(const Size& size) {
  if (size.is_constant()) return std::to_string(size.offset());
  std::string text;
  for (const Term& term : all_terms(size)) {
    const bool negative = term.coefficient < 0;
    if (!text.empty()) text += negative ? " - " : " + ";
    if (text.empty() && negative) text += '-';
    std::vector<std::string> parts;
    std::ranges::transform(term.factors, std::back_inserter(parts), kText);
    const std::string magnitude = std::to_string(term.coefficient).substr(negative ? 1 : 0);
    if (parts.empty() || magnitude != "1") parts.push_back(magnitude);
    text += fmt::to_string(fmt::join(parts, " * "));
  }
  return text;
}

}  // namespace offramp
