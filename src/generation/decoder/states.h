#pragma once

#include "generation/decoder/batching.h"

namespace offramp::generation {

/// Where the tokens of a step stand. All are int32.
struct Packing {
  const Value* positions = nullptr;
  const Value* starts = nullptr;
  const Value* lasts = nullptr;
  const Value* seats = nullptr;
};

/// What a layer carries from each token to the next besides keys and values, such as the window of
/// a convolution or the matrix of a state-space model. It starts as zeros.
class CarriedState {
 public:
  /// `before` is an input of the graph for one token, and `after` what that token makes of it.
  /// `kept` has it for each seat.
  CarriedState(Graph& one, const Value* before, const Value* after, const Value* kept);

  /// For all tokens, if it is a value that only going through them in order gives.
  std::optional<Batched> supply(const Value* x, Builder& b, Batcher& all, const Packing& packing);

  /// `kept`, with the state after each sequence's last token.
  const Value* next(Builder& b, Batcher& all, const Packing& packing);

 private:
  void find_recurrence();
  const Value* initial(Builder& b, const Packing& packing) const;
  const Value* windows(Builder& b, Batcher& all, const Packing& packing) const;
  void recur(Builder& b, Batcher& all, const Packing& packing);

  Graph& one_;
  const Value* before_;
  const Value* after_;
  const Value* kept_;

  /// If the state is only the latest few of these, along its last axis, no loop is needed.
  const Value* newest_;

  Values entries_;  // What the recurrence reads,
  Values exits_;    // and what is read of it.
  bool has_begun_ = false;
  Values results_;  // The state after each sequence, and then the exits for all tokens.
};

const Value* rows_at(Builder& b, const Value* x, const Value* rows);

}  // namespace offramp::generation
