#include "generation/decoder/decoder.h"

#include <algorithm>

namespace offramp::generation {

void narrow_sizes(Graph& graph, const std::map<std::string, Range>& ranges) {
  Symbols narrowed;
  for (auto [name, range] : graph.symbols().ranges()) {
    if (const auto given = ranges.find(name); given != ranges.end()) {
      range.min = std::max(range.min, given->second.min);
      range.max = std::min(range.max, given->second.max);
      if (given->second.opt) range.opt = std::clamp(*given->second.opt, range.min, range.max);
    }
    narrowed.declare(name, range);
  }
  for (const Requirement& each : graph.symbols().requirements()) narrowed.require(each);
  graph.symbols() = std::move(narrowed);
}

}  // namespace offramp::generation
