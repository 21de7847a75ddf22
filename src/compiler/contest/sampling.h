#pragma once

#include <deque>

#include "compiler/contest/blocks.h"
#include "compiler/contest/field.h"

namespace offramp {

/// Races a few blocks of a model, to see whether the candidate with engines is worth building.
class Sampling {
 public:
  /// The blocks are of the compiler's graph, which must outlive this, as must the line-up.
  Sampling(const Sample& sample, const GraphCompiler& whole, const Lineup& lineup,
           const Course& course);

  void start(Turns& turns);

  /// Once all that has finished: one for each block that ran.
  const std::vector<Report::Contest>& race();

  /// After that: why the dearer candidate is not worth building. Empty if it may be.
  std::string objection() const;

  /// Whether enough of the cheaper candidate's time for the whole lies in the sampled blocks.
  bool accounts_for(double milliseconds) const;

  const std::string& setbacks() const { return setbacks_; }

 private:
  struct Heat {
    Heat(const Block& block, const GraphCompiler& whole, const Lineup& lineup);

    Block block;
    Graph graph;
    GraphCompiler compiler;
    Field field;
  };

  /// The time of all that the blocks stand for, of the entry at that position.
  double total_of(std::size_t entry) const;

  const Lineup& lineup_;
  const Course course_;
  const bool is_large_;
  std::deque<Heat> heats_;
  std::size_t dearer_ = 0;  // Its position among a contest's entries.
  std::vector<Report::Contest> contests_;
  std::string setbacks_;
};

}  // namespace offramp
