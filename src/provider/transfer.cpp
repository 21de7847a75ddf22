#include "provider/transfer.h"

#include <set>

#include "device/machine.h"
#include "provider/tensors.h"

namespace offramp::provider {
namespace {

bool is_host(const OrtMemoryDevice* device) {
  return Ort::GetEpApi().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
}

bool is_gpu(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  return api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
         api.MemoryDevice_GetVendorId(device) == kNvidia;
}

/// The one that has the source, or else the target.
Gpu& gpu_between(const OrtValue* from, const OrtValue* to) {
  const OrtEpApi& api = Ort::GetEpApi();
  const OrtMemoryDevice* source = api.Value_GetMemoryDevice(from);
  return chosen_gpu(
      api.MemoryDevice_GetDeviceId(is_gpu(source) ? source : api.Value_GetMemoryDevice(to)));
}

class Transfer : public OrtDataTransferImpl {
 public:
  Transfer() : OrtDataTransferImpl{.ort_version_supported = kApiVersion} {
    Release = release<Transfer>;
    CanCopy = [](const OrtDataTransferImpl*, const OrtMemoryDevice* from,
                 const OrtMemoryDevice* to) noexcept {
      return is_gpu(from) ? is_gpu(to) || is_host(to) : is_host(from) && is_gpu(to);
    };
    CopyTensors = Guarded<&Transfer::copy>::call;
  }

 private:
  // It waits even on a stream, since either side may be freed and used again once it returns.
  void copy(const OrtValue** sources, OrtValue** targets, OrtSyncStream** streams,
            std::size_t count) {
    std::set<std::pair<Gpu*, Stream>> busy;
    const auto wait = [&] {
      for (const auto& [gpu, stream] : busy) gpu->synchronize(stream);
    };
    try {
      for (std::size_t index = 0; index < count; ++index) {
        const Tensor from = view_of(sources[index]);
        const Tensor to = view_of(targets[index]);
        require(from.byte_count() == to.byte_count(), "cannot copy a tensor of {} to one of {}",
                counted(from.byte_count(), "byte"), to.byte_count());
        if (from.element_count() == 0) continue;
        Gpu& gpu = gpu_between(sources[index], targets[index]);
        const bool has_stream = streams != nullptr && streams[index] != nullptr;
        Stream stream = has_stream ? Ort::GetApi().SyncStream_GetHandle(streams[index]) : nullptr;
        busy.emplace(&gpu, stream);
        gpu.copy(to.data(), from.data(), from.byte_count(), stream);
      }
    } catch (...) {
      wait();
      throw;
    }
    wait();
  }
};

}  // namespace

OrtDataTransferImpl* new_transfer() { return new Transfer; }

}  // namespace offramp::provider
