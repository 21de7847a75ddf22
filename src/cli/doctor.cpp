#include "backends/cuda/cuda.h"
#include "backends/onednn/onednn.h"
#include "backends/tensorrt/driver.h"
#include "cli/commands.h"
#include "compiler/compiled_model.h"
#include "ir/text/text.h"
#include "ops/operators.h"
#include "tensor/elements.h"

namespace offramp::cli {
namespace {

constexpr std::string_view kProbe = R"(graph {
  %x = input "x" : float32[2]
  %y = binary{kind=mul}(%x, %x)
  output "y" = %y
})";

/// Prints what `find` returns, or why it failed and what to do. Returns whether it succeeded.
bool check(std::string_view subject, const std::function<std::string()>& find,
           std::string_view remedy) {
  try {
    fmt::print("{:<18}ok       {}\n", subject, find());
    return true;
  } catch (const Error& error) {
    fmt::print("{:<18}missing  {}\n{:<27}{}\n", subject, error.what(), "", remedy);
    return false;
  }
}

std::string describe_gpu() {
  const Gpu* gpu = find_gpu();
  if (gpu == nullptr) throw Error(why_no_gpu());
  const Gpu::Properties& here = gpu->properties();
  return fmt::format("{}, sm{}, {}, driver for CUDA {}.{}", here.name, here.capability,
                     byte_size(here.memory), here.cuda_version / 1000,
                     here.cuda_version % 1000 / 10);
}

/// Finding a library proves little, so this builds a model, and runs it if there is a GPU.
std::string try_building(Options options, const std::string& library, std::string_view product) {
  const bool has_gpu = find_gpu() != nullptr;
  options.target = has_gpu ? "" : "sm89";
  options.require_full = true;
  const Program program =
      CompiledModel::compile(parse_graph(kProbe, operators()), options)->program();
  if (!has_gpu) return fmt::format("{} built {}", library, product);
  const NamedTensors outputs =
      program.run({{"x", make_tensor<float>(DType::Float32, {2}, {2, 3})}});
  require(elements<float>(outputs[0].second) == std::vector<float>{4, 9}, "{} gave a wrong result",
          library);
  return fmt::format("{} built {} and ran it", library, product);
}

std::string try_driver(const std::string& kind) {
  return try_building({.backends = {"tensorrt"}, .tensorrt_driver = kind},
                      tensorrt::library_name(tensorrt::find_driver(kind)->info()), "an engine");
}

std::string try_cuda() {
  std::vector<std::string> lines = cuda::describe_installation();
  lines[0] = try_building({.backends = {"cuda"}}, lines[0], "a kernel");
  return fmt::to_string(fmt::join(lines, fmt::format("\n{:<27}", "")));
}

}  // namespace

void doctor(const Request& /*request*/) {
  fmt::print("offramp {}\n", OFFRAMP_VERSION);
  const bool has_gpu =
      check("GPU", describe_gpu, "Install NVIDIA's driver, and check that nvidia-smi lists a GPU.");
  const bool has_cpp = check(
      "TensorRT, C++", [] { return try_driver("cpp"); },
      "Optional: build Offramp with TENSORRT_ROOT set to a TensorRT SDK.");
  const bool has_python = check(
      "TensorRT, Python", [] { return try_driver("python"); },
      "pip install tensorrt-rtx-cu12==1.6.1.120, and use the offramp command that pip installs.");
  const bool has_cuda = check("CUDA kernels", try_cuda,
                              "pip install nvidia-cuda-nvrtc, or install the CUDA toolkit.");
  check(
      "oneDNN", [] { return fmt::format("the {} back end loads", onednn::backend()->name()); },
      "pip install onednn-cpu-gomp onednn-devel-cpu-gomp, or on Arm get oneDNN 3 from the system, "
      "and install Offramp again.");
  if (has_cpp || has_python || has_cuda) {
    fmt::print("{}\n", has_gpu ? "Models run on the GPU."
                               : "Models run on the CPU. --target builds for a GPU elsewhere.");
  } else {
    fmt::print("Models run on the CPU.\n");
  }
}

}  // namespace offramp::cli
