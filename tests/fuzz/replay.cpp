// Gives a parser each file in a folder, and then seeded mutations of them, with no fuzzer.

#include <algorithm>
#include <filesystem>
#include <vector>

#include "support/error.h"
#include "support/files.h"
#include "targets.h"

namespace offramp::fuzz {
namespace {

namespace fs = std::filesystem;

void replay(const Target& target, const fs::path& folder, int count) {
  std::vector<fs::path> files(fs::directory_iterator(folder), {});
  std::ranges::sort(files);
  std::vector<Bytes> seeds;
  int accepted = 0;
  for (const fs::path& file : files) {
    accepted += target.accepts(seeds.emplace_back(map_file(file)).view()) ? 1 : 0;
  }
  fmt::print("accepted {} of {} seeds\n", accepted, seeds.size());

  accepted = 0;
  for (int number = 0; number < count; ++number) {
    Random random(number);
    std::string input(seeds.at(random() % seeds.size()).view());
    for (std::uint64_t left = random() % 3 + 1; left > 0; --left) target.mutate(input, random);
    // Before the parser runs, so that the last line names the mutation even after a crash.
    fmt::print(stderr, "mutation {}\n", number);
    accepted += target.accepts(input) ? 1 : 0;
  }
  fmt::print("accepted {} of {} mutations\n", accepted, count);
}

}  // namespace
}  // namespace offramp::fuzz

int main(int count, char** arguments) try {
  offramp::require(count == 4, "usage: offramp_fuzz_replay TARGET FOLDER MUTATIONS");
  offramp::fuzz::replay(offramp::fuzz::find_target(arguments[1]), arguments[2],
                        std::stoi(arguments[3]));
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
