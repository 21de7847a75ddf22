#include "backends/cuda/run/site.h"

#include "backends/cuda/run/loaded_schedule.h"

namespace offramp::cuda {

Site::Site(const LoadedSchedule& loaded, Bindings& sizes, Stream stream)
    : loaded(loaded), gpu(loaded.gpu()), launcher(gpu.launcher()), sizes(sizes), stream(stream) {}

void Site::launch(void* kernel, const Grid& grid, Arguments& given) {
  if (is_dry || grid.blocks[0] == 0) return;
  if (divert) return divert(kernel, grid, given.pointers());
  launcher.launch(kernel, grid, given.pointers(), stream);
}

}  // namespace offramp::cuda
