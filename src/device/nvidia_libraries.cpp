#include "device/nvidia_libraries.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <optional>
#include <set>
#include <vector>

#include "device/gpu.h"
#include "support/error.h"

namespace offramp {
namespace {

namespace fs = std::filesystem;

constexpr int kNewestCuda = 13;
constexpr int kOldestCuda = 12;

/// One library, as it comes for one major version of CUDA.
struct Edition {
  std::string file;
  std::string wheel_folder;  ///< Under site-packages/nvidia.
  std::string requirement;   ///< For pip.
};

Edition edition_of(const std::string& name, int cuda) {
  if (name == "cudnn") return {"libcudnn.so.9", "cudnn", fmt::format("nvidia-cudnn-cu{}", cuda)};
  const std::string file = fmt::format("lib{}.so.{}", name, cuda);
  const bool is_nvrtc = name == "nvrtc";
  const std::string wheel = is_nvrtc ? "nvidia-cuda-nvrtc" : "nvidia-cublas";
  if (cuda == 12) return {file, is_nvrtc ? "cuda_nvrtc" : "cublas", wheel + "-cu12"};
  return {file, fmt::format("cu{}", cuda), fmt::format("'{}=={}.*'", wheel, cuda)};
}

/// With no GPU, any will do, to compile for one that is elsewhere.
int newest_usable_cuda() {
  const Gpu* gpu = find_gpu();
  if (gpu == nullptr) return kNewestCuda;
  return std::min(gpu->properties().cuda_version / 1000, kNewestCuda);
}

/// Sorted, and empty if there is no such folder.
std::set<fs::path> entries_of(const fs::path& folder) {
  std::error_code missing;
  return {fs::directory_iterator(folder, missing), fs::directory_iterator()};
}

/// A bare name leaves the search to the system's loader. Wheels come before it, so that PyTorch
/// gets the copy that it expects if it is imported later.
std::vector<fs::path> places_of(const Edition& edition) {
  const fs::path in_wheel = fs::path("nvidia") / edition.wheel_folder / "lib" / edition.file;
  std::vector<fs::path> places = {install_folder().parent_path() / in_wheel};
  if (const char* environment = std::getenv("VIRTUAL_ENV")) {
    for (const fs::path& python : entries_of(fs::path(environment) / "lib")) {
      const fs::path place = python / "site-packages" / in_wheel;
      if (is_directory(python / "site-packages") && place != places[0]) places.push_back(place);
    }
  }
  places.emplace_back(edition.file);
  const char* toolkit = std::getenv("CUDA_HOME");
  places.push_back(fs::path(toolkit ? toolkit : "/usr/local/cuda") / "lib64" / edition.file);
  return places;
}

bool is_loaded(const fs::path& file) {
  return dlopen(file.filename().c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr;
}

/// Each comes after those that it needs.
std::vector<fs::path> parts_of(const std::string& name, const fs::path& folder) {
  std::vector<fs::path> parts;
  if (name == "cudnn") {
    for (const char* part :
         {"graph", "heuristic", "engines_precompiled", "engines_runtime_compiled"}) {
      parts.push_back(folder / fmt::format("libcudnn_{}.so.9", part));
    }
  } else if (name == "nvrtc") {
    for (const fs::path& file : entries_of(folder)) {
      if (file.filename().string().starts_with("libnvrtc-builtins.so.")) parts.push_back(file);
    }
  }
  return parts;
}

/// NVRTC and cuDNN open their other parts by name. That finds nothing in a wheel, or the parts of
/// another version, unless the right ones are loaded already.
void load_parts(const std::string& name, void* handle) {
  const link_map* loaded = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) return;
  for (const fs::path& part : parts_of(name, fs::path(loaded->l_name).parent_path())) {
    // One that does not load is reported by the library, if it ever needs it.
    if (!is_loaded(part)) dlopen(part.c_str(), RTLD_LAZY | RTLD_LOCAL);
  }
}

/// A copy that the process has already comes first, since the parts of two copies would mix.
std::optional<Library> try_to_load(const std::string& name, int cuda,
                                   std::vector<std::string>& tried) {
  const Edition edition = edition_of(name, cuda);
  const auto places =
      is_loaded(edition.file) ? std::vector<fs::path>{edition.file} : places_of(edition);
  for (const fs::path& place : places) {
    if (void* handle = dlopen(place.c_str(), RTLD_NOW | RTLD_LOCAL)) {
      load_parts(name, handle);
      return Library(place);
    }
    const std::string reason = dlerror();
    std::error_code unreadable;
    tried.push_back(exists(place, unreadable) ? reason : place.string());
  }
  return std::nullopt;
}

/// Its file has one name for every CUDA, so only the loaded library can tell which it is for.
void complete_cudnn(const Library& cudnn, int newest) {
  std::size_t (*runtime_version)() = nullptr;
  cudnn.find(runtime_version, "cudnnGetCudartVersion");
  const int cuda = static_cast<int>(runtime_version() / 1000);
  require(cuda <= newest,
          "the cuDNN found is for CUDA {}, and the driver runs CUDA {}; in its place, "
          "pip install {}",
          cuda, newest, edition_of("cudnn", newest).requirement);
  // Some of its engines open these by name. It passes over them if these are missing.
  std::vector<std::string> tried;
  for (const char* name : {"nvrtc", "cublasLt"}) try_to_load(name, cuda, tried);
}

}  // namespace

Library load_nvidia_library(const std::string& name) {
  const int newest = newest_usable_cuda();
  require(newest >= kOldestCuda, "the driver runs CUDA {}, and {} is needed", newest, kOldestCuda);
  const bool is_cudnn = name == "cudnn";
  std::vector<std::string> tried;
  for (int cuda = newest; cuda >= (is_cudnn ? newest : kOldestCuda); --cuda) {
    if (const std::optional<Library> library = try_to_load(name, cuda, tried)) {
      if (is_cudnn) complete_cudnn(*library, newest);
      return *library;
    }
  }
  fail("tried {}; to get it, pip install {}", fmt::join(tried, ", "),
       edition_of(name, newest).requirement);
}

}  // namespace offramp
