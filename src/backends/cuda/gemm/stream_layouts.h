#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/kernels/stream_layout.h"
#include "backends/cuda/run/schedule.h"

namespace offramp::cuda {

struct StreamExtents {
  Size rows;
  std::int64_t columns = 0;
};

/// Those worth offering. `format` has what the operands decide: `keeps_left`, and from `depth` on.
std::vector<StreamLayout> stream_layouts(const StreamLayout& format, const StreamExtents& extents,
                                         const Symbols& symbols, const Target& target);

/// With so many steps that a stage repays its barrier.
StreamLayout with_steps(StreamLayout layout);

/// With as many stages as are of use to a block that makes so many passes, if enough of them fit.
std::optional<StreamLayout> with_stages(StreamLayout layout, std::int64_t passes,
                                        const Target& target);

/// What a block of a whole product asks for, which may be more than it uses.
std::int64_t shared_bytes_for(const StreamLayout& layout, const StreamExtents& extents,
                              const Target& target);

/// The blocks that a multiprocessor should have registers for, the next kernel's among them.
int residents_of(const StreamLayout& layout);

/// Gives a launch its grid.
void spread(Launch& launch, const StreamLayout& layout, const StreamExtents& extents);

/// Its name, its cost, and where it suits.
Variant variant_of(const StreamLayout& layout, const StreamExtents& extents, const Target& target);

}  // namespace offramp::cuda
