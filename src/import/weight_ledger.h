#pragma once

#include <map>
#include <set>
#include <string>

#include "ir/graph.h"
#include "support/bytes.h"

namespace offramp {

using WeightsByName = std::map<std::string, Tensor>;

/// The weights of a model, by the names that a checkpoint has for them.
struct WeightTable {
  WeightsByName values = {};
  std::map<std::string, std::string> ties = {};  ///< Further names of some among `values`.
  std::set<std::string> unused = {};             ///< Those that the importer did not even read.

  /// The shapes of those among `values` that are held as one element, which they repeat.
  std::map<std::string, Dims> repeated = {};

  const Dims& shape_of(const std::string& name) const {
    return repeated.contains(name) ? repeated.at(name) : values.at(name).shape();
  }
};

/// While it lives, it is told of each weight that the calling thread imports. Those that it
/// withholds enter the graph as placeholders, so no importer can depend on their values.
class WeightLedger {
 public:
  explicit WeightLedger(std::set<std::string> withheld = {});
  WeightLedger(const WeightLedger&) = delete;
  WeightLedger& operator=(const WeightLedger&) = delete;
  ~WeightLedger();

  /// Null if there is none.
  static WeightLedger* current();

  const Value* add(Graph& graph, const std::string& name, const Tensor& tensor);

  WeightTable table;

  /// What has been read of a PyTorch archive, by entry. A second import may start from a first's.
  std::map<std::string, Bytes> storages;

  /// The axes, by input, on which the program that is to take these weights admits an extent of 1.
  std::map<std::string, std::set<std::size_t>> admits_one;

 private:
  WeightLedger* outer_;
  std::set<std::string> withheld_;
};

/// How an importer puts a weight in a graph.
const Value* import_weight(Graph& graph, const std::string& name, const Tensor& tensor);

/// The name of the weight that a node stands for, or null if it is no placeholder.
const std::string* withheld_weight(const Node& node);

}  // namespace offramp
