#pragma once

#include <optional>

#include "compiler/model_source.h"
#include "import/weight_ledger.h"
#include "runtime/file_format.h"

namespace offramp {

/// What a refittable program keeps of its model: the graph as it was imported, with placeholders
/// for weights, and the weights. The passes run on it again at each refit, so they may read any
/// value. A weight that has no placeholder is *fixed*, since the importer may have read it.
class Blueprint {
 public:
  static Blueprint of(const ModelSource& source, const Options& options, std::string* convention);

  /// Removes it from a file's artifacts, if it is there.
  static std::optional<Blueprint> take_from(Artifacts& saved);
  std::vector<Bytes> to_blobs() const;

  /// `prepared` is the file's graph, whose constants it need not store if its weights give them.
  void add_to(ProgramFile& file, const Graph& prepared) const;

  /// Lets go of the weights that the graph which was prepared from it holds too.
  void share_memory_with(const Graph& prepared);

  /// The imported graph, with the weights in place.
  Graph graph() const;

  /// With copies of these weights in place of its own. Fails if one does not fit, and says which.
  Blueprint with(const NamedTensors& weights) const;

  /// With all the weights of a model, whose structure must be the same.
  Blueprint with(const ModelSource& model, const Options& options) const;

 private:
  Blueprint(const Graph& skeleton, std::set<std::string> withheld, WeightTable table);
  Blueprint() = default;

  Graph skeleton() const;

  Bytes text_;  // Of the skeleton.
  std::vector<Bytes> constants_;
  std::set<std::string> withheld_;
  WeightTable table_;
};

}  // namespace offramp
