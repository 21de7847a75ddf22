#pragma once

#include <functional>
#include <map>
#include <string>

#include "import/torch/call.h"

namespace offramp::torch {

/// The function that imports each functional operator. In-place and `out=` variants need none.
///
/// A name such as "add" stands for all the overloads of `aten::add`, except any that has an entry
/// of its own, such as "max.dim". Other libraries keep their prefix: "torchvision::nms".
/// A result that is a Python number is returned as a tensor of rank 0, and a list of tensors as
/// several results. One that cannot be computed may be null, which is an error if it is used.
class Importers {
 public:
  using Importer = std::function<Values(Builder&, Call&)>;

  /// Each name may be added once.
  void add(const std::string& op, Importer importer);

  /// For an operator with one result.
  void add(const std::string& op, std::function<const Value*(Builder&, Call&)> importer);

  /// Null if there is none.
  const Importer* find(const std::string& name, const std::string& overload) const;

  const std::map<std::string, Importer>& all() const { return importers_; }

 private:
  std::map<std::string, Importer> importers_;
};

const Importers& importers();

void add_experts(Importers& table);
void add_factories(Importers& table);
void add_indexing(Importers& table);
void add_joining(Importers& table);
void add_layers(Importers& table);
void add_linear(Importers& table);
void add_losses(Importers& table);
void add_numbers(Importers& table);
void add_pointwise(Importers& table);
void add_reductions(Importers& table);
void add_views(Importers& table);

}  // namespace offramp::torch
