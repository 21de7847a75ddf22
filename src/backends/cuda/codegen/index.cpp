#include "backends/cuda/codegen/index.h"

#include <algorithm>

namespace offramp::cuda {
namespace {

const std::string& name_of(const Index::Term& term) { return term.variable->name.name(); }

}  // namespace

Index::Index(Variable variable)
    : Index({{std::make_shared<const Variable>(std::move(variable)), 1}}, 0) {}

Index::Index(std::vector<Term> terms, Size offset) : offset_(std::move(offset)) {
  std::ranges::sort(terms, {}, name_of);
  for (Term& term : terms) {
    if (!terms_.empty() && name_of(terms_.back()) == name_of(term)) {
      terms_.back().factor = terms_.back().factor + term.factor;
    } else {
      terms_.push_back(std::move(term));
    }
  }
  std::erase_if(terms_,
                [](const Term& term) { return term.factor == 0 || term.variable->extent == 1; });
}

Index Index::recombined() const {
  for (const Term& term : terms_) {
    const std::optional<Variable::Remainder>& origin = term.variable->remainder;
    if (!origin) continue;
    const auto quotient = std::ranges::find(terms_, origin->quotient.name(), name_of);
    if (quotient == terms_.end() || quotient->factor != term.factor * origin->divisor) continue;
    return (*this + Index({term, *quotient}, 0) * -1 + origin->dividend * term.factor).recombined();
  }
  return *this;
}

Index operator+(const Index& left, const Index& right) {
  std::vector<Index::Term> terms = left.terms_;
  terms.insert(terms.end(), right.terms_.begin(), right.terms_.end());
  return {std::move(terms), left.offset_ + right.offset_};
}

Index operator*(const Index& index, const Size& factor) {
  std::vector<Index::Term> terms = index.terms_;
  for (Index::Term& term : terms) term.factor = term.factor * factor;
  return {std::move(terms), index.offset_ * factor};
}

bool operator==(const Index& left, const Index& right) {
  const auto same = [](const Index::Term& one, const Index::Term& other) {
    return name_of(one) == name_of(other) && one.factor == other.factor;
  };
  return left.offset_ == right.offset_ && std::ranges::equal(left.terms_, right.terms_, same);
}

Index flatten(const Position& position, const Shape& shape) {
  Index flat;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    flat = flat * shape[axis] + position[axis];
  return flat.recombined();
}

std::optional<Size> exact_quotient(const Size& dividend, const Size& divisor) {
  if (divisor == 0) return std::nullopt;
  if (dividend == 0) return 0;
  const Size quotient = floor_div(dividend, divisor);
  return quotient * divisor == dividend ? std::optional(quotient) : std::nullopt;
}

std::int64_t power_of_two_in(const Size& size, std::int64_t most) {
  while (!exact_quotient(size, most)) most /= 2;
  return most;
}

}  // namespace offramp::cuda
