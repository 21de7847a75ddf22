#pragma once

#include <map>
#include <memory>
#include <set>

#include "compiler/backends.h"
#include "compiler/decisions.h"
#include "runtime/plan.h"

namespace offramp {

/// A graph placed on back ends and compiled by them.
struct Compilation {
  std::shared_ptr<const Plan> plan;
  std::vector<CompiledRegion> regions;
  Report placement;               ///< Without the sizes of the engines, which may yet grow.
  std::vector<std::string> keys;  ///< The key of each region's artifact.
  Decisions decisions;
  functions::Functions functions;
  std::map<std::string, std::shared_ptr<Executable>> standbys = {};  ///< By key.
  std::string setbacks = {};  ///< All that went wrong for any candidate of its contest.

  Report report() const;
  Artifacts artifacts() const;
};

/// Under which a file keeps what a back end built of the nodes that `members` stands for.
std::string region_key(std::string_view backend, std::string_view members);

/// The key of the same nodes on another back end.
std::string moved_key(std::string_view key, std::string_view backend);

/// The back ends whose work `saved` holds.
std::set<std::string> builders_of(const Artifacts& saved);

/// The messages of all that failed while it was compiled.
std::string troubles_of(const Compilation& compiled, const Lineup& lineup);

}  // namespace offramp
