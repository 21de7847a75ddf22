#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace offramp {

/// The value of each symbol in one call.
using Bindings = std::map<std::string, std::int64_t>;

/// An integer that may depend on symbols: `384`, `batch`, `seq * 12`, `floor_div(h + 1, 2)`.
///
/// It is kept as a polynomial in one normal form, so sizes that are equal by ordinary algebra
/// compare equal. Symbols are never negative. Arithmetic that overflows throws an Error.
class Size {
 public:
  struct Factor;

  struct Term {
    std::int64_t coefficient = 0;
    std::vector<std::shared_ptr<const Factor>> factors;  ///< Sorted by their text; never empty.
  };

  Size(std::int64_t value = 0) : offset_(value) {}  // NOLINT(google-explicit-constructor)

  /// The sum of `terms` and `offset`.
  Size(std::vector<Term> terms, std::int64_t offset);

  /// `name` must be an identifier.
  static Size symbol(const std::string& name);

  bool is_constant() const { return terms_ == nullptr; }

  /// Its value. It must be constant.
  std::int64_t constant() const;

  /// The name, if this is one symbol and nothing else.
  std::optional<std::string> as_symbol() const;

  std::span<const Term> terms() const { return terms_ ? *terms_ : std::span<const Term>(); }
  std::int64_t offset() const { return offset_; }

  /// Whether the two differ only by a constant.
  bool has_terms_of(const Size& other) const;

  void collect_symbols(std::set<std::string>& names) const;

  /// Every symbol in it must be bound.
  std::int64_t evaluate(const Bindings& bindings) const;

  /// Replaces the symbols that `values` names.
  Size substitute(const std::map<std::string, Size>& values) const;

  /// Replaces each factor by `change` of it, from the inside out.
  Size map_factors(const std::function<Size(const Factor&)>& change) const;

  friend bool operator==(const Size& left, const Size& right) {
    return left.offset_ == right.offset_ &&
           (left.terms_ == right.terms_ || left.has_terms_of(right));
  }
  friend Size operator+(const Size& left, const Size& right);
  friend Size operator*(const Size& left, const Size& right);
  friend Size operator-(const Size& size) { return size * -1; }
  friend Size operator-(const Size& left, const Size& right) { return left + -right; }

 private:
  std::int64_t offset_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

/// What algebra cannot see into.
struct Size::Factor {
  enum class Kind { Symbol, FloorDiv, Min, Max };

  Kind kind = Kind::Symbol;
  std::string text;  ///< As it prints. Equal factors have equal texts.
  Size left = 0;
  Size right = 0;

  Size to_size() const;
};

Size floor_div(const Size& dividend, const Size& divisor);
Size ceil_div(const Size& dividend, const Size& divisor);
Size min(const Size& left, const Size& right);
Size max(const Size& left, const Size& right);

std::string to_text(const Size& size);

}  // namespace offramp
