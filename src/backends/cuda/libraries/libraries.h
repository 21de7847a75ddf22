#pragma once

#include <array>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "device/gpu.h"
#include "support/reflect.h"

// What cuBLASLt and cuDNN do for us. Sums are kept in float32 at least.

namespace offramp::cuda {

OFFRAMP_ENUM(Activation, None, Relu, GeluTanh);

/// What follows a product, in this order. Both operands have the result's type.
struct Epilogue {
  bool bias = false;      ///< One value for each column, or channel.
  bool residual = false;  ///< A tensor that lies like the result.
  Activation activation = Activation::None;
  OFFRAMP_FIELDS(bias, residual, activation);

  auto operator<=>(const Epilogue&) const = default;
};

// `Int` is a `Size` in a schedule, and a number in a call.

/// Strides count elements. One of `row` and `column` is 1, and `batch` may be 0.
template <class Int>
struct MatrixStridesOf {
  Int batch = 0;
  Int row = 0;
  Int column = 0;
  OFFRAMP_FIELDS(batch, row, column);

  auto operator<=>(const MatrixStridesOf&) const = default;
};

/// [batch, rows, depth] times [batch, depth, columns], giving dense [batch, rows, columns].
template <class Int>
struct MatrixProblemOf {
  DType dtype = DType::Float16;
  Int batch = 1;
  Int rows = 0;
  Int columns = 0;
  Int depth = 0;
  MatrixStridesOf<Int> left = {};
  MatrixStridesOf<Int> right = {};
  int alignment = 256;  ///< In bytes, of the two operands' addresses. All others have 256.
  Epilogue epilogue = {};
  bool allows_tf32 = false;
  OFFRAMP_FIELDS(dtype, batch, rows, columns, depth, left, right, alignment, epilogue, allows_tf32);

  auto operator<=>(const MatrixProblemOf&) const = default;
};

/// All tensors are dense, with two or three spatial axes.
template <class Int>
struct ConvolutionProblemOf {
  DType dtype = DType::Float16;
  std::vector<Int> input = {};    ///< [batch, spatial..., channels]
  std::vector<Int> filters = {};  ///< [out channels, kernel..., channels / groups]
  std::vector<Int> result = {};   ///< [batch, spatial..., out channels]
  Dims strides = {};
  Dims dilations = {};
  std::vector<Int> pads_before = {};
  std::vector<Int> pads_after = {};
  Epilogue epilogue = {};
  bool allows_tf32 = false;
  OFFRAMP_FIELDS(dtype, input, filters, result, strides, dilations, pads_before, pads_after,
                 epilogue, allows_tf32);

  auto operator<=>(const ConvolutionProblemOf&) const = default;
};

/// Gives dense [batch, queries, heads, depth], with no mask but a causal one.
template <class Int>
struct AttentionProblemOf {
  using Strides = std::array<Int, 3>;  ///< Of batch, head and token, in elements.

  DType dtype = DType::Float16;
  Int batch = 1;
  Int heads = 1;
  Int key_heads = 1;
  Int queries = 0;
  Int keys = 0;
  Int depth = 0;
  std::array<Strides, 3> strides = {};  ///< Of queries, keys and values, all aligned to 16 bytes.
  double scale = 1;
  bool causal = false;  ///< Query i sees the keys up to i.
  OFFRAMP_FIELDS(dtype, batch, heads, key_heads, queries, keys, depth, strides, scale, causal);

  auto operator<=>(const AttentionProblemOf&) const = default;
};

using MatrixStrides = MatrixStridesOf<std::int64_t>;
using MatrixProblem = MatrixProblemOf<std::int64_t>;
using ConvolutionProblem = ConvolutionProblemOf<std::int64_t>;
using AttentionProblem = AttentionProblemOf<std::int64_t>;
using Problem = std::variant<MatrixProblem, ConvolutionProblem, AttentionProblem>;

/// One algorithm for one problem. Many threads may run it at once, and a run may be captured.
/// It must outlive a graph that captured it.
class Algorithm {
 public:
  struct Addresses {
    std::array<void*, 3> operands = {};
    void* bias = nullptr;
    void* residual = nullptr;
    void* result = nullptr;
    void* workspace = nullptr;
  };

  virtual ~Algorithm() = default;
  virtual std::size_t workspace_bytes() const = 0;
  virtual void run(const Addresses& addresses, Stream stream) const = 0;

  /// Gives the calling thread what runs need of their own, which a capture could not allocate.
  virtual void prepare_thread() const {}

  /// The same kernel for its problem at other extents, with no search and no compiling. It fails
  /// if that kernel cannot take them.
  virtual std::shared_ptr<const Algorithm> resized(const Problem& problem) const = 0;
};

/// The GPU must be current, the thread must not be capturing, and no extent may be 0.
class Libraries {
 public:
  virtual ~Libraries() = default;

  /// The library's choice of that rank, counting from its best guess, or null if it has no more or
  /// is not installed. A choice that cannot be built gives way to the next, so two ranks may give
  /// one object. Answers are kept, so asking again is cheap.
  virtual std::shared_ptr<const Algorithm> find(const Problem& problem, int rank) = 0;

  /// The same, but a kernel that the library would compile for these extents gives way too.
  virtual std::shared_ptr<const Algorithm> find_precompiled(const Problem& problem, int rank) = 0;

  /// A line for each library: its version, or why it is missing.
  virtual std::vector<std::string> describe() = 0;
};

/// If they were left out of the build, or no GPU runs them, this finds nothing and says why.
Libraries& libraries();

}  // namespace offramp::cuda
