#include "device/compute_mode.h"

#include "device/driver_entry.h"

namespace offramp {

bool admits_one_process(int index) {
  constexpr int kComputeMode = 20;
  constexpr int kExclusiveProcess = 3;
  // The others are emulated, and have no driver.
  const Gpu* gpu = find_gpu(index);
  if (gpu == nullptr || !gpu->properties().runs_libraries) return false;
  int device = 0;
  int mode = 0;
  Entry<int*, int>("cuDeviceGet")(&device, index);
  Entry<int*, int, int>("cuDeviceGetAttribute")(&mode, kComputeMode, device);
  return mode == kExclusiveProcess;
}

}  // namespace offramp
