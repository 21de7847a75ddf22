#include "backends/cuda/libraries/loader.h"

#include "device/machine.h"
#include "support/library.h"

namespace offramp::cuda {
namespace {

class Missing final : public Libraries {
 public:
  explicit Missing(std::string reason) : reason_(std::move(reason)) {}

  std::shared_ptr<const Algorithm> find(const MatrixProblem&, int) override { return {}; }
  std::shared_ptr<const Algorithm> find(const ConvolutionProblem&, int) override { return {}; }
  std::shared_ptr<const Algorithm> find(const AttentionProblem&, int) override { return {}; }

  std::vector<std::string> describe() override {
    return {"cuBLASLt is not used: " + reason_, "cuDNN is not used: " + reason_};
  }

 private:
  std::string reason_;
};

/// A stand-in for a GPU has no driver.
bool has_real_gpu() {
  try {
    return current_gpu().properties().cuda_version > 0;
  } catch (const Error&) {
    return false;
  }
}

Libraries* load() {
  const std::filesystem::path path = install_folder() / "libofframp_cuda_libraries.so";
  if (!exists(path)) return new Missing("this build found no headers of cuBLASLt and cuDNN");
  try {
    if (!has_real_gpu()) return new Missing("there is no GPU");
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
