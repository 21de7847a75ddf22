#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "import/torch/importers.h"
#include "offramp/options.h"
#include "support/bytes.h"

namespace offramp::torch {

/// Is asked about each operator before the table is, and maybe more than once. It returns the
/// importer to use, or an empty function. Names are as in `Importers`.
using Hook =
    std::function<Importers::Importer(const std::string& name, const std::string& overload)>;

/// An error that is the fault of certain nodes, so that a caller can replace them and try again.
struct NodeError : Error {
  NodeError(const std::string& message, std::vector<std::string> names)
      : Error(message), nodes(std::move(names)) {}

  /// One in a nested graph goes by its path, such as "cond/true_graph_0/sin".
  std::vector<std::string> nodes;
};

/// By the name of the archive's entry that each stands for.
using LentStorages = std::map<std::string, Tensor>;

/// An archive whose storages are still PyTorch's, on the host or on a GPU. An import copies those
/// that it needs.
struct LentArchive {
  Bytes contents;
  LentStorages storages = {};
};

struct Imported {
  Graph graph;
  std::string convention;  ///< See `Convention::describe`.
};

/// Imports the archive that `torch.export.save` writes. The graph does not refer to `archive`.
///
/// A buffer that the model changes becomes a state. An input that it changes is left alone, and its
/// new value is a further output, named "mutated." and then as the input.
Imported import_model(const LentArchive& archive, const ShapeRanges& shapes, const Hook& hook);

/// The same for a file, which is never in memory beside the weights that are read from it.
Imported import_model(const std::filesystem::path& archive, const ShapeRanges& shapes,
                      const Hook& hook);

}  // namespace offramp::torch
