#include "compiler/cache/toolchain.h"

#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "backends/cuda/cuda.h"
#include "backends/cuda/run/nvrtc.h"
#include "backends/tensorrt/tensorrt.h"

namespace offramp {
namespace {

namespace fs = std::filesystem;

using Visitor = std::function<void(const dl_phdr_info&)>;

void for_each_loaded_library(Visitor visit) {
  const auto call = [](dl_phdr_info* library, std::size_t /*size*/, void* visitor) {
    (*static_cast<Visitor*>(visitor))(*library);
    return 0;
  };
  dl_iterate_phdr(call, &visit);
}

bool has_prefix(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

/// The notes that the linker wrote into Offramp's library, among which is a hash of all its code.
std::string build_identity() {
  const auto here = reinterpret_cast<ElfW(Addr)>(&build_identity);
  std::string notes;
  for_each_loaded_library([&](const dl_phdr_info& library) {
    const std::span segments(library.dlpi_phdr, library.dlpi_phnum);
    const auto holds_this = [&](const ElfW(Phdr) & segment) {
      return here - (library.dlpi_addr + segment.p_vaddr) < segment.p_memsz;
    };
    if (std::ranges::none_of(segments, holds_this)) return;
    for (const ElfW(Phdr) & segment : segments) {
      if (segment.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      const auto* start = reinterpret_cast<const char*>(library.dlpi_addr + segment.p_vaddr);
      notes.append(start, segment.p_memsz);
    }
  });
  return fmt::format("{} {:016x}", OFFRAMP_VERSION, hash_bytes(notes));
}

/// Each variable of ours counts unless it is known not to.
std::set<std::string> steering_variables() {
  std::set<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (has_prefix(*entry, {"OFFRAMP_", "NVIDIA_TF32_OVERRIDE=", "CUDA_HOME=", "TENSORRT_ROOT="}) &&
        !has_prefix(*entry, {"OFFRAMP_LOG=", "OFFRAMP_CACHE_DIR="})) {
      variables.insert(*entry);
    }
  }
  return variables;
}

std::string version_of(const Backend& backend, const Options& options) {
  if (backend.name() == cuda::kName) return cuda::describe_nvrtc();
  if (backend.name() != tensorrt::kName) return "";
  return tensorrt::library_name(tensorrt::find_driver(options.tensorrt_driver)->info());
}

/// In whole seconds, since a container's image keeps no more.
std::string stamp_of(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return "";
  return fmt::format("{} {}", status.st_size, status.st_mtim.tv_sec);
}

}  // namespace

std::string describe_toolchain(const Options& options, const Lineup& lineup) {
  std::string text =
      fmt::format("{}\n{}\n{}\n", build_identity(), steering_variables(), lineup.gpu);
  for (const auto& backend : lineup.backends) {
    text += fmt::format("{} {}\n", backend->name(), version_of(*backend, options));
  }
  if (lineup.here != nullptr) {
    const Gpu::Properties& gpu = lineup.here->properties();
    text += fmt::format("{} {} {} {} {}\n", gpu.name, gpu.capability, gpu.multiprocessors,
                        gpu.memory, gpu.cuda_version);
  }
  return text;
}

LibraryStamps stamp_loaded_libraries() {
  std::vector<fs::path> paths;
  for_each_loaded_library([&](const auto& library) { paths.emplace_back(library.dlpi_name); });
  LibraryStamps stamps;
  for (const fs::path& path : paths) {
    if (has_prefix(path.filename().string(), {"libofframp_", "libcuda.", "libcublasLt", "libcudnn",
                                              "libnvrtc", "libnvinfer", "libtensorrt"})) {
      std::error_code ignored;
      const fs::path file = fs::weakly_canonical(path, ignored);
      stamps[file] = stamp_of(file);
    }
  }
  return stamps;
}

bool are_current(const LibraryStamps& stamps) {
  const LibraryStamps loaded = stamp_loaded_libraries();
  return std::ranges::all_of(stamps, [&](const auto& stamp) {
    const auto is_namesake = [&](const auto& other) {
      return fs::path(other.first).filename() == fs::path(stamp.first).filename();
    };
    return stamp_of(stamp.first) == stamp.second &&
           (loaded.contains(stamp.first) || std::ranges::none_of(loaded, is_namesake));
  });
}

}  // namespace offramp
