// The measuring is done by nodes that are added to the graph, so it runs wherever the model does,
// and only a few numbers for each channel come back.

#include "precision/survey.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/experts.h"
#include "ops/indexing.h"
#include "partition/report.h"
#include "partition/unique_names.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "precision/clipping.h"
#include "precision/layers.h"
#include "precision/roles.h"
#include "precision/samples.h"
#include "support/log.h"
#include "support/progress.h"
#include "tensor/elements.h"
#include "tensor/minifloat.h"

namespace offramp::precision {
namespace {

using ops::ReduceKind;
using ops::UnaryKind;

// Other inputs will go further than the samples did, and much further than a probe or two.
constexpr double kHeadroom = 2;
constexpr double kHeadroomOfProbes = 8;

constexpr std::string_view kScores = "scores of ";

std::string key_of_input(const Value* input) { return "input " + input->name; }

bool never_grows(const Node& node) {
  return node.op.facts().moves_data || is_clamp(node) ||
         passes::is<ops::Unary>(node, UnaryKind::Relu) || node.op.as<ops::Gelu>() ||
         node.op.as<ops::Softmax>();
}

const Value* over_all(Builder& b, const Value* x) {
  return b.reshape(b.reduce(ReduceKind::Max, x, axes_between(0, x->rank())), {});
}

/// Minus infinity is a mask, and fits any type.
const Value* largest_finite(Builder& b, const Value* x) {
  const Value* size = b.unary(UnaryKind::Abs, x);
  return over_all(b, b.select(b.less(size, INFINITY), size, 0));
}

/// The scores are no value of the graph, but a back end may hold them in the operands' type.
const Value* bound_of_scores(Builder& b, const Node& node, double scale) {
  const auto longest_row = [&](const Value* x) {
    return b.unary(UnaryKind::Sqrt, over_all(b, b.reduce(ReduceKind::Sum, b.mul(x, x), {3})));
  };
  return b.mul(b.mul(longest_row(node.input(0)), longest_row(node.input(1))), std::abs(scale));
}

const Value* histogram_of(Builder& b, const Value* sizes) {
  const Value* halves = b.cast(b.reshape(sizes, {product(sizes->shape())}), DType::Float16);
  const Value* bins = b.cast(b.call(ops::BitCast{DType::Int16}, {halves}), DType::Int64);
  return b.call(
      ops::ScatterElements{0, ops::ScatterKind::Add},
      {b.full({kHistogramBins}, 0, DType::Int32), bins, b.full(bins->shape(), 1, DType::Int32)});
}

/// Four digits are more than a scale can use, and keep the table readable.
float shortened(double x) {
  // Unlike strtof, this does not go by the locale's decimal mark.
  const std::string digits = fmt::format("{:.4g}", x);
  std::from_chars(digits.data(), digits.data() + digits.size(), x);
  return static_cast<float>(x);
}

/// What has been seen of one layer's input.
struct Totals {
  std::size_t first_probe = 0;
  std::vector<double> largest = {};
  std::vector<double> sums = {};
  std::vector<double> squares = {};
  std::vector<double> count = {};
  std::vector<std::int64_t> histogram = {};

  static Values probes(Builder& b, const Value* x, std::int64_t axis, const Clipping& clipping) {
    Axes others = axes_between(0, x->rank());
    std::erase(others, axis);
    x = b.widen(x);
    const Value* sizes = b.unary(UnaryKind::Abs, x);
    Values probes = {b.reduce(ReduceKind::Max, sizes, others), b.reduce(ReduceKind::Sum, x, others),
                     b.reduce(ReduceKind::Sum, b.mul(x, x), others),
                     b.size(product(permuted(x->shape(), others)))};
    if (clipping.needs_histogram()) probes.push_back(histogram_of(b, sizes));
    return probes;
  }

  void add(std::span<const NamedTensors::value_type> all, const Clipping& clipping) {
    const auto merge = [&]<Number T>(std::vector<T>& total, std::size_t probe, auto combine) {
      const std::vector<T> seen = elements<T>(all[first_probe + probe].second);
      total.resize(seen.size());
      std::ranges::transform(total, seen, total.begin(), combine);
    };
    merge(largest, 0, [](double x, double y) { return std::max(x, y); });
    merge(sums, 1, std::plus());
    merge(squares, 2, std::plus());
    merge(count, 3, std::plus());
    if (clipping.needs_histogram()) merge(histogram, 4, std::plus());
  }

  Activation summary(const Clipping& clipping) const {
    Activation seen = {shortened(clipping.range(histogram, std::ranges::max(largest)))};
    const double rows = std::max(count[0], 1.0);
    for (std::size_t channel = 0; channel < largest.size(); ++channel) {
      seen.largest.push_back(shortened(largest[channel]));
      seen.mean.push_back(shortened(sums[channel] / rows));
      seen.rms.push_back(shortened(std::sqrt(squares[channel] / rows)));
    }
    return seen;
  }
};

class Survey {
 public:
  Survey(const Graph& graph, const Options& options, double headroom)
      : graph_(graph),
        mode_(find_mode(options.precision)),
        limit_(largest_float(mode_.floats) / headroom),
        clipping_(options.calibration_method),
        keys_(keys_of(graph)),
        found_{options.calibration_method.empty() ? "minmax" : options.calibration_method} {
    if (mode_.packs_weights && mode_.codes != DType::Int8) watch_moments(!options.samples.empty());
    const bool needs_ranges = mode_.quantizes_activations() && options.calibration.empty();
    if (!needs_ranges || options.samples.empty()) return;
    const std::vector<Layer> layers = find_layers(graph);
    found_.weights = digest_of_weights(layers);
    for (const Layer& layer : layers) {
      if (check_quantizable(layer, mode_)) layers_[layer.node] = layer;
    }
  }

  /// The graph, with the probes after its outputs.
  Graph instrumented() {
    Graph graph = rewrite_outermost(graph_, std::bind_front(&Survey::watch, this));
    Builder b(graph);
    for (const Value* input : graph.inputs()) {
      if (input->dtype() == DType::Float32)
        add_bound(key_of_input(input), largest_finite(b, input));
    }
    for (const Value* probe : probes_) {
      graph.add_output(fmt::format("offramp probe {}", graph.outputs().size()), probe);
    }
    return graph;
  }

  /// Takes the probes off the outputs.
  NamedTensors take(NamedTensors outputs) {
    const auto probes = std::span(outputs).last(probes_.size());
    for (const auto& [key, probe] : bounds_) {
      const double bound = elements<double>(probes[probe].second)[0];
      if (bound > limit_) found_.overflows.insert(key);
    }
    for (const auto& [node, measured] : measured_) {
      measured.moments->add(probes[measured.first_probe].second,
                            probes[measured.first_probe + 1].second);
    }
    for (auto& [site, totals] : totals_) totals.add(probes, clipping_);
    for (const Node& node : graph_.nodes()) {
      if (!layers_.contains(&node)) continue;
      const auto is_finite = [](double x) { return std::isfinite(x); };
      require(std::ranges::all_of(totals_.at(site_of(layers_.at(&node))).squares, is_finite),
              "it makes the input of {} infinite or NaN", node.source);
    }
    ++found_.batches;
    outputs.resize(outputs.size() - probes_.size());
    return outputs;
  }

  Calibration finish() && {
    for (const auto& [node, layer] : layers_) {
      found_.layers[layer.key] = totals_.at(site_of(layer)).summary(clipping_);
    }
    return std::move(found_);
  }

 private:
  using Site = std::pair<const Value*, std::int64_t>;

  struct Measured {
    Moments* moments = nullptr;
    std::size_t first_probe = 0;
  };

  /// Made-up inputs show which channels are large, but not which go together.
  void watch_moments(bool are_real) {
    for (const Layer& layer : find_layers(graph_)) {
      // Each expert has channels of its own.
      if (!check_quantizable(layer, mode_) || layer.node->op.as<ops::RoutedLinear>()) continue;
      Moments& moments = found_.moments[layer.key];
      if (are_real) moments.window = Moments::window_for(layer.input()->shape().back().constant());
      measured_[layer.node].moments = &moments;
    }
  }

  static Site site_of(const Layer& layer) { return {layer.input(), layer.channel_axis()}; }

  void add_bound(const std::string& key, const Value* probe) {
    bounds_.emplace_back(key, probes_.size());
    probes_.push_back(probe);
  }

  Values watch(Builder& b, const Node& node, const Node& original) {
    const auto layer = layers_.find(&original);
    if (layer != layers_.end() &&
        totals_.try_emplace(site_of(layer->second), probes_.size()).second) {
      std::ranges::copy(Totals::probes(b, node.input(0), layer->second.channel_axis(), clipping_),
                        std::back_inserter(probes_));
    }
    if (const auto measured = measured_.find(&original); measured != measured_.end()) {
      measured->second.first_probe = probes_.size();
      std::ranges::copy(measured->second.moments->probes(b, node.input(0)),
                        std::back_inserter(probes_));
    }
    const std::string& key = keys_.at(&original);
    const auto* attention = node.op.as<ops::Attention>();
    if (attention != nullptr && node.input(0)->dtype() == DType::Float32) {
      add_bound(std::string(kScores) + key, bound_of_scores(b, node, attention->scale));
    }
    Values results = b.graph().add_node(node).outputs;
    for (const Value* result : results) {
      if (result->dtype() == DType::Float32 && !never_grows(node))
        add_bound(key, largest_finite(b, result));
    }
    return results;
  }

  const Graph& graph_;
  const Mode& mode_;
  const double limit_;
  const Clipping clipping_;
  const std::unordered_map<const Node*, std::string> keys_;
  std::unordered_map<const Node*, Layer> layers_;
  std::unordered_map<const Node*, Measured> measured_;
  Values probes_;
  std::vector<std::pair<std::string, std::size_t>> bounds_;
  std::map<Site, Totals> totals_;
  Calibration found_;
};

}  // namespace

std::unordered_map<const Node*, std::string> keys_of(const Graph& graph) {
  std::unordered_map<const Node*, std::string> keys;
  UniqueNames unique;
  for (const Node& node : graph.nodes()) {
    keys[&node] = unique.take(fmt::format("{} {}", node.op.label(), report_entry(node).name));
  }
  return keys;
}

Calibration survey(const Graph& graph, const Options& options, const Evaluator& evaluator,
                   Examples* examples) {
  const Progress progress("running the samples");
  Survey survey(graph, options, kHeadroom);
  const Runnable run = evaluator(survey.instrumented());
  for_each_sample(options.samples, graph, [&](const NamedTensors& batch) {
    const NamedTensors outputs = survey.take(run(batch));
    if (examples != nullptr) examples->add(batch, outputs);
  });
  return std::move(survey).finish();
}

Calibration probe(const Graph& graph, const Options& options, const Evaluator& evaluator,
                  std::span<const NamedTensors> probes, Examples* examples) {
  const Progress progress(fmt::format("looking for what overflows in {}", options.precision));
  Survey survey(graph, options, kHeadroomOfProbes);
  const Runnable run = evaluator(survey.instrumented());
  for (const NamedTensors& inputs : probes) {
    NamedTensors outputs;
    try {
      outputs = survey.take(run(inputs));
    } catch (const Error& error) {
      log(LogLevel::Info, "the model fails on a probe: {}", error.what());
      continue;
    }
    if (examples != nullptr) examples->add(inputs, outputs);
  }
  return std::move(survey).finish();
}

std::set<std::string> add_findings(const Graph& graph, const Calibration& calibration,
                                   Evidence& evidence) {
  std::set<std::string> unmatched = calibration.overflows;
  std::map<std::string, std::string> pins = calibration.kept_in_fp32;
  const auto overflows = [&](const std::string& key) { return unmatched.erase(key) > 0; };
  for (const Value* input : graph.inputs()) {
    if (overflows(key_of_input(input))) evidence.overflowing.insert(input);
  }
  for (const auto& [node, key] : keys_of(graph)) {
    if (const auto pin = pins.extract(key)) evidence.pins.emplace(node, pin.mapped());
    if (overflows(std::string(kScores) + key)) {
      evidence.pins.emplace(node, fmt::format("its scores may overflow on {}", evidence.seen_on));
    }
    if (!overflows(key)) continue;
    for (const Value* output : node->outputs) {
      if (output->dtype() == DType::Float32) evidence.overflowing.insert(output);
    }
  }
  for (const auto& [key, reason] : pins) unmatched.insert(key);
  return unmatched;
}

}  // namespace offramp::precision
