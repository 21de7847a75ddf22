#include "compiler/compilation.h"

#include "partition/hide_checks.h"

namespace offramp {
namespace {

constexpr std::string_view kRegions = "region/";

}  // namespace

Report Compilation::report() const {
  Report report = placement;
  for (std::size_t index = 0; index < regions.size(); ++index) {
    report.regions[index].engine_bytes = regions[index].executable->engine_bytes();
  }
  return without_empty_regions(std::move(report));
}

Artifacts Compilation::artifacts() const {
  Artifacts artifacts;
  // Nodes on the CPU are placed anew wherever the file goes, since a GPU may be there.
  Decisions kept = decisions;
  if (!plan->uses_gpu()) kept.placement = {};
  kept.write(artifacts);
  const auto add = [&](const std::string& key, const Executable& executable) {
    std::vector<Bytes> blobs = executable.save();
    if (!blobs.empty()) artifacts[key] = std::move(blobs);
  };
  for (std::size_t index = 0; index < regions.size(); ++index) {
    add(keys[index], *regions[index].executable);
  }
  for (const auto& [key, standby] : standbys) add(key, *standby);
  return artifacts;
}

std::string region_key(std::string_view backend, std::string_view members) {
  return fmt::format("{}{}/{}", kRegions, backend, members);
}

std::string moved_key(std::string_view key, std::string_view backend) {
  return region_key(backend, key.substr(key.rfind('/') + 1));
}

std::set<std::string> builders_of(const Artifacts& saved) {
  std::set<std::string> builders;
  for (const auto& [key, blobs] : saved) {
    if (!key.starts_with(kRegions)) continue;
    builders.insert(key.substr(kRegions.size(), key.rfind('/') - kRegions.size()));
  }
  return builders;
}

std::string troubles_of(const Compilation& compiled, const Lineup& lineup) {
  std::string troubles;
  for (const auto& [key, remedies] : compiled.decisions.remedies) {
    for (const Remedy& remedy : remedies) troubles += remedy.reason;
  }
  const Report& report = compiled.placement;
  for (std::size_t index = lineup.unavailable.size(); index < report.unavailable.size(); ++index) {
    troubles += report.unavailable[index].reason;
  }
  for (const Report::Contest& contest : report.contests) {
    for (const Report::Contest::Entry& entry : contest.entries) {
      if (!entry.error) troubles += entry.failure;
    }
  }
  return troubles;
}

}  // namespace offramp
