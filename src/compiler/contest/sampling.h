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
  std::vector<Report::Contest> race();

  /// After that: why the dearer candidate is not worth building. Empty if it may be.
  const std::string& objection() const { return objection_; }

  const std::string& setbacks() const { return setbacks_; }

 private:
  struct Heat {
    Heat(const Block& block, const GraphCompiler& whole, const Lineup& lineup);

    Block block;
    Graph graph;
    GraphCompiler compiler;
    Field field;
  };

  std::string object_to(const std::vector<Report::Contest>& contests) const;

  const Lineup& lineup_;
  const Course course_;
  const bool is_large_;
  std::deque<Heat> heats_;
  std::size_t dearer_ = 0;  // Its position among a contest's entries.
  std::string objection_;
  std::string setbacks_;
};

}  // namespace offramp
