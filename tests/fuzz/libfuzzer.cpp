// libFuzzer's entry points. `--target=NAME` chooses the parser.

#include <algorithm>
#include <cstdint>
#include <span>

#include "targets.h"

namespace {

const offramp::fuzz::Target* target = nullptr;

}  // namespace

extern "C" {

std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t max_size);

int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  constexpr std::string_view kFlag = "--target=";
  std::string_view name;
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (argument.starts_with(kFlag)) name = argument.substr(kFlag.size());
  }
  target = &offramp::fuzz::find_target(name);
  return 0;
}

int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  target->accepts({data, size});
  return 0;
}

std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size,
                                    unsigned seed) {
  offramp::fuzz::Random random(seed);
  if (random() % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::string input(data, size);
  target->mutate(input, random);
  return input.copy(data, max_size);
}
}
