#include "backends/cuda/schedule/stocking.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "backends/cuda/schedule/offers.h"
#include "backends/cuda/schedule/signature.h"
#include "backends/cuda/schedule/variants.h"
#include "support/log.h"
#include "support/share_out.h"

namespace offramp::cuda {
namespace {

// Where nothing is timed, one more kernel must promise this much.
constexpr double kEstimatedSlack = 0.25;

// A task may try one kernel at a sample for each such share of the region's time, within bounds.
constexpr double kShareForAKernel = 0.0025;
constexpr double kMaxKernels = 5;

// With more tasks than this, that share grows, so that they try no more kernels in all.
constexpr double kManyTasks = 80;

// In microseconds. A library's best kernel no longer changes with sizes that take longer.
constexpr double kLongestLandmark = 5e4;

/// Makes the variant of that name the first choice wherever it applies.
void force(Offers& offers, const std::string& name) {
  for (Offer& offer : offers) {
    if (offer.variant.name != name) continue;
    offer.variant.cost = {{{1e-6}}};
    offer.variant.serves_only_prepared = false;
  }
}

/// The offers for one task.
class Tender {
 public:
  Tender(Trial trial, const Group& group, const Workshop& workshop)
      : trial_(std::move(trial)), offers_(offers_for(group, workshop)), is_setup_(group.is_setup) {
    force(offers_, forced_variant());
    std::vector<Selection::Entry> entries;
    for (Offer& offer : offers_) {
      if (offer.is_library) list_sizes_to_prepare(offer.variant);
      entries.push_back({&offer.variant, offer.is_library});
    }
    selection_.emplace(std::move(entries), trial_.samples, *trial_.symbols);
    for (std::size_t index = 0; index < offers_.size(); ++index) {
      if (offers_[index].is_library && !is_setup_) list_landmarks(index);
    }
  }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (const Offer& offer : offers_) all.push_back(offer.variant.name);
    return all;
  }

  /// The estimate for one run at the usual sizes.
  double microseconds() const {
    const Times& estimates = selection_.value().estimates();
    const double best = estimates.empty() ? 0 : std::ranges::min(estimates[0]);
    return std::isfinite(best) ? best : 0;
  }

  /// Gives the task its variants, and a trial if there is a choice to time.
  std::optional<Trial> award(const Gpu* timer, std::size_t kernels) {
    std::vector<Variant>& variants = trial_.task().variants;
    const bool is_timed = timer != nullptr && !is_setup_ && kernels > 1 &&
                          std::ranges::none_of(offers_, &Offer::depends_on_contents) &&
                          std::ranges::any_of(trial_.samples, &Sample::can_run);
    const auto generated = [&](const std::string& name) -> std::optional<Commands> {
      const auto is_named = [&](const Offer& offer) { return offer.variant.name == name; };
      const auto offer = std::ranges::find_if(offers_, is_named);
      return offer != offers_.end() ? std::optional(offer->generate()) : std::nullopt;
    };
    if (is_timed && recall_timings(trial_, *timer, generated)) return std::nullopt;
    const Selection& selection = selection_.value();
    const Chosen chosen = is_timed ? selection.worth_timing(kernels)
                                   : selection.covering(selection.estimates(), kEstimatedSlack);
    for (std::size_t index = 0; index < offers_.size(); ++index) {
      if (chosen[index] || offers_[index].is_essential)
        variants.emplace_back(offers_[index].variant).commands = offers_[index].generate();
    }
    return is_timed && variants.size() > 1 ? std::optional(trial_) : std::nullopt;
  }

 private:
  void list_sizes_to_prepare(Variant& variant) const {
    for (const Sample& sample : trial_.samples) {
      if (sample.is_usual && sample.can_run && variant.meets_conditions(sample.sizes)) {
        variant.prepared.push_back(sample.sizes);
      }
    }
  }

  void list_landmarks(std::size_t offer) {
    Variant& variant = offers_[offer].variant;
    const Samples& samples = trial_.samples;
    if (variant.serves_only_prepared || std::ranges::all_of(samples, &Sample::is_usual)) return;
    for (std::size_t index = 0; index < samples.size(); ++index) {
      if (samples[index].can_run && selection_.value().estimates()[index][offer] < kLongestLandmark)
        variant.landmarks.push_back(samples[index].sizes);
    }
  }

  Trial trial_;
  Offers offers_;
  bool is_setup_;
  std::optional<Selection> selection_;
};

}  // namespace

std::string forced_variant() {
  const char* name = std::getenv("OFFRAMP_CUDA_VARIANT");
  return name != nullptr ? name : "";
}

std::vector<Trial> stock_tasks(Schedule& schedule, std::span<const Vacancy> vacancies,
                               const Workshop& workshop, const Samples& samples, const Gpu* timer) {
  const auto symbols = std::make_shared<const Symbols>(workshop.symbols);
  std::vector<std::optional<Tender>> tenders(schedule.tasks.size());
  share_out(vacancies.size(), [&](std::size_t index) {
    const auto& [task, group] = vacancies[index];
    const Trial trial = {&schedule, task, restricted(samples, symbols_of(*group)), symbols};
    tenders[task].emplace(trial, *group, workshop);
  });

  std::vector<double> totals(tenders.size());
  for (const Step& step : schedule.steps) {
    const std::optional<Tender>& tender = tenders[step.task];
    const Task& task = schedule.tasks[step.task];
    if (tender) totals[step.task] += tender->microseconds();
    if (log_level() > LogLevel::Debug) continue;
    log(LogLevel::Debug, "a step does {} by one of: {}", task.label,
        fmt::join(tender ? tender->names() : std::vector{task.variants.at(0).name}, ", "));
  }
  log(LogLevel::Debug, "generating {} for {}", counted(vacancies.size(), "task"),
      counted(schedule.steps.size(), "step"));

  const double whole = std::reduce(totals.begin(), totals.end());
  const double price =
      kShareForAKernel * std::max(static_cast<double>(vacancies.size()) / kManyTasks, 1.0);
  std::vector<std::optional<Trial>> awarded(vacancies.size());
  share_out(vacancies.size(), [&](std::size_t index) {
    const std::size_t task = vacancies[index].task;
    const double share = whole > 0 ? totals[task] / whole : 1;
    const double kernels = std::clamp(std::ceil(share / price), 1.0, kMaxKernels);
    awarded[index] = tenders[task].value().award(timer, static_cast<std::size_t>(kernels));
  });
  std::vector<Trial> trials;
  for (std::optional<Trial>& trial : awarded) {
    if (trial) trials.push_back(*std::move(trial));
  }
  return trials;
}

}  // namespace offramp::cuda
