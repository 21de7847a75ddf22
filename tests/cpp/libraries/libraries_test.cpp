#include <cmath>
#include <numeric>

#include "harness.h"
#include "tensor/dtype.h"

namespace offramp::cuda::testing {
namespace {

using Index = std::int64_t;

constexpr std::array kFloats = {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64};
constexpr Epilogue kEverything = {true, true, Activation::Relu};

std::string name_of(const Epilogue& epilogue) {
  constexpr std::array kActivations = {"", " relu", " gelu"};
  return std::string("epilogue:") + (epilogue.bias ? " bias" : "") +
         (epilogue.residual ? " residual" : "") +
         kActivations.at(static_cast<int>(epilogue.activation));
}

Sample sample_of(const MatrixProblem& p) {
  const auto at = [](const MatrixStrides& strides, Index batch, Index row, Index column) {
    return batch * strides.batch + row * strides.row + column * strides.column;
  };
  const Numbers left = draw(p.dtype, at(p.left, p.batch - 1, p.rows - 1, p.depth - 1) + 1);
  const Numbers right = draw(p.dtype, at(p.right, p.batch - 1, p.depth - 1, p.columns - 1) + 1,
                             1 / std::sqrt(p.depth));
  Sample sample = {p.dtype, {left, right}, Numbers(p.batch * p.rows * p.columns)};
  for (Index i = 0; i < std::ssize(sample.expected); ++i) {
    const Index batch = i / p.columns / p.rows;
    for (Index k = 0; k < p.depth; ++k) {
      sample.expected[i] += left[at(p.left, batch, i / p.columns % p.rows, k)] *
                            right[at(p.right, batch, k, i % p.columns)];
    }
  }
  sample.finish(p.epilogue, p.columns);
  sample.misalignment = p.alignment % 256;
  return sample;
}

Dims coordinates(Index flat, const Dims& extents) {
  Dims result(extents.size());
  for (Index axis = std::ssize(extents) - 1; axis >= 0; flat /= extents[axis--]) {
    result[axis] = flat % extents[axis];
  }
  return result;
}

Sample sample_of(const ConvolutionProblem& p) {
  const Dims kernel(p.filters.begin() + 1, p.filters.end() - 1);
  const Index taps = element_count(kernel);
  const Index depth = p.filters.back();
  const Index filters_per_group = p.filters.front() / (p.input.back() / depth);
  const Numbers x = draw(p.dtype, element_count(p.input));
  const Numbers w = draw(p.dtype, element_count(p.filters), 1 / std::sqrt(taps * depth));
  Sample sample = {p.dtype, {x, w}, Numbers(element_count(p.result))};
  for (Index i = 0; i < std::ssize(sample.expected); ++i) {
    const Dims place = coordinates(i, p.result);
    const Index filter = place.back();
    for (Index tap = 0; tap < taps; ++tap) {
      const Dims offset = coordinates(tap, kernel);
      Index pixel = place.front();
      bool inside = true;
      for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
        const Index source = place[axis + 1] * p.strides[axis] + offset[axis] * p.dilations[axis] -
                             p.pads_before[axis];
        inside = inside && source >= 0 && source < p.input[axis + 1];
        pixel = pixel * p.input[axis + 1] + source;
      }
      for (Index c = 0; inside && c < depth; ++c) {
        sample.expected[i] += x[pixel * p.input.back() + filter / filters_per_group * depth + c] *
                              w[(filter * taps + tap) * depth + c];
      }
    }
  }
  sample.finish(p.epilogue, p.result.back());
  return sample;
}

Sample sample_of(const AttentionProblem& p) {
  const auto at = [&](std::size_t operand, Index batch, Index head, Index token) {
    const auto [of_batch, of_head, of_token] = p.strides.at(operand);
    return batch * of_batch + head / (operand == 0 ? 1 : p.heads / p.key_heads) * of_head +
           token * of_token;
  };
  const Numbers q = draw(p.dtype, at(0, p.batch - 1, p.heads - 1, p.queries - 1) + p.depth);
  const Numbers k = draw(p.dtype, at(1, p.batch - 1, p.heads - 1, p.keys - 1) + p.depth);
  const Numbers v = draw(p.dtype, at(2, p.batch - 1, p.heads - 1, p.keys - 1) + p.depth);
  Sample sample = {p.dtype, {q, k, v}, {}};
  for (Index row = 0; row < p.batch * p.queries * p.heads; ++row) {
    const Index batch = row / p.heads / p.queries;
    const Index query = row / p.heads % p.queries;
    const Index head = row % p.heads;
    Numbers mixed(p.depth);
    double total = 0;
    for (Index key = 0; key < p.keys && (!p.causal || key <= query); ++key) {
      const double* queried = &q[at(0, batch, head, query)];
      const double* keyed = &k[at(1, batch, head, key)];
      const double* value = &v[at(2, batch, head, key)];
      const double weight =
          std::exp(p.scale * std::inner_product(queried, queried + p.depth, keyed, 0.0));
      total += weight;
      for (Index i = 0; i < p.depth; ++i) mixed[i] += weight * value[i];
    }
    for (const double sum : mixed) sample.expected.push_back(sum / total);
  }
  return sample;
}

template <std::size_t kLibrary>
class Fixture : public LibraryTest {
 protected:
  Fixture() : LibraryTest(kLibrary) {}

  static void check(const auto& problem, int ranks = 2) {
    LibraryTest::check(problem, sample_of(problem), ranks);
  }
};

using CublasProduct = Fixture<0>;
using CudnnAttention = Fixture<1>;

class CudnnConvolution : public Fixture<1> {
 protected:
  /// cuDNN need not fuse an epilogue into every convolution, but what it offers must be right.
  static void check_fused_too(ConvolutionProblem problem) {
    SCOPED_TRACE("filters " + ::testing::PrintToString(problem.filters));
    check(problem);
    problem.epilogue = kEverything;
    SCOPED_TRACE("fused");
    if (libraries().find(problem, 0)) check(problem);
  }
};

MatrixProblem product(Index rows, Index columns, Index depth, DType dtype = DType::Float16) {
  return {dtype, 1, rows, columns, depth, {0, depth, 1}, {0, columns, 1}};
}

TEST_F(CublasProduct, AppliesEveryEpilogue) {
  for (const Epilogue& epilogue : every_epilogue()) {
    SCOPED_TRACE(name_of(epilogue));
    MatrixProblem problem = product(40, 72, 64);
    problem.epilogue = epilogue;
    check(problem);
  }
}

TEST_F(CublasProduct, KeepsThePrecisionOfEveryTypeOverALongDepth) {
  for (const DType dtype : kFloats) {
    SCOPED_TRACE(to_text(dtype));
    MatrixProblem problem = product(16, 24, 4096, dtype);
    if (dtype != DType::Float64) problem.epilogue = kEverything;
    check(problem, 8);
  }
}

TEST_F(CublasProduct, TakesTransposedAndPaddedOperandsInBatches) {
  for (const MatrixStrides left : {MatrixStrides{2048, 48, 1}, {2048, 1, 32}, {0, 40, 1}}) {
    for (const MatrixStrides right : {MatrixStrides{2048, 24, 1}, {2048, 1, 56}, {0, 1, 40}}) {
      check(MatrixProblem{DType::Float16, 3, 24, 16, 40, left, right, 256, kEverything});
    }
  }
}

TEST_F(CublasProduct, TakesOddExtentsAtOddAddresses) {
  for (const auto& [rows, columns, depth] :
       {std::array{7, 13, 5}, {1, 33, 17}, {33, 1, 17}, {9, 11, 1}, {1, 1, 1}, {32, 32, 32}}) {
    SCOPED_TRACE(::testing::Message() << rows << " by " << columns << " over " << depth);
    MatrixProblem problem = product(rows, columns, depth);
    problem.alignment = 2;
    check(problem);
  }
}

TEST_F(CublasProduct, KeepsItsAnswersAndRunsOutOfThem) {
  EXPECT_EQ(libraries().find(product(8, 8, 8), 0), libraries().find(product(8, 8, 8), 0));
  EXPECT_EQ(libraries().find(product(8, 8, 8), 1000), nullptr);
  EXPECT_EQ(libraries().find(product(8, 8, 8, DType::Int32), 0), nullptr);
}

TEST_F(CublasProduct, LendsAKernelOnlyToMatricesThatAreAsAligned) {
  const auto algorithm = libraries().find_precompiled(product(40, 72, 64), 0);
  expect_agreement(*algorithm->resized(product(57, 72, 64)), sample_of(product(57, 72, 64)));
  EXPECT_ANY_THROW(algorithm->resized(product(40, 72, 63)));
}

ConvolutionProblem convolution(const Dims& input, const Dims& filters, Index stride = 1,
                               Index dilation = 1, Index before = 1, Index after = 1) {
  const std::size_t axes = input.size() - 2;
  Dims result = {input.front()};
  for (std::size_t axis = 1; axis <= axes; ++axis) {
    const Index reach = (filters[axis] - 1) * dilation + 1;
    result.push_back((input[axis] + before + after - reach) / stride + 1);
  }
  result.push_back(filters.front());
  const auto all = [&](Index value) { return Dims(axes, value); };
  return {DType::Float16, input,         filters,     result,
          all(stride),    all(dilation), all(before), all(after)};
}

TEST_F(CudnnConvolution, AppliesEveryEpilogue) {
  for (const Epilogue& epilogue : every_epilogue()) {
    SCOPED_TRACE(name_of(epilogue));
    ConvolutionProblem problem = convolution({2, 6, 7, 32}, {16, 3, 3, 32});
    problem.epilogue = epilogue;
    check(problem, 1);
  }
}

TEST_F(CudnnConvolution, KeepsThePrecisionOfEveryType) {
  for (const DType dtype : kFloats) {
    SCOPED_TRACE(to_text(dtype));
    ConvolutionProblem problem = convolution({1, 5, 5, 256}, {16, 3, 3, 256});
    problem.dtype = dtype;
    if (dtype == DType::Float64) {
      EXPECT_EQ(libraries().find(problem, 0), nullptr);
    } else {
      check_fused_too(problem);
    }
  }
}

TEST_F(CudnnConvolution, TakesStridesDilationsAndUnevenPads) {
  check_fused_too(convolution({2, 15, 13, 3}, {16, 7, 7, 3}, 2, 1, 3, 3));
  check_fused_too(convolution({1, 9, 11, 16}, {8, 3, 2, 16}, 1, 2, 2, 2));
  check_fused_too(convolution({1, 8, 8, 16}, {8, 3, 3, 16}, 2, 1, 0, 1));
  check_fused_too(convolution({2, 1, 1, 5}, {7, 1, 1, 5}, 1, 1, 0, 0));
}

TEST_F(CudnnConvolution, TakesGroups) {
  check_fused_too(convolution({2, 6, 6, 32}, {64, 3, 3, 8}));
  check_fused_too(convolution({2, 6, 6, 32}, {32, 3, 3, 1}));
  check_fused_too(convolution({1, 6, 6, 6}, {9, 3, 3, 2}));
}

TEST_F(CudnnConvolution, TakesThreeAxes) {
  check_fused_too(convolution({2, 4, 5, 6, 8}, {16, 3, 2, 3, 8}));
}

/// The operands lie as they do in the result of one product for all three.
AttentionProblem attention(Index heads, Index key_heads, Index queries, Index keys, Index depth) {
  const Index token = (heads + 2 * key_heads) * depth;
  const AttentionProblem::Strides strides = {std::max(queries, keys) * token, depth, token};
  return {
      DType::Float16,      2, heads, key_heads, queries, keys, depth, {strides, strides, strides},
      1 / std::sqrt(depth)};
}

TEST_F(CudnnAttention, TakesLengthsThatFillNoTile) { check(attention(3, 3, 37, 197, 64)); }

TEST_F(CudnnAttention, HidesLaterKeys) {
  for (const Index keys : {70, 150}) {
    AttentionProblem problem = attention(2, 2, 70, keys, 32);
    problem.causal = true;
    check(problem, 1);
  }
}

TEST_F(CudnnAttention, SharesKeysBetweenHeads) {
  AttentionProblem problem = attention(6, 2, 20, 20, 64);
  problem.dtype = DType::BFloat16;
  problem.causal = true;
  check(problem, 1);
}

TEST_F(CudnnAttention, ReadsACacheForOneQuery) {
  AttentionProblem problem = attention(9, 3, 1, 100, 64);
  problem.strides[1] = problem.strides[2] = {24576, 8192, 64};
  check(problem, 1);
}

TEST_F(CudnnAttention, RefusesFloat32) {
  AttentionProblem problem = attention(2, 2, 16, 16, 64);
  problem.dtype = DType::Float32;
  EXPECT_EQ(libraries().find(problem, 0), nullptr);
}

TEST(Libraries, FindNothingWithoutAGpuAndSayWhy) {
  if (find_gpu() != nullptr) GTEST_SKIP() << "there is a GPU";
  EXPECT_EQ(libraries().find(product(8, 8, 8), 0), nullptr);
  EXPECT_TRUE(libraries().describe().at(0).starts_with("cuBLASLt is not used: "));
}

}  // namespace
}  // namespace offramp::cuda::testing
