#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "offramp/tensor.h"

namespace offramp::generation {

using Ids = std::vector<std::int32_t>;

std::int64_t pages_for(std::int64_t tokens);

/// The slots of `count` positions, from `first` on, of a sequence that lies in those pages.
Ids slots_in(std::span<const std::int32_t> pages, std::int64_t first, std::int64_t count);

/// What the host tells one step, a sequence at a time.
class Feed {
 public:
  /// Tokens that a sequence reads, and where its keys and values lie.
  struct Reading {
    std::span<const std::int32_t> tokens;
    std::int64_t first_position = 0;
    std::span<const std::int32_t> pages;
    std::span<const std::int32_t> cross_pages = {};
    std::int32_t cross_length = 0;
  };

  /// How its next token is chosen. sampling.h describes these.
  struct Draw {
    std::int32_t seat = 0;
    std::int32_t mark_row = 0;
    float penalty = 1;
    float temperature = 0;
    std::int32_t top_k = 0;
    float top_p = 1;
    std::int64_t seed = 0;
    std::int64_t counter = 0;
  };

  void add(const Reading& reading, const Draw& draw);

  std::int64_t count_tokens() const { return std::ssize(tokens_); }
  std::int64_t count_sequences() const { return std::ssize(draws_); }

  /// The step's inputs on the host, but for those that it gives back. With `rounds_up`, the tables
  /// are as wide as a power of two, so that few shapes occur.
  NamedTensors tensors(bool rounds_up) const;

 private:
  Ids tokens_;
  Ids positions_;
  Ids slots_;
  Ids starts_ = {0};
  std::vector<Ids> pages_;
  std::vector<Ids> cross_pages_;
  Ids cross_lengths_;
  std::vector<Draw> draws_;
};

/// A copy, on the host.
Tensor tensor_of(const Ids& ids);

/// The widest table of pages that a step may get for sequences of that length.
std::int64_t widest_table(std::int64_t length);

}  // namespace offramp::generation
