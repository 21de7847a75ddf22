#include "compiler/lineups.h"

#include <algorithm>

#include "backends/tensorrt/options.h"
#include "backends/tensorrt/tensorrt.h"
#include "support/log.h"

namespace offramp {
namespace {

/// Running on the CPU is expected where there is no GPU, and worth a warning elsewhere.
void warn_of_missing(const Lineup& lineup, const Options& options) {
  for (const Report::Unavailable& missing : lineup.unavailable) {
    const bool was_named = std::ranges::count(options.backends, missing.backend) > 0;
    const bool leaves_gpu_idle = is_gpu_backend(missing.backend) && !lineup.has_gpu_backend() &&
                                 find_gpu(lineup.device) != nullptr;
    const bool lacks_engines = missing.backend == tensorrt::kName && !options.target.empty();
    log(was_named || leaves_gpu_idle || lacks_engines ? LogLevel::Warning : LogLevel::Info,
        "{} is unavailable: {}", missing.backend, missing.reason);
  }
}

void expect_builder_for_target(const Lineup& lineup, const Options& options) {
  if (options.target.empty() || lineup.has_gpu_backend()) return;
  std::vector<std::string> reasons;
  for (const Report::Unavailable& missing : lineup.unavailable) {
    if (is_gpu_backend(missing.backend)) reasons.push_back(missing.reason);
  }
  require(reasons.empty(), "cannot build for {}: {}\n  hint: offramp doctor says what to install",
          options.target, fmt::join(reasons, "; "));
}

/// `builders` are the back ends whose work the file holds.
Lineup whole_lineup(Options& options, const std::set<std::string>& builders,
                    const std::filesystem::path& path) {
  Lineup lineup = choose_backends(options, Purpose::Build);
  const auto lost = std::ranges::find_if(
      lineup.unavailable, [&](const auto& missing) { return builders.contains(missing.backend); });
  if (lost != lineup.unavailable.end()) {
    const std::string problem =
        fmt::format("what {} built in {} cannot be used", lost->backend, in_quotes(path.string()));
    require(!options.no_rebuild, "{}, and no_rebuild is set: {}", problem, lost->reason);
    options = for_this_machine(options);
    Lineup here = choose_backends(options, Purpose::Build);
    log(LogLevel::Warning, "{}, so it runs on {}: {}", problem,
        here.has_gpu_backend() ? here.backends[0]->name() : "the CPU", lost->reason);
    lineup = std::move(here);
  } else {
    require(!options.no_rebuild || targets_this_machine(options) || !lineup.has_gpu_backend(),
            "{} was built for {}, which is not here, and no_rebuild is set",
            in_quotes(path.string()), options.target);
    warn_of_missing(lineup, options);
  }
  // With no back ends named, it spoke of whichever came first where the file was made.
  if (options.backends.empty() && !builders.contains(std::string(lineup.backends[0]->name()))) {
    options.require_full = false;
  }
  return lineup;
}

}  // namespace

Lineup lineup_for_compiling(const Options& options, functions::Functions functions) {
  if (options.no_rebuild) fail<OptionError>("no_rebuild is only for loading a compiled program");
  Lineup lineup = choose_backends(options, Purpose::Build);
  lineup.functions = std::move(functions);
  tensorrt::expect_available(options, lineup.unavailable);
  expect_builder_for_target(lineup, options);
  warn_of_missing(lineup, options);
  return lineup;
}

Options for_this_machine(Options options) {
  options.target.clear();
  options.require_full = false;
  return options;
}

Lineup lineup_for_loading(Options& options, const Artifacts& saved,
                          const std::filesystem::path& path) {
  const auto complete = [builders = builders_of(saved), path](Options& changed) {
    return whole_lineup(changed, builders, path);
  };
  const SavedPlacement placed = Decisions::read(saved).placement;
  if (placed.runs.empty() || !targets_this_machine(options)) return complete(options);
  Lineup lineup =
      choose_backends_for_loading(options, placed.backends, placed.has_nodes_on(tensorrt::kName));
  const auto is_needed = [&](const auto& missing) { return placed.has_nodes_on(missing.backend); };
  if (std::ranges::any_of(lineup.unavailable, is_needed)) return complete(options);
  lineup.complete = complete;
  return lineup;
}

}  // namespace offramp
