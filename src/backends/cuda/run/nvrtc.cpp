// NVIDIA's run-time compiler. Its few entry points are declared here, so that building needs no
// CUDA toolkit.

#include "backends/cuda/run/nvrtc.h"

#include <array>

#include "backends/backend.h"
#include "backends/cuda/arch.h"
#include "backends/cuda/run/kernel.h"
#include "device/nvidia_libraries.h"
#include "support/log.h"

namespace offramp::cuda {
namespace {

using Program = void*;

struct Nvrtc {
  int major = 0;
  int minor = 0;
  int (*create)(Program*, const char*, const char*, int, const char**, const char**) = nullptr;
  int (*destroy)(Program*) = nullptr;
  int (*compile)(Program, int, const char* const*) = nullptr;
  int (*log_size)(Program, std::size_t*) = nullptr;
  int (*log)(Program, char*) = nullptr;
  int (*binary_size)(Program, std::size_t*) = nullptr;
  int (*binary)(Program, char*) = nullptr;

  Nvrtc() {
    const Library library = load_nvidia_library("nvrtc");
    int (*version)(int*, int*) = nullptr;
    library.find(version, "nvrtcVersion");
    require(version(&major, &minor) == 0, "it does not tell its version");
    library.find(create, "nvrtcCreateProgram");
    library.find(destroy, "nvrtcDestroyProgram");
    library.find(compile, "nvrtcCompileProgram");
    library.find(log_size, "nvrtcGetProgramLogSize");
    library.find(log, "nvrtcGetProgramLog");
    library.find(binary_size, "nvrtcGetCUBINSize");
    library.find(binary, "nvrtcGetCUBIN");
  }
};

const Nvrtc& nvrtc() {
  try {
    static const Nvrtc functions;
    return functions;
  } catch (const Error& error) {
    fail<Unavailable>("NVRTC was not found ({})", error.what());
  }
}

std::string fetch(Program program, int (*size_of)(Program, std::size_t*),
                  int (*get)(Program, char*)) {
  std::size_t size = 0;
  require(size_of(program, &size) == 0, "NVRTC gave no result");
  std::string text(size, '\0');
  require(get(program, text.data()) == 0, "NVRTC gave no result");
  return text;
}

}  // namespace

std::string describe_nvrtc() { return fmt::format("NVRTC {}.{}", nvrtc().major, nvrtc().minor); }

int nvrtc_major_version() { return nvrtc().major; }

Bytes compile_source(const KernelImage& image, int capability) {
  const Nvrtc& api = nvrtc();
  log(LogLevel::Debug, "compiling the kernel {}", image.name);
  Program program = nullptr;
  std::vector<const char*> names;
  std::vector<const char*> texts;
  // They are views of literals, so they end in a zero.
  for (const auto& [name, text] : kernel_files()) {
    names.push_back(name.begin());
    texts.push_back(text.begin());
  }
  require(api.create(&program, image.source.c_str(), image.name.c_str(),
                     static_cast<int>(names.size()), texts.data(), names.data()) == 0,
          "NVRTC cannot create a program");
  const std::unique_ptr<Program, int (*)(Program*)> owner(&program, api.destroy);

  const std::string target = fmt::format("-arch=sm_{}{}", capability, arch_of(capability).suffix);
  const std::array options = {target.c_str(), "-std=c++17", "-default-device", "-w"};
  if (api.compile(program, options.size(), options.data()) != 0) {
    const std::string output = fetch(program, api.log_size, api.log);
    if (output.find("invalid value for --gpu-architecture") != std::string::npos) {
      fail<Unavailable>("{} cannot compile for sm{}", describe_nvrtc(), capability);
    }
    fail<BuildError>("NVRTC failed: {}", output.substr(0, output.find('\n')));
  }
  return Bytes(fetch(program, api.binary_size, api.binary));
}

}  // namespace offramp::cuda
