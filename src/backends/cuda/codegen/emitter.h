#pragma once

#include <map>
#include <string>
#include <unordered_set>

#include "backends/cuda/codegen/code.h"
#include "backends/cuda/fuse/fusion.h"
#include "backends/cuda/schedule/offer.h"

namespace offramp::cuda {

/// What the steps of one region are made from. It outlives them.
struct Workshop {
  const Symbols& symbols;
  const std::unordered_set<const Value*>& constants;
  Target target;
};

/// Writes one kernel. It is asked for the element of a value at a position, and answers with the
/// name of a number: loaded if the value is in memory, and else computed from its operands.
class Emitter {
 public:
  /// No access moves more than `chunk` elements.
  Emitter(const Group& group, const Workshop& workshop, std::int64_t chunk);

  const Group& group() const { return group_; }
  Code& code() { return code_; }

  bool computes(const Node* node) const { return nodes_.contains(node); }

  /// Where `guard` fails, nothing is read and the number means nothing.
  Expr element(const Value* value, const Position& position, const Expr& guard = true);

  /// The same, rounded to the value's type. Narrow floats otherwise keep float32's precision.
  Expr exact_element(const Value* value, const Position& position, const Expr& guard);

  /// From now on, every element of `value` that is asked for is `number`.
  void give(const Value* value, Expr number) { given_[value] = std::move(number); }

  /// The elements of `value` are loaded from the memory of `holder`.
  void find_in(const Value* value, const Value* holder) { holders_[value] = holder; }

  struct Element {
    Index address;
    Expr number;
    Expr guard = true;
  };

  /// Neighbours with one guard are stored together.
  void store(const Value* value, std::span<const Element> elements);

  /// Stores those elements of all that a group with no reductions stores.
  void store_all(std::span<const Position> positions);

  Expr pointer(const Value* value);

  /// A statement that starts to fetch the weights that the kernel reads all of.
  std::string prefetches();

  struct Frame {
    std::string_view kind;  ///< The start of the kernel's name.
    std::string body;
    unsigned threads = 0;
    std::string before = {};      ///< What the entry point needs, after "formulas.cuh".
    std::string parameters = {};  ///< Its own, each with a comma after it.
    unsigned shared_bytes = 0;
    int resident_blocks = 1;
  };

  /// The launch lacks its grid, and any tiles that the frame's own parameters take.
  Launch finish(const Frame& frame);

 private:
  Expr load(const Value* value, const Index& address, const Expr& guard);
  std::int64_t chunk_for(const Value* value, const Index& address) const;
  bool needs_wide_indices() const;

  const Group& group_;
  const Workshop& workshop_;
  std::int64_t chunk_;
  Code code_;
  std::unordered_set<const Node*> nodes_;
  std::map<const Value*, Expr> given_;
  std::map<const Value*, const Value*> holders_;
  Values tensors_;
};

}  // namespace offramp::cuda
