#include "backends/cuda/libraries/loader.h"

#include "device/machine.h"
#include "support/library.h"

namespace offramp::cuda {
namespace {

class Missing final : public Libraries {
 public:
  explicit Missing(std::string reason) : reason_(std::move(reason)) {}

  std::shared_ptr<const Algorithm> find(const Problem&, int) override { return {}; }
  std::shared_ptr<const Algorithm> find_precompiled(const Problem&, int) override { return {}; }

  std::vector<std::string> describe() override {
    return {"cuBLASLt is not used: " + reason_, "cuDNN is not used: " + reason_};
  }

 private:
  std::string reason_;
};

bool has_gpu_for_libraries() {
  try {
    return current_gpu().properties().runs_libraries;
  } catch (const Error&) {
    return false;
  }
}

Libraries* load() {
  const std::filesystem::path path = install_folder() / "libofframp_cuda_libraries.so";
  if (!exists(path)) return new Missing("this build found no headers of cuBLASLt and cuDNN");
  try {
    if (!has_gpu_for_libraries()) return new Missing("there is no GPU");
    decltype(&offramp_create_cuda_libraries) create = nullptr;
    Library(path).find(create, "offramp_create_cuda_libraries");
    return create();
  } catch (const Error& error) {
    return new Missing(error.what());
  }
}

}  // namespace

// Never destroyed: at exit, NVIDIA's libraries may have shut down first.
Libraries& libraries() {
  static Libraries& result = *load();
  return result;
}

}  // namespace offramp::cuda
