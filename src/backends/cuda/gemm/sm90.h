#pragma once

#include "backends/cuda/codegen/emitter.h"
#include "backends/cuda/kernels/product_layout.h"

namespace offramp::cuda {

/// Our own kernel for a group whose anchor is a product, with all the rest as its epilogue. None if
/// the target or the operands do not allow it.
Offers wgmma_offers(const Group& group, const Workshop& workshop);

/// The type that tells the main loop of its tiles.
struct TileSource {
  std::string type = "AllTiles";
  std::string_view file = "product_tiles.cuh";
  Exprs arguments = {};  ///< After those that every such type is made of.
};

/// That kernel, without its grid. `out` must have written no statement yet.
Launch wgmma_launch(Emitter& out, const Workshop& workshop, Tiling tiling,
                    const TileSource& source = {});

}  // namespace offramp::cuda
