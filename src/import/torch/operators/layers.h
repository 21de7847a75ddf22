#pragma once

#include "import/torch/importers.h"

// The parts of `add_layers`, `add_indexing`, `add_joining` and `add_losses` that have files of
// their own.

namespace offramp::torch {

void add_convolution(Importers& table);
void add_diagonals(Importers& table);
void add_distances(Importers& table);
void add_normalization(Importers& table);
void add_padding(Importers& table);
void add_pooling(Importers& table);
void add_quantization(Importers& table);
void add_recurrent(Importers& table);
void add_sampling(Importers& table);
void add_scattering(Importers& table);
void add_selection(Importers& table);

}  // namespace offramp::torch
