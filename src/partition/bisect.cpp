#include "partition/bisect.h"

namespace offramp {

std::vector<Culprit> find_culprits(std::span<const Node* const> nodes, const std::string& message,
                                   const TryBuild& try_build) {
  if (nodes.size() == 1) return {{nodes[0], message}};
  const std::size_t middle = nodes.size() / 2;
  std::vector<Culprit> culprits;
  for (const auto half : {nodes.first(middle), nodes.subspan(middle)}) {
    try {
      try_build(half);
    } catch (const BuildError& error) {
      const std::vector<Culprit> found = find_culprits(half, error.what(), try_build);
      culprits.insert(culprits.end(), found.begin(), found.end());
    }
  }
  if (!culprits.empty()) return culprits;

  // The fault needs nodes from both halves. Blame the one that completes it.
  std::size_t builds = middle;
  std::size_t fails = nodes.size();
  std::string last_message = message;
  while (fails - builds > 1) {
    const std::size_t count = (builds + fails) / 2;
    try {
      try_build(nodes.first(count));
      builds = count;
    } catch (const BuildError& error) {
      fails = count;
      last_message = error.what();
    }
  }
  return {{nodes[fails - 1], last_message}};
}

}  // namespace offramp
