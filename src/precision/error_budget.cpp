#include "precision/error_budget.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "device/machine.h"
#include "precision/convert.h"
#include "support/log.h"
#include "support/progress.h"
#include "tensor/difference.h"

namespace offramp::precision {
namespace {

// Each trial compiles the model and runs it on samples.
constexpr int kMaxTrials = 128;
constexpr std::size_t kMaxRankedParts = 64;

/// Shows `visit` how each output of the first `count` examples differs, while it asks for more.
void compare(const Graph& graph, const ErrorBudget& budget, std::size_t count,
             const std::function<bool(const Difference&)>& visit) {
  const Runnable run = budget.evaluator(graph);
  for (std::size_t example = 0; example < count; ++example) {
    const auto [inputs, expected] = budget.examples.at(example);
    NamedTensors actual;
    try {
      actual = run(inputs);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      // The model itself ran, so rounding has spoiled an index or a size.
      log(LogLevel::Info, "a trial fails: {}", error.what());
      visit({INFINITY, 1, INFINITY});
      return;
    }
    for (std::size_t index = 0; index < actual.size(); ++index) {
      if (!visit(difference(actual[index].second, expected[index].second))) return;
    }
  }
}

/// Unlike the largest error, this adds up over layers, and a few samples show it well.
double noise_of(const Graph& graph, const ErrorBudget& budget) {
  double noise = 0;
  compare(graph, budget, (budget.examples.size() + 3) / 4, [&](const Difference& found) {
    if (found.largest > 0) noise += std::pow(found.typical / found.magnitude, 2);
    return true;
  });
  return noise;
}

/// From the least sensitive. Where there are very many, neighbours are judged together.
std::vector<std::string> ranked(const Graph& graph, const Quantizer& quantize,
                                const ErrorBudget& budget, const LayerKeys& chosen) {
  const std::size_t together = (chosen.size() + kMaxRankedParts - 1) / kMaxRankedParts;
  std::vector<LayerKeys> parts;
  for (const Layer& layer : find_layers(graph)) {
    if (!chosen.contains(layer.key)) continue;
    if (parts.empty() || parts.back().size() == together) parts.emplace_back();
    parts.back().insert(layer.key);
  }
  std::multimap<double, std::string> by_noise;
  for (const LayerKeys& part : parts) {
    const double noise = noise_of(quantize(graph, part), budget);
    log(LogLevel::Info, "quantizing {} alone gives a typical error of {:.2g}",
        fmt::join(part, ", "), std::sqrt(noise));
    for (const std::string& key : part) by_noise.emplace(noise, key);
  }
  std::vector<std::string> keys;
  for (const auto& [noise, key] : by_noise) keys.push_back(key);
  return keys;
}

}  // namespace

double error_of(const Graph& graph, const ErrorBudget& budget) {
  double error = 0;
  compare(graph, budget, budget.examples.size(), [&](const Difference& found) {
    error = std::max(error, found.relative());
    return error <= budget.max_error;
  });
  return error;
}

// With every node pinned there is no error. Runs of nodes are then set free, the longest first, and
// one that breaks the bound is tried again in halves. So what is returned has been seen to hold.
void pin_sensitive_nodes(const Graph& graph, DType dtype, const ErrorBudget& budget,
                         Evidence& evidence) {
  const Progress progress("looking for the nodes that max_error needs in fp32");
  const Policy unbounded = choose_policy(graph, dtype, evidence);
  std::vector<const Node*> candidates;
  for (const Node& node : graph.nodes()) {
    if (!unbounded.narrowed.contains(&node)) continue;
    candidates.push_back(&node);
    evidence.pins[&node] = "the search for what max_error allows ended before it";
  }

  std::deque<std::span<const Node*>> runs;
  if (!candidates.empty()) runs.emplace_back(candidates);
  for (int count = 0; count < kMaxTrials && !runs.empty(); ++count, runs.pop_front()) {
    const std::span<const Node*> run = runs.front();
    Evidence trial = evidence;
    for (const Node* node : run) trial.pins.erase(node);
    const Graph narrowed = narrow(graph, choose_policy(graph, dtype, trial));
    const double error = error_of(narrowed, budget);
    log(LogLevel::Info, "with {} more in {}, the error is {:.2g}", counted(run.size(), "node"),
        dtype, error);
    if (error <= budget.max_error) {
      evidence = std::move(trial);
    } else if (run.size() == 1) {
      evidence.pins[run[0]] = fmt::format("in {} it would break max_error", dtype);
    } else {
      runs.push_back(run.first(run.size() / 2));
      runs.push_back(run.subspan(run.size() / 2));
    }
  }
}

void spare_sensitive_layers(const Graph& graph, const Graph& narrowed, const Quantizer& quantize,
                            const ErrorBudget& budget, LayerKeys& chosen) {
  const Progress progress("looking for the layers that max_error needs in floats");
  const auto fits = [&](const LayerKeys& keys) {
    const double error = error_of(quantize(narrowed, keys), budget);
    log(LogLevel::Info, "with {} quantized, the error is {:.2g}", counted(keys.size(), "layer"),
        error);
    return error <= budget.max_error;
  };
  if (chosen.empty() || fits(chosen)) return;
  const std::vector<std::string> order = ranked(graph, quantize, budget, chosen);
  // The layers before `fitting` have been seen to fit, and those before `breaking` not to.
  auto fitting = order.begin();
  for (auto breaking = order.end(); breaking - fitting > 1;) {
    const auto middle = fitting + (breaking - fitting) / 2;
    (fits({order.begin(), middle}) ? fitting : breaking) = middle;
  }
  chosen = LayerKeys(order.begin(), fitting);
}

}  // namespace offramp::precision
