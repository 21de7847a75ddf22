#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ir/tables.h"
#include "offramp/options.h"
#include "ops/builder.h"
#include "passes/match.h"

namespace offramp::passes {

/// How often each value is read.
class Readers {
 public:
  /// Of a graph being built, as far as `raise` tells.
  Readers() = default;

  /// Of a whole graph. It is counted at the first question, which most patterns never get to.
  explicit Readers(const Graph& graph) : uncounted_(&graph) {}

  void raise(const Value* x, std::size_t count) { counts_[x] = std::max(counts_[x], count); }

  std::size_t count(const Value* x) const;
  bool is_shared(const Value* x) const { return count(x) > 1; }

 private:
  mutable const Graph* uncounted_ = nullptr;
  mutable ValueTable<std::size_t> counts_;
};

/// A replacement is a struct derived from this, with a member for each thing that it finds, and
///
///   match::Pattern pattern();
///   const Value* replace(Builder& b, const Value* matched);
///
/// `replace` gives what stands for the value that matched, or null to keep it after all. Its
/// builder folds constants, so new weights keep their origins. One object serves one graph.
struct Replacement {
  const Readers& readers;

  /// A value that only one node reads, and that therefore goes with it.
  match::Pattern unshared() const {
    return match::where([this](const Value* x) { return !readers.is_shared(x); });
  }
};

/// A replacement without its type.
struct AnyReplacement {
  match::Pattern pattern;
  std::function<const Value*(Builder&, const Value* matched)> replace;

  template <std::derived_from<Replacement> T>
  static AnyReplacement of(const Readers& readers) {
    const auto self = std::make_shared<T>(T{{readers}});
    return {self->pattern(), std::bind_front(&T::replace, self)};
  }
};

using MakeReplacements = std::vector<AnyReplacement> (*)(const Readers&);

Graph replace_matches(const Graph& graph, MakeReplacements make, const Options& options);

/// Tries the replacements on the result of each node, in order, until one gives a value. A match is
/// passed over if it would lose a node that `options` select. Nothing is built if nothing matches.
template <class... Replacements>
Graph replace_matches(const Graph& graph, const Options& options = {}) {
  const auto make = [](const Readers& readers) {
    return std::vector{AnyReplacement::of<Replacements>(readers)...};
  };
  return replace_matches(graph, make, options);
}

}  // namespace offramp::passes
