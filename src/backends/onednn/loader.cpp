#include "backends/onednn/onednn.h"
#include "support/library.h"

namespace offramp::onednn {

std::shared_ptr<const Backend> backend() {
  const std::filesystem::path path = install_folder() / "libofframp_onednn.so";
  if (!exists(path)) fail<Unavailable>("it was left out of this build, which found no oneDNN 3");
  decltype(&offramp_create_onednn_backend) create = nullptr;
  try {
    Library(path).find(create, "offramp_create_onednn_backend");
  } catch (const Error& error) {
    fail<Unavailable>("oneDNN cannot be loaded ({})", error.what());
  }
  return std::shared_ptr<const Backend>(create());
}

}  // namespace offramp::onednn
