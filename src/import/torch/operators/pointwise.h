#pragma once

#include <initializer_list>

#include "import/torch/importers.h"
#include "import/torch/operators/term.h"

// The parts of `add_factories`, `add_pointwise` and `add_reductions`.

namespace offramp::torch {

using SingleImporter = std::function<const Value*(Builder&, Call&)>;

/// For an operator that PyTorch has under several names.
inline void add_aliases(Importers& table, std::initializer_list<const char*> names,
                        const SingleImporter& importer) {
  for (const char* name : names) table.add(name, importer);
}

/// For a formula of `self`, or of that and `other`, which gives floats even on integers.
SingleImporter real_formula(Term (*formula)(const Term&));
SingleImporter real_formula(Term (*formula)(const Term&, const Term&));

/// The reduced axes stay, and a narrow float becomes float32.
Term vector_norm(Builder& b, const Term& given, double order, const Axes& axes);

void add_activations(Importers& table);
void add_broadcasts(Importers& table);
void add_comparisons(Importers& table);
void add_functions(Importers& table);
void add_random(Importers& table);
void add_sorting(Importers& table);

}  // namespace offramp::torch
