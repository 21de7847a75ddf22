#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/size.h"

namespace offramp {

/// The largest value that a symbol can have.
inline constexpr std::int64_t kMaxExtent = (std::int64_t{1} << 31) - 1;

/// The values that a symbol may take. A call outside them is refused.
struct Range {
  std::int64_t min = 0;
  std::int64_t max = kMaxExtent;
  std::optional<std::int64_t> opt = std::nullopt;  ///< Set when the user gave the range.
};

/// What is known of a size whatever the call. Either end may be infinite.
struct Bounds {
  double min = 0;
  double max = 0;
};

/// What compiling had to assume, to be checked at each call.
struct Requirement {
  enum class Relation { Equal, AtMost };

  Size left;
  Relation relation = Relation::Equal;
  Size right;
  std::string why;  ///< Such as "the inner extents of a matrix product".

  /// All its symbols must be bound.
  bool holds(const Bindings& bindings) const;
  std::set<std::string> symbols() const;
};

std::string to_text(const Requirement& requirement);

/// The symbols of one graph, their ranges, and what is required of them.
class Symbols {
 public:
  /// Fails if the name is taken.
  Size declare(const std::string& name, Range range = {});

  /// Declares a symbol whose name is made from `hint`, which may be any text.
  Size fresh(std::string_view hint, Range range = {});

  /// Forgets the symbols that `values` names, and restates the requirements without them.
  void substitute(const std::map<std::string, Size>& values);

  const std::map<std::string, Range>& ranges() const { return ranges_; }
  const std::vector<Requirement>& requirements() const { return requirements_; }

  Bounds bounds(const Size& size) const;

  /// Resolves the minima, maxima and divisions that the ranges decide.
  Size simplify(const Size& size) const;

  bool known_equal(const Size& left, const Size& right) const;
  bool known_at_most(const Size& left, const Size& right) const;

  /// Fails if it can never hold. Unless it always does, records it and narrows the ranges.
  void require(const Requirement& requirement);

  /// Requires equality, and returns the simpler of the two.
  Size unify(const Size& left, const Size& right, std::string_view why);

  /// The first requirement that `bindings` break, of those whose symbols are all bound.
  const Requirement* first_broken(const Bindings& bindings) const;

  /// Fails on a broken requirement or a value outside its range, naming the sizes involved.
  void check(const Bindings& bindings) const;

 private:
  bool refuted(const Requirement& requirement) const;
  void narrow(const std::string& name, const Requirement& requirement);

  std::map<std::string, Range> ranges_;
  std::vector<Requirement> requirements_;
  std::set<std::string> required_texts_;
};

}  // namespace offramp
