#include "precision/precision.h"

#include <cmath>

#include "ops/linear.h"
#include "ops/paged_attention.h"
#include "partition/forced.h"
#include "partition/report.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "precision/convert.h"
#include "precision/demands.h"
#include "precision/error_budget.h"
#include "precision/packing/pack.h"
#include "precision/quantize.h"
#include "precision/steady_outputs.h"
#include "precision/survey.h"
#include "precision/table.h"
#include "support/log.h"

namespace offramp::precision {
namespace {

// A search stops just inside its bound, which the next input would break. A user who names a bound
// chooses the margin too.
constexpr double kShareOfTolerance = 2.0 / 3;

// Each trial of a search compiles and runs the whole model.
constexpr std::int64_t kMostWeightsToSearch = 100'000'000;

constexpr std::string_view kWaiver = "max_error=0 accepts any error";

Report::Node entry_for(const Node& node, std::string reason) {
  Report::Node entry = report_entry(node);
  entry.reason = std::move(reason);
  return entry;
}

/// Such a model has float32 only where its author wants it.
bool is_in_16_bits(const Graph& graph) {
  std::vector<Layer> layers = find_layers(graph);
  const std::int64_t all = count_weights(layers);
  std::erase_if(layers, [](const Layer& layer) { return bit_width(layer.input()->dtype()) != 16; });
  return 2 * count_weights(layers) > all;
}

class Lowering {
 public:
  Lowering(const Graph& graph, const Options& options, const Workbench& workbench,
           Calibration earlier)
      : graph_(graph),
        options_(options),
        workbench_(workbench),
        mode_(find_mode(options.precision)),
        keeps_floats_(mode_.packs_weights && is_in_16_bits(graph)),
        has_table_(!options.calibration.empty()),
        has_samples_(!options.samples.empty()),
        max_error_(options.max_error.value_or(std::max(mode_.tolerance, tolerance_of(graph)))),
        evaluator_(without_paged_caches(
            graph,
            has_samples_ ? workbench.evaluator : with_steady_outputs(graph, workbench.evaluator))),
        known_(has_table_ ? read_table(graph, options) : std::move(earlier)) {}

  Lowered run() && {
    pin_what_is_named();
    const bool is_checked = take_what_is_known();
    if (has_samples_) take(survey(graph_, options_, evaluator_, examples_to_fill()));
    if (mode_.quantizes_activations()) choose_layers();
    const bool is_probed = !has_samples_ && !is_checked && changes_anything();
    if (is_probed) take_probes();
    if (mode_.packs_weights) choose_layers();

    Lowered result = build();
    if (max_error_ > 0 && (has_samples_ || is_probed) && needs_search(result.graph)) {
      search();
      result = build();
    }
    result.calibration = std::move(*this).findings();
    return result;
  }

 private:
  Policy policy() const {
    return keeps_floats_ ? Policy() : choose_policy(graph_, mode_.floats, evidence_);
  }

  Weights weights() const { return mode_.packs_weights ? Weights::Unfolded : Weights::Folded; }

  bool changes_anything() const {
    Refusals ignored;
    return !chosen_.empty() ||
           (mode_.packs_weights && !quantizable_layers(graph_, options_, ignored).empty()) ||
           !policy().narrowed.empty();
  }

  Examples* examples_to_fill() { return max_error_ > 0 ? &examples_ : nullptr; }

  void pin_what_is_named() {
    warn_of_unmatched_pins(graph_, options_);
    for (const Node& node : graph_.nodes()) {
      if (const Support free = check_not_pinned(node, options_); !free) {
        evidence_.pins[&node] = free.reason;
      }
    }
  }

  /// Returns whether a table vouches for the result.
  bool take_what_is_known() {
    evidence_.seen_on = has_samples_ || has_table_ ? "the samples" : "the example or seeded inputs";
    const std::set<std::string> unmatched = add_findings(graph_, known_, evidence_);
    if (!has_table_) return false;
    for (const std::string& key : unmatched) {
      log(LogLevel::Warning, "the calibration table says that {} {}, but that matches no node",
          in_quotes(key), known_.overflows.contains(key) ? "overflows" : "needs fp32");
    }
    return unmatched.empty() && known_.check &&
           covers(*known_.check, check_for(graph_, options_, workbench_, max_error_));
  }

  void take(Calibration seen) {
    add_findings(graph_, seen, evidence_);
    std::set<std::string> overflows = std::exchange(seen.overflows, {});
    auto moments = std::exchange(seen.moments, {});
    if (has_samples_ && !has_table_) known_ = std::move(seen);
    known_.moments = std::move(moments);
    known_.overflows.merge(overflows);
  }

  void take_probes() {
    std::vector<NamedTensors> probes = workbench_.probes(graph_);
    if (has_table_ && !probes.empty()) {
      probes.resize(1);
      scale_to_table(probes[0], graph_, known_);
    }
    if (!probes.empty()) take(probe(graph_, options_, evaluator_, probes, examples_to_fill()));
  }

  void choose_layers() {
    if (mode_.packs_weights) {
      quantize_ =
          std::bind_front(pack, make_packings(graph_, options_, known_, workbench_, refusals_));
      known_.moments.clear();
    } else {
      const Calibration* ranges = has_samples_ || has_table_ ? &known_ : nullptr;
      quantize_ =
          std::bind_front(quantize, make_recipes(graph_, options_, ranges, workbench_, refusals_));
    }
    refusals_.insert(known_.kept_in_float.begin(), known_.kept_in_float.end());
    for (const Layer& layer : find_layers(graph_)) {
      if (!refusals_.contains(layer.key)) chosen_.insert(layer.key);
    }
  }

  void spare_what_stays_in_fp32(const Policy& policy) {
    const Reasons exact = find_exact_nodes(graph_);
    for (const Layer& layer : find_layers(graph_)) {
      // Large activations are no reason to keep the weights alone from being packed.
      const bool needs_digits = evidence_.pins.contains(layer.node) || exact.contains(layer.node);
      if (mode_.packs_weights && !needs_digits) continue;
      if (!policy.kept.contains(layer.node) || chosen_.erase(layer.key) == 0) continue;
      refusals_.emplace(layer.key, "it stays in fp32");
    }
  }

  Lowered build() {
    const Policy floats = policy();
    Lowered result = {narrow(graph_, floats, weights())};
    for (const Node& node : graph_.nodes()) {
      if (!floats.kept.contains(&node)) continue;
      result.kept_in_fp32.push_back(entry_for(node, floats.kept.at(&node)));
    }
    if (!mode_.codes) return result;
    spare_what_stays_in_fp32(floats);
    for (const Layer& layer : find_layers(graph_)) {
      if (chosen_.contains(layer.key)) continue;
      refusals_.emplace(layer.key, "it is among the most sensitive, and max_error needs it");
      result.kept_in_float.push_back(entry_for(*layer.node, refusals_.at(layer.key)));
    }
    result.graph = quantize_(result.graph, chosen_);
    return result;
  }

  /// Fails where a search could not be trusted to mend it.
  bool needs_search(const Graph& lowered) const {
    if (examples_.size() == 0) {
      // Floats that overflow all the same fail the call.
      require(chosen_.empty(),
              "the error of {} cannot be checked, since the model does not run on seeded inputs\n"
              "  hint: give samples; {}",
              mode_.name, kWaiver);
      return false;
    }
    const double error = error_of(lowered, {max_error_, examples_, evaluator_});
    log(LogLevel::Info, "in {}, the error on {} is {:.2g}", mode_.name, evidence_.seen_on, error);
    require(error <= max_error_ || has_samples_ || !has_table_,
            "the calibration {} was not checked for this model in {}, and on the example or seeded "
            "inputs it gives an error of {:.2g}, against a tolerance of {}\n"
            "  hint: give samples too, or calibrate again with these options; {}",
            in_quotes(options_.calibration), mode_.name, error, max_error_, kWaiver);
    if (error <= max_error_) return false;
    if (!std::isfinite(error) || is_worth_searching()) return true;
    log(LogLevel::Warning,
        "in {}, the error on {} is {:.2g} or more, beyond the tolerance of {}, and the model is "
        "too large for a search by default\n"
        "  hint: with samples and max_error, the most sensitive layers stay in wider types; {}",
        mode_.name, evidence_.seen_on, error, max_error_, kWaiver);
    return false;
  }

  /// A large decoder is judged by its perplexity, of which the worst of its logits says little.
  bool is_worth_searching() const {
    const auto is_paged = [](const Node& node) { return is_one_of<ops::PagedAttention>(node); };
    const bool decodes = !graph_.states().empty() || any_node(graph_, is_paged);
    return options_.max_error || !(mode_.packs_weights && decodes) ||
           count_weights(find_layers(graph_)) <= kMostWeightsToSearch;
  }

  void search() {
    const double share = options_.max_error ? 1 : kShareOfTolerance;
    const ErrorBudget budget = {max_error_ * share, examples_, evaluator_};
    const double least = error_of(graph_, budget);
    require(least <= budget.max_error,
            "an error of at most {} cannot be promised, since even in the model's own types two "
            "runs differ by {:.2g}\n  hint: give samples and a larger max_error; {}",
            max_error_, least, kWaiver);
    if (!keeps_floats_) pin_sensitive_nodes(graph_, mode_.floats, budget, evidence_);
    if (!mode_.codes) return;
    const std::vector<Layer> layers = find_layers(graph_);
    const std::int64_t wanted = count_weights(layers, &chosen_);
    const Policy floats = policy();
    spare_what_stays_in_fp32(floats);
    spare_sensitive_layers(graph_, narrow(graph_, floats, weights()), quantize_, budget, chosen_);
    const std::int64_t left = count_weights(layers, &chosen_);
    if (left * 2 < wanted) {
      log(LogLevel::Warning,
          "to keep the error on {} within {}, only {}% of the weights are in {}\n  hint: {}",
          evidence_.seen_on, max_error_, 100 * left / wanted, mode_.name, kWaiver);
    }
  }

  Calibration findings() && {
    for (const auto& [node, key] : keys_of(graph_)) {
      if (evidence_.pins.contains(node)) known_.kept_in_fp32[key] = evidence_.pins.at(node);
    }
    known_.kept_in_float = std::move(refusals_);
    if (has_samples_ && mode_.quantizes_activations()) {
      known_.check = check_for(graph_, options_, workbench_, max_error_);
    }
    return std::move(known_);
  }

  const Graph& graph_;
  const Options& options_;
  const Workbench& workbench_;
  const Mode& mode_;
  const bool keeps_floats_;
  const bool has_table_;
  const bool has_samples_;
  const double max_error_;
  const Evaluator evaluator_;

  Calibration known_;
  Evidence evidence_;
  Examples examples_;
  Quantizer quantize_;
  Refusals refusals_;
  LayerKeys chosen_;
};

}  // namespace

Lowered lower(Graph graph, const Options& options, const Workbench& workbench,
              Calibration earlier) {
  const Mode& mode = find_mode(options.precision);
  if (mode.floats == DType::Float32) return {std::move(graph)};
  // Recipes and calibration tables know weights as those of a `MatMul`.
  if (mode.quantizes_activations() || !options.calibration.empty()) {
    const auto is_linear = [](const Node& node, const Symbols&) {
      return node.op.as<ops::Linear>() != nullptr;
    };
    graph = passes::decompose(graph, is_linear);
  }
  return Lowering(graph, options, workbench, std::move(earlier)).run();
}

}  // namespace offramp::precision
