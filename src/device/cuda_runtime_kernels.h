#pragma once

#include <mutex>
#include <string_view>

#include "device/driver_entry.h"
#include "device/overwriting.h"
#include "device/settlement.h"

namespace offramp {

/// The kernels that need no back end. Each is loaded at its first launch. Their GPU must be
/// current.
class RuntimeKernels {
 public:
  RuntimeKernels();

  void launch(const Settlement& settlement, Stream stream);
  void launch(const Overwriting& overwriting, Stream stream);

 private:
  struct Kernel {
    const char* name;
    std::string_view source;
    std::once_flag loading = {};
    void* function = nullptr;
  };

  void launch(Kernel& kernel, unsigned blocks, void* arguments, Stream stream);

  Kernel settle_;
  Kernel overwrite_;
  Entry<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void**,
        void**>
      launch_{"cuLaunchKernel"};
};

}  // namespace offramp
