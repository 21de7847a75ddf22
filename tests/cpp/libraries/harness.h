#pragma once

#include <gtest/gtest.h>

#include "backends/cuda/libraries/libraries.h"

namespace offramp::cuda::testing {

using Numbers = std::vector<double>;

/// Numbers around zero that `dtype` holds exactly. Each call gives others.
Numbers draw(DType dtype, std::int64_t count, double spread = 1);

/// What an algorithm is given, and what plain loops make of it.
struct Sample {
  DType dtype;
  std::vector<Numbers> operands;
  Numbers expected;
  Numbers bias = {};
  Numbers residual = {};
  std::size_t misalignment = 0;  ///< In bytes, of the operands.

  /// Draws the epilogue's operands, and applies it to `expected`.
  void finish(const Epilogue& epilogue, std::int64_t columns);
};

/// Runs it directly, from several threads at once, and captured by a thread that has no handles.
void expect_agreement(const Algorithm& algorithm, const Sample& sample);

std::vector<Epilogue> every_epilogue();

/// Skips the test without a GPU, or without the library in that line of `Libraries::describe`.
class LibraryTest : public ::testing::Test {
 protected:
  explicit LibraryTest(std::size_t library) : library_(library) {}
  void SetUp() override;

  /// Checks the first few ranks.
  static void check(const Problem& problem, const Sample& sample, int ranks = 2) {
    for (int rank = 0; rank < ranks; ++rank) {
      SCOPED_TRACE("rank " + std::to_string(rank));
      const std::shared_ptr<const Algorithm> algorithm = libraries().find(problem, rank);
      EXPECT_TRUE(algorithm || rank > 0) << "the library has no algorithm";
      if (algorithm) expect_agreement(*algorithm, sample);
    }
  }

 private:
  std::size_t library_;
  std::shared_ptr<void> current_;
};

}  // namespace offramp::cuda::testing
