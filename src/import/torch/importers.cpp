#include "import/torch/importers.h"

#include "import/torch/operators/mathematics.h"

namespace offramp::torch {
namespace {

Importers all_families() {
  Importers table;
  add_complex(table);
  add_counting(table);
  add_experts(table);
  add_factories(table);
  add_factorizations(table);
  add_fourier(table);
  add_indexing(table);
  add_joining(table);
  add_layers(table);
  add_linear(table);
  add_losses(table);
  add_matrix_functions(table);
  add_numbers(table);
  add_pointwise(table);
  add_reductions(table);
  add_solvers(table);
  add_sparse(table);
  add_special_functions(table);
  add_views(table);
  return table;
}

}  // namespace

void Importers::add(const std::string& op, Importer importer) {
  invariant(importers_.emplace(op, std::move(importer)).second, op + " has one importer");
}

void Importers::add(const std::string& op, std::function<const Value*(Builder&, Call&)> importer) {
  add(op,
      [single = std::move(importer)](Builder& b, Call& call) { return Values{single(b, call)}; });
}

const Importers::Importer* Importers::find(const std::string& name,
                                           const std::string& overload) const {
  auto found = importers_.find(name + "." + overload);
  if (found == importers_.end()) found = importers_.find(name);
  return found == importers_.end() ? nullptr : &found->second;
}

const Importers& importers() {
  static const Importers& table = *new Importers(all_families());
  return table;
}

}  // namespace offramp::torch
