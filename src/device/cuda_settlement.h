#pragma once

#include <memory>

#include "device/driver_entry.h"
#include "device/settlement.h"

namespace offramp {

/// The kernel that carries out a Settlement. Its GPU must be current whenever it is made or used.
class SettlementKernel {
 public:
  SettlementKernel();

  void launch(const Settlement& settlement, Stream stream) const;

 private:
  void* function_ = nullptr;
  Entry<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void**,
        void**>
      launch_{"cuLaunchKernel"};
};

}  // namespace offramp
