#include "module.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "backends/cuda/run/kernel.h"
#include "support/error.h"
#include "support/files.h"
#include "support/library.h"

namespace offramp::emulator {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFlags =
    "-std=c++17 -O0 -w -pipe -shared -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti -fwrapv "
    "-fno-asynchronous-unwind-tables -fno-zero-initialized-in-bss -fsanitize=alignment,bounds "
    "-fsanitize-undefined-trap-on-error -fmax-errors=3 -nostdlib";
constexpr std::string_view kLibraries = "-l:libm.so.6 -l:libc.so.6 -lgcc";

std::string with_included_files(std::string source) {
  constexpr std::string_view kInclude = "#include \"";
  for (std::size_t start = 0; (start = source.find(kInclude, start)) != std::string::npos;) {
    const std::size_t name = start + kInclude.size();
    const std::size_t end = source.find('"', name);
    source.replace(start, end + 1 - start,
                   cuda::kernel_files().at(source.substr(name, end - name)));
  }
  return source;
}

std::string adapted_source(const KernelImage& image) {
  std::string source = with_included_files(image.source);
  constexpr std::string_view kAwait = "void await_inputs() {}";
  const std::size_t await = source.find(kAwait);
  invariant(await != std::string::npos, "the prelude has an empty await_inputs");
  source.insert(await + kAwait.size() - 1, " emulator::machine->awaited_inputs = true; ");

  // Dynamic shared memory becomes static, now that its size is known.
  constexpr std::string_view kExtern = "extern ";
  if (const std::size_t start = source.find("extern __shared__"); start != std::string::npos) {
    source.replace(source.find("[]", start), 2, fmt::format("[{}]", image.shared_bytes));
    source.erase(start, kExtern.size());
  }
  return fmt::format(R"(#include "shim.cuh"
{}
extern "C" __attribute__((visibility("default"))) emulator::Module offramp_module() {{
  return emulator::Entry<{}>::module();
}}
)",
                     source, image.name);
}

std::uint64_t hash_of(std::string source) {
  source += kFlags;
  for (const char* header : {"interface.h", "shim.cuh", "shim_math.cuh"}) {
    source += map_file(fs::path(OFFRAMP_EMULATOR_SOURCES) / header).view();
  }
  return hash_bytes(source);
}

void compile(const std::string& source, const std::string& library) {
  // Other processes may want the same kernel at the same time.
  const std::string draft = fmt::format("{}.{}", library, gettid());
  const std::string command =
      fmt::format("'{}' {} -I'{}' '{}' -o '{}' {}", OFFRAMP_COMPILER, kFlags,
                  OFFRAMP_EMULATOR_SOURCES, source, draft, kLibraries);
  // NOLINTNEXTLINE(bugprone-command-processor)
  require(std::system(command.c_str()) == 0, "cannot compile {}", source);
  fs::rename(draft, library);
}

}  // namespace

LoadedKernel load_kernel(const KernelImage& image) {
  const std::string source = adapted_source(image);
  const std::string stem = fmt::format("{}/{:016x}", OFFRAMP_EMULATOR_CACHE, hash_of(source));
  if (!fs::exists(stem + ".so")) {
    fs::create_directories(OFFRAMP_EMULATOR_CACHE);
    write_file(stem + ".cpp", std::array<std::string_view, 1>{source});
    compile(stem + ".cpp", stem + ".so");
  }
  Module (*describe)() = nullptr;
  Library(stem + ".so").find(describe, "offramp_module");
  return {image.name, stem + ".cpp", describe()};
}

}  // namespace offramp::emulator
