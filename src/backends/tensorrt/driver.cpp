#include "backends/tensorrt/driver.h"

#include <atomic>

#include "backends/backend.h"
#include "backends/tensorrt/strict_fp32.h"
#include "support/library.h"

namespace offramp::tensorrt {
namespace {

std::atomic<std::shared_ptr<Driver> (*)()> python_factory = nullptr;

std::shared_ptr<Driver> load_python_driver() {
  const auto create = python_factory.load();
  if (create == nullptr) {
    fail<Unavailable>("the Python driver needs the Python package's offramp command");
  }
  try {
    return create();
  } catch (const Error& error) {
    fail<Unavailable>("the Python driver cannot start: {}", error.what());
  }
}

}  // namespace

std::string library_name(const Driver::Info& info) {
  return fmt::format("TensorRT {}{}", info.is_rtx ? "for RTX " : "", info.version);
}

std::shared_ptr<Driver> load_cpp_driver(const std::string& path) {
  const std::filesystem::path plugin = install_folder() / "libofframp_tensorrt.so";
  if (!exists(plugin)) {
    fail<Unavailable>("the C++ driver was left out of this build, which found no TensorRT SDK");
  }
  try {
    decltype(&offramp_create_tensorrt_driver) create = nullptr;
    Library(plugin).find(create, "offramp_create_tensorrt_driver");
    return std::shared_ptr<Driver>(create(path.c_str()));
  } catch (const Error& error) {
    fail<Unavailable>("the C++ driver cannot start: {}", error.what());
  }
}

std::shared_ptr<Driver> find_driver(const std::string& kind) {
  StrictFp32::look_for_other_users();
  if (kind == "cpp") return load_cpp_driver();
  if (kind == "python") return load_python_driver();
  std::string first_reason;
  try {
    return load_cpp_driver();
  } catch (const Unavailable& error) {
    first_reason = error.what();
  }
  try {
    return load_python_driver();
  } catch (const Unavailable& error) {
    fail<Unavailable>("{}, and {}", first_reason, error.what());
  }
}

void register_python_driver(std::shared_ptr<Driver> (*create)()) { python_factory = create; }

}  // namespace offramp::tensorrt
