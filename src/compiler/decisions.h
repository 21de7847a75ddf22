#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "offramp/report.h"
#include "runtime/file_format.h"
#include "support/reflect.h"

namespace offramp {

/// Where every node of one graph went. It can be repeated with only the back ends that got any.
struct SavedPlacement {
  /// Nodes in a row that are on one back end for one reason.
  struct Run {
    std::size_t nodes = 0;
    std::string backend;
    std::string reason;
    OFFRAMP_FIELDS(nodes, backend, reason);
  };

  int capability = 0;
  std::vector<std::string> backends = {};
  std::vector<Report::Unavailable> unavailable = {};
  bool first_yields = false;
  std::vector<std::string> lowering = {};  ///< A `Lowered`'s choices, and its key.
  std::string graph = {};
  std::vector<Run> runs = {};
  OFFRAMP_FIELDS(capability, backends, unavailable, first_yields, lowering, graph, runs);

  bool has_nodes_on(std::string_view backend) const;
};

/// What was done about a failed build. Nodes go by their positions in the graph as it then was.
struct Remedy {
  std::vector<std::size_t> decomposed = {};  ///< Composites that were tried again in parts.
  std::size_t refused = 0;                   ///< If there are none: the node that fell back.
  std::string reason = {};
  OFFRAMP_FIELDS(decomposed, refused, reason);
};

/// What a contest found.
struct Verdict {
  std::vector<std::string> contenders = {};  ///< By priority. Empty if there was no contest.
  int capability = 0;

  /// Why the first contender yields all that the second takes. Empty if it does not.
  std::string yields = {};

  /// Otherwise, the regions that it loses: the reason, by the key of the region.
  std::map<std::string, std::string> moves = {};

  std::vector<Report::Contest> contests = {};
  OFFRAMP_FIELDS(contenders, capability, yields, moves, contests);
};

/// All that compiling had to find out, which a file keeps so that loading need not. The placement
/// is the outcome. Where it does not fit, the rest leads to a new one with no search or timing.
struct Decisions {
  SavedPlacement placement = {};

  /// In order, by the first back end, the GPU and the lowered graph that they were for.
  std::map<std::string, std::vector<Remedy>> remedies = {};

  Verdict verdict = {};
  OFFRAMP_FIELDS(placement, remedies, verdict);

  static Decisions read(const Artifacts& saved);
  void write(Artifacts& saved) const;
};

}  // namespace offramp
