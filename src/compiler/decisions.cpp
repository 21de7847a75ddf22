#include "compiler/decisions.h"

#include <algorithm>
#include <charconv>

#include "partition/report.h"
#include "support/nesting.h"

template <>
struct nlohmann::adl_serializer<std::vector<offramp::Report::Contest>> {
  using Contests = std::vector<offramp::Report::Contest>;

  static void to_json(offramp::Json& json, const Contests& contests) {
    json = offramp::contests_to_json(contests);
  }
  static void from_json(const offramp::Json& json, Contests& contests) {
    contests = offramp::contests_from_json(json);
  }
};

template <>
struct nlohmann::adl_serializer<offramp::Report::Unavailable> {
  static void to_json(offramp::Json& json, const offramp::Report::Unavailable& missing) {
    json = {{"backend", missing.backend}, {"reason", missing.reason}};
  }
  static void from_json(const offramp::Json& json, offramp::Report::Unavailable& missing) {
    missing = {json.at("backend"), json.at("reason")};
  }
};

namespace offramp {
namespace {

constexpr const char* kKey = "decisions";

Json parse_first(const std::vector<Bytes>& blobs) {
  return Json::parse(shallow_json(blobs.empty() ? "" : blobs[0].view()));
}

std::vector<Remedy> remedies_of_version_1(const Json& failures) {
  std::vector<Remedy> remedies;
  for (const Json& entry : failures) {
    remedies.push_back(entry.contains("decompose")
                           ? Remedy{.decomposed = entry.at("decompose")}
                           : Remedy{.refused = entry.at("node"), .reason = entry.at("reason")});
  }
  return remedies;
}

/// `race` is such as "tensorrt/cuda/sm90".
Verdict verdict_of_version_1(const std::string& race, Json verdict) {
  const std::size_t middle = race.find('/');
  const std::size_t end = race.rfind("/sm");
  require(middle < end && end != std::string::npos, "{} names no contest", in_quotes(race));
  int capability = 0;
  std::from_chars(race.data() + end + 3, race.data() + race.size(), capability);
  verdict["contenders"] =
      Json::array({race.substr(0, middle), race.substr(middle + 1, end - middle - 1)});
  verdict["capability"] = capability;
  return verdict.get<Verdict>();
}

/// It had no placement, and an artifact for each of the other parts.
Decisions from_version_1(const Artifacts& saved) {
  Decisions decisions;
  for (const auto& [key, blobs] : saved) {
    const std::string subject = key.substr(key.find('/') + 1);
    if (key.starts_with("failures/")) {
      decisions.remedies[subject] = remedies_of_version_1(parse_first(blobs));
    } else if (key.starts_with("contest/")) {
      decisions.verdict = verdict_of_version_1(subject, parse_first(blobs));
    }
  }
  return decisions;
}

}  // namespace

bool SavedPlacement::has_nodes_on(std::string_view backend) const {
  return std::ranges::count(runs, backend, &Run::backend) > 0;
}

Decisions Decisions::read(const Artifacts& saved) {
  try {
    return saved.contains(kKey) ? parse_first(saved.at(kKey)).get<Decisions>()
                                : from_version_1(saved);
  } catch (const Json::exception& error) {
    fail("the decisions of the compiler cannot be read: {}", error.what());
  }
}

void Decisions::write(Artifacts& saved) const {
  if (placement.runs.empty() && remedies.empty() && verdict.contenders.empty()) return;
  saved[kKey] = {Bytes(dump(*this))};
}

}  // namespace offramp
