#include "backends/cuda/libraries/nvidia/cudnn_api.h"

#include <array>
#include <map>

#include "backends/cuda/libraries/nvidia/candidates.h"
#include "device/machine.h"
#include "device/nvidia_libraries.h"
#include "support/error.h"

namespace offramp::cuda {
namespace cudnn {
namespace {

struct Cudnn {
  decltype(&cudnnGetVersion) version = nullptr;
  decltype(&cudnnGetErrorString) explain = nullptr;
  decltype(&cudnnGetLastErrorString) last_error = nullptr;
  decltype(&cudnnCreate) create_handle = nullptr;
  decltype(&cudnnSetStream) set_stream = nullptr;
  decltype(&cudnnBackendCreateDescriptor) create = nullptr;
  decltype(&cudnnBackendDestroyDescriptor) destroy = nullptr;
  decltype(&cudnnBackendSetAttribute) set = nullptr;
  decltype(&cudnnBackendGetAttribute) get = nullptr;
  decltype(&cudnnBackendFinalize) finalize = nullptr;
  decltype(&cudnnBackendExecute) execute = nullptr;

  Cudnn() {
    const Library library = load_nvidia_library("cudnn");
    library.find(version, "cudnnGetVersion");
    library.find(explain, "cudnnGetErrorString");
    library.find(last_error, "cudnnGetLastErrorString");
    library.find(create_handle, "cudnnCreate");
    library.find(set_stream, "cudnnSetStream");
    library.find(create, "cudnnBackendCreateDescriptor");
    library.find(destroy, "cudnnBackendDestroyDescriptor");
    library.find(set, "cudnnBackendSetAttribute");
    library.find(get, "cudnnBackendGetAttribute");
    library.find(finalize, "cudnnBackendFinalize");
    library.find(execute, "cudnnBackendExecute");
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
  std::map<const Gpu*, std::vector<Handle*>> handles;
};

// Never destroyed, since a thread may end after the program's statics have.
Spares& spares() {
  static Spares& result = *new Spares;
  return result;
}

struct GiveBack {
  const Gpu* gpu = nullptr;

  void operator()(Handle* handle) const {
    const std::scoped_lock lock(spares().mutex);
    spares().handles[gpu].push_back(handle);
  }
};

thread_local std::map<const Gpu*, std::unique_ptr<Handle, GiveBack>> own_handles;

}  // namespace

std::size_t version() { return api().version(); }

Descriptor::Descriptor(cudnnBackendDescriptorType_t kind) {
  cudnnBackendDescriptor_t descriptor = nullptr;
  check(api().create(kind, &descriptor));
  state_->raw.reset(descriptor, api().destroy);
}

Descriptor& Descriptor::link(Name name, const std::vector<Descriptor>& parts) {
  std::vector<cudnnBackendDescriptor_t> raws;
  for (const Descriptor& part : parts) {
    raws.push_back(part.raw());
    state_->needs.push_back(part.state_);
  }
  return set_all(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws);
}

Descriptor& Descriptor::finalize() {
  check(api().finalize(raw()));
  return *this;
}

std::vector<Descriptor> Descriptor::parts(Name name, cudnnBackendDescriptorType_t kind,
                                          std::int64_t most) const {
  if (most == 0) return {};
  std::vector<Descriptor> result;
  std::vector<cudnnBackendDescriptor_t> raws;
  for (std::int64_t i = 0; i < most; ++i) {
    raws.push_back(result.emplace_back(kind).raw());
    result.back().state_->needs.push_back(state_);
  }
  const std::int64_t filled =
      read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void*>(raws.data()));
  result.erase(result.begin() + filled, result.end());
  return result;
}

void Descriptor::write(Name name, Type type, std::int64_t count, const void* values) {
  check(api().set(raw(), name, type, count, values));
}

std::int64_t Descriptor::read(Name name, Type type, std::int64_t most, void* values) const {
  std::int64_t count = 0;
  check(api().get(raw(), name, type, most, &count, values));
  return values == nullptr ? count : std::min(count, most);
}

Handle::Handle() { check(api().create_handle(&raw_)); }

Handle& Handle::of_this_thread() {
  const Gpu* gpu = &current_gpu();
  std::unique_ptr<Handle, GiveBack>& own = own_handles[gpu];
  if (own) return *own;
  const std::scoped_lock lock(spares().mutex);
  std::vector<Handle*>& idle = spares().handles[gpu];
  if (idle.empty()) idle.push_back(new Handle);
  own = {idle.back(), GiveBack{gpu}};
  idle.pop_back();
  return *own;
}

Handle& Handle::of_this_thread_or(Handle& other) {
  const std::unique_ptr<Handle, GiveBack>& own = own_handles[&current_gpu()];
  return own ? *own : other;
}

void Handle::finalize(Descriptor& descriptor, Descriptor::Name name) {
  const std::scoped_lock lock(mutex_);
  // The stream of the last run may be gone.
  check(api().set_stream(raw_, nullptr));
  descriptor.set(name, CUDNN_TYPE_HANDLE, raw_).finalize();
}

void Handle::execute(const Descriptor& plan, const Descriptor& addresses, cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  check(api().set_stream(raw_, stream));
  check(api().execute(raw_, plan.raw(), addresses.raw()));
}

}  // namespace cudnn

std::string cudnn_version() {
  // Only making a handle shows whether it takes this GPU.
  cudnn::Handle::of_this_thread();
  const std::size_t version = cudnn::version();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace offramp::cuda
