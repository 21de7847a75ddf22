#include "precision/calibration.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <ranges>

#include "support/error.h"
#include "support/files.h"
#include "support/json.h"
#include "support/nesting.h"

namespace offramp::precision {
namespace {

constexpr const char* kVersionKey = "offramp_calibration";
constexpr int kVersion = 1;

void check(const std::string& name, const Activation& seen) {
  const auto is_size = [](float x) { return std::isfinite(x) && x >= 0; };
  const auto is_finite = [](float x) { return std::isfinite(x); };
  require(is_size(seen.range) && std::ranges::all_of(seen.largest, is_size) &&
              std::ranges::all_of(seen.rms, is_size) && std::ranges::all_of(seen.mean, is_finite),
          "{} has a figure that is negative or not finite", in_quotes(name));
  require(seen.mean.size() == seen.largest.size() && seen.rms.size() == seen.largest.size(),
          "the lists of {} differ in length", in_quotes(name));
}

Calibration parse_table(std::string_view text) {
  const Json table = Json::parse(shallow_json(text));
  require(table.contains(kVersionKey), "it is JSON, but no calibration table");
  require(table[kVersionKey] == kVersion, "it has version {}, and this Offramp reads version {}",
          dump(table[kVersionKey]), kVersion);
  Calibration calibration = {.method = table.value("method", ""),
                             .weights = table.value("weights", ""),
                             .overflows = table.value("overflows", std::set<std::string>())};
  calibration.kept_in_fp32 = table.value("kept_in_fp32", calibration.kept_in_fp32);
  calibration.kept_in_float = table.value("kept_in_float", calibration.kept_in_float);
  if (!table.value("check", Json()).is_null()) calibration.check = table["check"].get<Check>();
  for (const auto& [key, entry] : table.at("layers").items()) {
    const std::vector<float> none;
    check(key, calibration.layers[key] = {entry.at("range"), entry.value("largest", none),
                                          entry.value("mean", none), entry.value("rms", none)});
  }
  return calibration;
}

/// After its heading, each line has a tensor's name, and in hexadecimal the bits of its scale.
Calibration parse_tensorrt_cache(std::string_view text) {
  Calibration calibration = {"TensorRT"};
  int number = 0;
  for (const auto part : std::views::split(text, '\n')) {
    std::string_view line(part.begin(), part.end());
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    if (++number == 1 || line.empty()) continue;
    const std::size_t colon = line.rfind(": ");
    require(colon != std::string_view::npos, "line {} has no name and scale", number);
    std::uint32_t bits = 0;
    const auto [end, error] = std::from_chars(line.begin() + colon + 2, line.end(), bits, 16);
    require(error == std::errc() && end == line.end(), "line {} has no hexadecimal scale", number);
    // TensorRT writes infinity for a mask, which no layer reads.
    const float range = std::bit_cast<float>(bits) * 127;
    if (std::isfinite(range) && range >= 0)
      calibration.tensors[std::string(line.substr(0, colon))] = {range};
  }
  return calibration;
}

}  // namespace

std::string to_table(const Calibration& calibration) {
  std::vector<std::string> entries;
  for (const auto& [key, seen] : calibration.layers) {
    entries.push_back(fmt::format(
        "\n    {}: {{\n      \"range\": {},\n      \"largest\": [{}],\n      \"mean\": [{}],\n"
        "      \"rms\": [{}]\n    }}",
        dump(key), seen.range, fmt::join(seen.largest, ", "), fmt::join(seen.mean, ", "),
        fmt::join(seen.rms, ", ")));
  }
  return fmt::format(
      "{{\n  \"{}\": {},\n  \"method\": {},\n  \"batches\": {},\n  \"weights\": {},\n"
      "  \"check\": {},\n  \"overflows\": {},\n  \"kept_in_fp32\": {},\n  \"kept_in_float\": {},\n"
      "  \"layers\": {{{}\n  }}\n}}\n",
      kVersionKey, kVersion, dump(calibration.method), calibration.batches,
      dump(calibration.weights), dump(calibration.check ? Json(*calibration.check) : Json()),
      dump(calibration.overflows), dump(calibration.kept_in_fp32), dump(calibration.kept_in_float),
      fmt::join(entries, ","));
}

void save(const Calibration& calibration, const std::filesystem::path& path) {
  const std::string table = to_table(calibration);
  write_file(path, std::vector<std::string_view>{table});
}

Calibration parse_calibration(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  require(!text.empty(), "it is empty");
  if (text.starts_with("TRT-")) return parse_tensorrt_cache(text);
  require(text.starts_with('{'), "it is neither a table of Offramp's nor a cache of TensorRT's");
  try {
    return parse_table(text);
  } catch (const Json::exception& error) {
    fail("it is damaged: {}", error.what());
  }
}

}  // namespace offramp::precision
