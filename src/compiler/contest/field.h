#pragma once

#include <exception>
#include <optional>

#include "compiler/contest/race.h"
#include "compiler/contest/turns.h"
#include "compiler/pipeline.h"

// The holder is the contender with priority, and the challenger is the one after it.

namespace offramp {

/// One way to compile a graph.
struct Candidate {
  std::string name;
  Lineup lineup;
  bool is_tentative = true;  ///< These two are as in `Guidance`.
  bool is_rehearsal = false;
  std::optional<Compilation> compiled = std::nullopt;
  std::string failure = {};
  std::exception_ptr thrown = nullptr;
  std::string setbacks = {};

  /// In place of what it had. If that fails, it drops out.
  void build(const GraphCompiler& compiler, Guidance guidance = {});

  void drop(const std::string& reason);

  /// Drops out if it lost a back end, or would be slow to time for using the CPU where `other`
  /// does not.
  void drop_if_crippled(const Candidate& other);

  Entrant entrant() const { return {name, compiled ? compiled->plan : nullptr, failure}; }
};

/// A graph with each contender first in turn, and what those two are judged by.
struct Field {
  /// Stands in a node's reason for the times, which are not known when it is placed.
  static constexpr std::string_view kPendingReason = "it lost the contest";

  /// The line-up must have two contenders.
  explicit Field(const Lineup& lineup);

  /// The candidate that starts with engines, or the holder's if both or neither do, and the other.
  Candidate& dearer() { return is_holder_dearer ? holder : challenger; }
  Candidate& cheaper() { return is_holder_dearer ? challenger : holder; }

  void start_dearer(Turns& turns, const GraphCompiler& compiler);
  void start_cheaper(
      Turns& turns, const GraphCompiler& compiler, std::function<void()> on_its_turn = [] {});

  Candidate holder;
  Candidate challenger;
  bool is_holder_dearer = true;
  Yardstick yardstick;
};

}  // namespace offramp
