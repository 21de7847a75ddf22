#include "backends/cuda/libraries/nvidia/cudnn_handle.h"

#include <array>
#include <map>
#include <vector>

#include "backends/cuda/libraries/nvidia/candidates.h"
#include "device/machine.h"
#include "device/nvidia_libraries.h"
#include "support/error.h"

namespace offramp::cuda {
namespace {

struct Cudnn {
  decltype(&cudnnGetVersion) version = nullptr;
  decltype(&cudnnGetErrorString) explain = nullptr;
  decltype(&cudnnGetLastErrorString) last_error = nullptr;
  decltype(&cudnnCreate) create_handle = nullptr;
  decltype(&cudnnSetStream) set_stream = nullptr;

  Cudnn() {
    const Library library = load_nvidia_library("cudnn");
    library.find(version, "cudnnGetVersion");
    library.find(explain, "cudnnGetErrorString");
    library.find(last_error, "cudnnGetLastErrorString");
    library.find(create_handle, "cudnnCreate");
    library.find(set_stream, "cudnnSetStream");
  }
};

const Cudnn& api() {
  static const Cudnn functions;
  return functions;
}

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> details{};
  api().last_error(details.data(), details.size());
  fail("cuDNN failed: {} ({})", api().explain(status), details.data());
}

/// The handles of threads that have ended.
struct Spares {
  std::mutex mutex;
  std::map<const Gpu*, std::vector<CudnnHandle*>> handles;
};

// Never destroyed, since a thread may end after the program's statics have.
Spares& spares() {
  static Spares& result = *new Spares;
  return result;
}

struct GiveBack {
  const Gpu* gpu = nullptr;

  void operator()(CudnnHandle* handle) const {
    const std::scoped_lock lock(spares().mutex);
    spares().handles[gpu].push_back(handle);
  }
};

thread_local std::map<const Gpu*, std::unique_ptr<CudnnHandle, GiveBack>> own_handles;

}  // namespace

CudnnHandle::CudnnHandle() { check(api().create_handle(&raw_)); }

CudnnHandle& CudnnHandle::of_this_thread() {
  const Gpu* gpu = &current_gpu();
  std::unique_ptr<CudnnHandle, GiveBack>& own = own_handles[gpu];
  if (own) return *own;
  const std::scoped_lock lock(spares().mutex);
  std::vector<CudnnHandle*>& idle = spares().handles[gpu];
  if (idle.empty()) idle.push_back(new CudnnHandle);
  own = {idle.back(), GiveBack{gpu}};
  idle.pop_back();
  return *own;
}

CudnnHandle& CudnnHandle::of_this_thread_or(CudnnHandle& other) {
  const std::unique_ptr<CudnnHandle, GiveBack>& own = own_handles[&current_gpu()];
  return own ? *own : other;
}

void CudnnHandle::use(Stream stream, const std::function<void(cudnnHandle_t)>& action) {
  const std::scoped_lock lock(mutex_);
  check(api().set_stream(raw_, static_cast<cudaStream_t>(stream)));
  action(raw_);
}

std::string cudnn_version() {
  // Only making a handle shows whether it takes this GPU.
  CudnnHandle::of_this_thread();
  const std::size_t version = api().version();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace offramp::cuda
