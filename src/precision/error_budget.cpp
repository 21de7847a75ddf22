#include "precision/error_budget.h"

#include <algorithm>
#include <deque>

#include "precision/convert.h"
#include "precision/difference.h"
#include "precision/interpreter.h"
#include "support/log.h"

namespace offramp::precision {
namespace {

// Each trial runs the model on the samples. What has not been tried by then stays in float32.
constexpr int kMaxTrials = 128;

/// The largest relative error, or the first that exceeds `enough`.
double error_of(const Graph& graph, const std::vector<Example>& examples, const Backends& backends,
                double enough) {
  Interpreter interpreter(graph, backends);
  double error = 0;
  for (const auto& [inputs, expected] : examples) {
    const NamedTensors actual = interpreter.run(inputs);
    for (std::size_t index = 0; index < actual.size(); ++index) {
      error = std::max(error, difference(actual[index].second, expected[index].second).relative());
    }
    if (error > enough) break;
  }
  return error;
}

}  // namespace

// With every node pinned there is no error. Runs of nodes are then set free, the longest first, and
// one that breaks the bound is tried again in halves. So what is returned has been seen to hold.
void pin_sensitive_nodes(const Graph& graph, DType dtype, const std::vector<Example>& examples,
                         double max_error, const Backends& backends, Evidence& evidence) {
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
    const double error = error_of(narrowed, examples, backends, max_error);
    log(LogLevel::Info, "with {} more in {}, the error is {:.2g}", counted(run.size(), "node"),
        dtype, error);
    if (error <= max_error) {
      evidence = std::move(trial);
    } else if (run.size() == 1) {
      evidence.pins[run[0]] = fmt::format("in {} it would break max_error", dtype);
    } else {
      runs.push_back(run.first(run.size() / 2));
      runs.push_back(run.subspan(run.size() / 2));
    }
  }
}

}  // namespace offramp::precision
