#include "backends/tensorrt/strict_fp32.h"

#include <cstdlib>

#include "helpers.h"

namespace offramp::tensorrt {
namespace {

constexpr const char* kVariable = "NVIDIA_TF32_OVERRIDE";

void expect_set_only_within_scope(const char* outside) {
  const Driver::Info rtx = {.is_rtx = true};
  for (int round = 0; round < 3; ++round) {
    {
      const StrictFp32 outer(rtx);
      {
        const StrictFp32 inner(rtx);
      }
      EXPECT_STREQ(std::getenv(kVariable), "0");
    }
    EXPECT_STREQ(std::getenv(kVariable), outside);
  }
}

TEST(StrictFp32, LeavesTheVariableAsItFoundIt) {
  unsetenv(kVariable);
  expect_set_only_within_scope(nullptr);
  setenv(kVariable, "1", /*replace=*/1);
  expect_set_only_within_scope("1");
  unsetenv(kVariable);
  expect_set_only_within_scope(nullptr);
}

}  // namespace
}  // namespace offramp::tensorrt
