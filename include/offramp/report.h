#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace offramp {

/// Where each node went, and why.
struct Report {
  /// A tensor: an input of the model, a constant, or a result of a node.
  struct Value {
    std::string name;  ///< A result is named after the model's output that it is, or else its node.
    std::string type;  ///< Such as "float32[batch, 3]".
    bool is_constant = false;
  };

  /// Positions in `values`.
  using Values = std::vector<std::size_t>;

  struct Output {
    std::string name;
    std::size_t value = 0;
  };

  struct Node {
    std::string name;
    std::string op;         ///< Offramp's operator.
    std::string source_op;  ///< The model's operator that it came from.
    std::string module;     ///< The path of the module that holds it, if the model says.
    std::string source;     ///< A file and line if the model says, else the model's node.
    std::string backend;
    std::string reason;  ///< Why earlier back ends did not take it. Empty on the first.
    Values inputs = {};
    Values outputs = {};
    double flops = 0;  ///< An estimate of its arithmetic, at `sizes`.

    /// False if its sizes depend on data, or its work cannot be seen.
    bool flops_are_known = true;
  };

  struct Region {
    std::string backend;
    std::vector<std::string> nodes;
    std::size_t engine_bytes = 0;  ///< 0 until an engine is built.
    Values inputs = {};            ///< Without constants.
    Values outputs = {};

    /// The back end that takes over at sizes for which no engine is built, if there is one.
    std::string standby = {};
  };

  struct Unavailable {
    std::string backend;
    std::string reason;
  };

  /// One timing of the back ends against each other.
  struct Contest {
    struct Entry {
      std::string candidate;  ///< A back end, or "mixed" for the winner of each region.
      double milliseconds = 0;
      std::string failure;  ///< Why it dropped out. It then has no time.

      /// How far its results were from those of a more exact run, relative to their magnitude.
      std::optional<double> error = std::nullopt;

      /// What a size costs when it first comes, beyond its later calls. `milliseconds` holds the
      /// share of this that an average call bears.
      double new_size_milliseconds = 0;
    };

    std::vector<std::string> nodes;  ///< Of a region or a block. Empty for the whole model.
    std::vector<Entry> entries;
    std::string winner;

    /// If the nodes are a block that was timed as a sample, how many like it the model has.
    std::size_t repeats = 0;

    /// The dynamic sizes at which it was timed, the typical ones first. A time is their mean.
    std::vector<std::map<std::string, std::int64_t>> sizes = {};
  };

  std::string device;  ///< What the placement is for: a GPU's name, a target, or "CPU".
  std::vector<std::string> backends;  ///< By priority.
  std::vector<Unavailable> unavailable;
  std::vector<Node> nodes;
  std::vector<Region> regions;  ///< In the order they run.

  std::vector<Value> values;
  Values inputs;
  std::vector<Output> outputs;
  std::map<std::string, std::int64_t> sizes;  ///< The typical value of each dynamic size.

  /// The back ends that were timed against each other, or that would be if nothing is built yet.
  std::vector<std::string> contenders;
  std::vector<Contest> contests;

  std::string precision = "fp32";

  /// The nodes that a lower precision left in float32, each with the reason for that. They are
  /// listed as they were before placement, so they have no back end.
  std::vector<Node> kept_in_fp32;

  /// Likewise the products and convolutions that a quantized precision left in floats.
  std::vector<Node> kept_in_float;

  /// The products and convolutions whose weights are quantized. One has a reason if its back end
  /// dequantizes them all the same.
  std::vector<Node> quantized;

  /// Of the program's constants, each counted once. An engine's copies are in its `engine_bytes`.
  std::size_t weight_bytes = 0;

  bool from_cache = false;

  std::string to_json() const;

  /// A few lines for a person: each back end's share, and fallbacks grouped by reason.
  std::string summary() const;

  /// One page that draws the graph, and needs no other file and no network.
  std::string to_html(const std::string& title = "") const;
};

}  // namespace offramp
