// What ONNX Runtime first meets: the library's entry points, and the devices that it offers.

#include <algorithm>
#include <span>

#include "device/machine.h"
#include "provider/gpu_allocator.h"
#include "provider/provider.h"
#include "provider/streams.h"
#include "provider/transfer.h"

namespace offramp::provider {
namespace {

/// Under a name that ends so, the library offers the CPU even where there are GPUs.
constexpr std::string_view kHostSuffix = ".cpu";

/// A GPU as ONNX Runtime knows it. Its own search misses those of most containers, and does not
/// number them as CUDA does.
struct OfferedGpu {
  Gpu* gpu;
  Ort::MemoryInfo memory;
  std::shared_ptr<OrtHardwareDevice> hardware;
};

OfferedGpu offer_of(Gpu& gpu) {
  const OrtEpApi& api = Ort::GetEpApi();
  Ort::KeyValuePairs metadata;
  metadata.Add("Description", gpu.properties().name.c_str());
  OrtHardwareDevice* hardware = nullptr;
  Ort::ThrowOnError(api.CreateHardwareDevice(
      OrtHardwareDeviceType_GPU, kNvidia, gpu.properties().index, "NVIDIA", metadata, &hardware));
  std::shared_ptr<OrtHardwareDevice> owned(hardware, api.ReleaseHardwareDevice);
  return {&gpu, memory_info_of(gpu), std::move(owned)};
}

class Factory : public OrtEpFactory {
 public:
  explicit Factory(std::string_view registered_name)
      : OrtEpFactory{.ort_version_supported = kApiVersion} {
    if (!registered_name.ends_with(kHostSuffix)) {
      for (int index = 0; Gpu* gpu = find_gpu(index); ++index) gpus_.push_back(offer_of(*gpu));
    }
    GetName = [](const OrtEpFactory*) noexcept { return kName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Offramp"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return OFFRAMP_VERSION; };
    GetSupportedDevices = Guarded<&Factory::list_devices>::call;
    CreateEp = Guarded<&Factory::create_provider>::call;
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { release<Provider>(provider); };
    CreateAllocator = Guarded<&Factory::create_allocator>::call;
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
      release<GpuAllocator>(allocator);
    };
    CreateDataTransfer = Guarded<&Factory::create_transfer>::call;
    IsStreamAware = [](const OrtEpFactory* self) noexcept {
      return !static_cast<const Factory*>(self)->gpus_.empty();
    };
    CreateSyncStreamForDevice = Guarded<&Factory::create_stream>::call;
  }

 private:
  void list_devices(const OrtHardwareDevice* const* found, std::size_t found_count,
                    OrtEpDevice** devices, std::size_t room, std::size_t* count) {
    const OrtEpApi& api = Ort::GetEpApi();
    *count = 0;
    const auto add = [&](const OrtHardwareDevice* hardware) {
      Ort::ThrowOnError(api.CreateEpDevice(this, hardware, nullptr, nullptr, &devices[*count]));
      return devices[(*count)++];
    };
    for (const OfferedGpu& offered : std::span(gpus_).first(std::min(room, gpus_.size()))) {
      Ort::ThrowOnError(api.EpDevice_AddAllocatorInfo(add(offered.hardware.get()), offered.memory));
    }
    for (const OrtHardwareDevice* hardware : std::span(found, found_count)) {
      const bool is_cpu = Ort::ConstHardwareDevice(hardware).Type() == OrtHardwareDeviceType_CPU;
      if (is_cpu && *count == 0 && room > 0) add(hardware);
    }
  }

  void create_provider(const OrtHardwareDevice* const* devices,
                       const OrtKeyValuePairs* const* /*metadata*/, std::size_t count,
                       const OrtSessionOptions* session, const OrtLogger* logger, OrtEp** made) {
    if (count != 1) fail<OptionError>("Offramp takes one device, but is given {}", count);
    OrtKeyValuePairs* entries = nullptr;
    Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
    Settings settings = read_settings(Ort::KeyValuePairs(entries).GetKeyValuePairs());
    const Ort::ConstHardwareDevice device(devices[0]);
    Gpu* gpu =
        device.Type() == OrtHardwareDeviceType_GPU ? &chosen_gpu(device.DeviceId()) : nullptr;
    *made = new Provider(std::move(settings), gpu, logger);
  }

  void create_allocator(const OrtMemoryInfo* memory, const OrtKeyValuePairs* /*options*/,
                        OrtAllocator** made) {
    const Ort::ConstMemoryInfo info(memory);
    const bool is_gpu = memory != nullptr && info.GetDeviceType() == OrtMemoryInfoDeviceType_GPU;
    *made = is_gpu ? new GpuAllocator(chosen_gpu(info.GetDeviceId())) : nullptr;
  }

  void create_transfer(OrtDataTransferImpl** made) {
    *made = gpus_.empty() ? nullptr : new_transfer();
  }

  void create_stream(const OrtMemoryDevice* device, const OrtKeyValuePairs* /*options*/,
                     OrtSyncStreamImpl** made) {
    *made = new_stream(chosen_gpu(Ort::GetEpApi().MemoryDevice_GetDeviceId(device)));
  }

  std::vector<OfferedGpu> gpus_;
};

}  // namespace
}  // namespace offramp::provider

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.
#pragma GCC visibility push(default)

extern "C" OrtStatus* CreateEpFactories(const char* registered_name, const OrtApiBase* base,
                                        const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                        std::size_t room, std::size_t* count) noexcept {
  namespace provider = offramp::provider;
  const OrtApi* api = base->GetApi(provider::kApiVersion);
  if (api == nullptr) {
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "Offramp needs ONNX Runtime 1.24 or later");
  }
  Ort::InitApi(api);
  return provider::guarded([&] {
    offramp::require(room > 0, "ONNX Runtime has no room for a provider");
    factories[0] = std::make_unique<provider::Factory>(registered_name).release();
    *count = 1;
  });
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) noexcept {
  offramp::provider::release<offramp::provider::Factory>(factory);
  return nullptr;
}

#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
