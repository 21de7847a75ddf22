// This program is its own builder process, which is why `main` is here.

#include "backends/tensorrt/builder_process.h"

#include <unistd.h>

#include <csignal>

#include "backends/backend.h"
#include "helpers.h"

namespace offramp::tensorrt {
namespace {

class MisbehavingDriver final : public Driver {
 public:
  explicit MisbehavingDriver(const std::string& behaviour) : info_{behaviour} {}

  const Info& info() const override { return info_; }

  BuildResult build(const BuildRequest& /*request*/) override {
    if (info_.kind == "crashes") std::raise(SIGKILL);
    if (info_.kind == "hangs") pause();
    if (info_.kind == "refuses") fail("no tactic was found");
    const DType dtype = info_.kind == "disagrees" ? DType::Int32 : DType::Float32;
    return {Bytes(std::string("a plan")), {{dtype, {2}}}};
  }

  std::unique_ptr<Engine> load(const LoadRequest& /*request*/) override {
    fail("a builder loads nothing");
  }

  bool register_plugins(const std::string& /*path*/) override { return true; }

 private:
  Info info_;
};

std::string build_with(const std::string& behaviour, int seconds = 60) {
  const Driver::Info driver = {.builder_command = {"/proc/self/exe", "--builder", behaviour}};
  const BuildRequest request = {.network = {.outputs = {{"y", 0, DType::Float32, {2}, {"2"}}}}};
  try {
    return std::string(build_plan(driver, request, std::chrono::seconds(seconds)).plan.view());
  } catch (const BuildError& error) {
    return error.what();
  }
}

TEST(BuilderProcess, EveryKindOfFailureIsABuildErrorAndTheNextBuildWorks) {
  EXPECT_THAT(build_with("crashes"), HasSubstr("killed by signal 9"));
  EXPECT_THAT(build_with("hangs", 1), HasSubstr("did not finish in 1 s"));
  EXPECT_THAT(build_with("refuses"), HasSubstr("no tactic was found"));
  EXPECT_THAT(build_with("disagrees"), HasSubstr("int32[2], which should be float32[2]"));
  EXPECT_EQ(build_with("works"), "a plan");
}

}  // namespace
}  // namespace offramp::tensorrt

int main(int count, char** arguments) {
  if (count == 3 && std::string_view(arguments[1]) == "--builder") {
    offramp::tensorrt::MisbehavingDriver driver(arguments[2]);
    offramp::tensorrt::serve_builds(driver);
  }
  testing::InitGoogleMock(&count, arguments);
  return RUN_ALL_TESTS();
}
