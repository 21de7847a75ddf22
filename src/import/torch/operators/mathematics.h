#pragma once

#include "import/torch/importers.h"

namespace offramp::torch {

void add_complex(Importers& table);
void add_counting(Importers& table);
void add_factorizations(Importers& table);
void add_fourier(Importers& table);
void add_matrix_functions(Importers& table);
void add_solvers(Importers& table);
void add_sparse(Importers& table);
void add_special_functions(Importers& table);

}  // namespace offramp::torch
