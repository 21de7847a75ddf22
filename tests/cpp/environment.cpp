#include <gtest/gtest.h>

#include <cstdlib>

namespace {

/// A folder that cannot be made keeps nothing, so no build hides behind a hit.
struct NoDefaultCache : testing::Environment {
  void SetUp() override { setenv("OFFRAMP_CACHE_DIR", "/dev/null/cache", 1); }
};

const testing::Environment* const kRegistered =
    testing::AddGlobalTestEnvironment(new NoDefaultCache);

}  // namespace
