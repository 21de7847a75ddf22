#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "import/torch/program.h"

namespace offramp::torch {

/// The size that a name in an expression stands for, if it is known.
using NameLookup = std::function<std::optional<Size>(const std::string&)>;

/// Requires a condition to hold at each call. Returns false if it cannot be stated in sizes.
bool assume(Symbols& symbols, std::string_view condition, const NameLookup& lookup,
            const std::string& why);

/// What each of the archive's symbols is in Offramp's sizes.
class SizeTable {
 public:
  explicit SizeTable(const Program& program) : program_(program) {}

  /// Nothing if it needs a symbol that is not bound yet, or a function that sizes lack.
  std::optional<Size> evaluate(const Extent& extent) const;

  /// Learns that `extent` is `size`, which binds its symbol if that is new. Returns the simpler of
  /// the two, which each call is required to make equal.
  Size match(Symbols& symbols, const Extent& extent, const Size& size, std::string_view why);

  /// The range that the archive records for a symbol. Anything else has neither end.
  SymbolDef range_of(const Extent& extent) const;

  /// Its value in the example that was traced. A size that depends on data gets an ordinary one.
  std::int64_t example(const Extent& extent) const;
  Dims examples(const std::vector<Extent>& extents) const;

  NameLookup lookup() const;

 private:
  void solve(const std::string& text, const Size& size);

  const Program& program_;
  std::map<std::string, Size> sizes_;
};

}  // namespace offramp::torch
