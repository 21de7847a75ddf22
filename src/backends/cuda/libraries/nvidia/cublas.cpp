// cuBLASLt's matrices are column-major, so it is asked for the transposed result: its A is our
// right operand transposed, and its B our left one.

#include <cublasLt.h>

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>
#include <numeric>

#include "backends/cuda/libraries/nvidia/candidates.h"
#include "device/machine.h"
#include "device/nvidia_libraries.h"
#include "support/error.h"
#include "tensor/dtype.h"

namespace offramp::cuda {
namespace {

// What NVIDIA recommends for Hopper, whose needs are the largest.
constexpr std::uint64_t kMaxWorkspace = std::uint64_t{32} << 20;
constexpr int kMaxAlgorithms = 16;
constexpr std::int64_t kWidestLoad = 16;

struct Cublas {
  decltype(&cublasLtGetVersion) version = nullptr;
  decltype(&cublasLtGetStatusString) explain = nullptr;
  decltype(&cublasLtCreate) create = nullptr;
  decltype(&cublasLtMatrixLayoutCreate) create_layout = nullptr;
  decltype(&cublasLtMatrixLayoutSetAttribute) set_layout = nullptr;
  decltype(&cublasLtMatrixLayoutDestroy) destroy_layout = nullptr;
  decltype(&cublasLtMatmulDescCreate) create_operation = nullptr;
  decltype(&cublasLtMatmulDescSetAttribute) set_operation = nullptr;
  decltype(&cublasLtMatmulDescDestroy) destroy_operation = nullptr;
  decltype(&cublasLtMatmulPreferenceCreate) create_preference = nullptr;
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference = nullptr;
  decltype(&cublasLtMatmulPreferenceDestroy) destroy_preference = nullptr;
  decltype(&cublasLtMatmulAlgoGetHeuristic) guess = nullptr;
  decltype(&cublasLtMatmulAlgoCheck) vet = nullptr;
  decltype(&cublasLtMatmul) multiply = nullptr;

  Cublas() {
    const Library library = load_nvidia_library("cublasLt");
    library.find(version, "cublasLtGetVersion");
    library.find(explain, "cublasLtGetStatusString");
    library.find(create, "cublasLtCreate");
    library.find(create_layout, "cublasLtMatrixLayoutCreate");
    library.find(set_layout, "cublasLtMatrixLayoutSetAttribute");
    library.find(destroy_layout, "cublasLtMatrixLayoutDestroy");
    library.find(create_operation, "cublasLtMatmulDescCreate");
    library.find(set_operation, "cublasLtMatmulDescSetAttribute");
    library.find(destroy_operation, "cublasLtMatmulDescDestroy");
    library.find(create_preference, "cublasLtMatmulPreferenceCreate");
    library.find(set_preference, "cublasLtMatmulPreferenceSetAttribute");
    library.find(destroy_preference, "cublasLtMatmulPreferenceDestroy");
    library.find(guess, "cublasLtMatmulAlgoGetHeuristic");
    library.find(vet, "cublasLtMatmulAlgoCheck");
    library.find(multiply, "cublasLtMatmul");
  }

  /// The current GPU's. Threads may share it, since it holds no stream.
  cublasLtHandle_t handle() const {
    static auto& mutex = *new std::mutex;
    static auto& handles = *new std::map<const Gpu*, cublasLtHandle_t>;
    const std::scoped_lock lock(mutex);
    cublasLtHandle_t& handle = handles[&current_gpu()];
    if (handle == nullptr) check(create(&handle));
    return handle;
  }

  void check(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed: {}", explain(status));
  }
};

const Cublas& api() {
  static const Cublas functions;
  return functions;
}

/// A layout, an operation or a preference. They live on the host, so a capture may make them.
template <class Handle, auto kCreate, auto kSet, auto kDestroy>
class Descriptor {
 public:
  template <class... Args>
  explicit Descriptor(Args... args) {
    Handle handle = nullptr;
    api().check((api().*kCreate)(&handle, args...));
    owner_.reset(handle, api().*kDestroy);
  }

  Handle get() const { return owner_.get(); }

  /// cuBLASLt checks the value's size.
  template <class Value>
  void set(auto attribute, Value value) {
    api().check((api().*kSet)(get(), attribute, static_cast<const void*>(&value), sizeof value));
  }

 private:
  std::shared_ptr<std::remove_pointer_t<Handle>> owner_;
};

using MatrixLayout = Descriptor<cublasLtMatrixLayout_t, &Cublas::create_layout, &Cublas::set_layout,
                                &Cublas::destroy_layout>;
using Operation = Descriptor<cublasLtMatmulDesc_t, &Cublas::create_operation,
                             &Cublas::set_operation, &Cublas::destroy_operation>;
using Preference = Descriptor<cublasLtMatmulPreference_t, &Cublas::create_preference,
                              &Cublas::set_preference, &Cublas::destroy_preference>;

cudaDataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDA_R_16F;
    case DType::BFloat16: return CUDA_R_16BF;
    case DType::Float32: return CUDA_R_32F;
    case DType::Float64: return CUDA_R_64F;
    default: fail("cuBLASLt is given only floats of 16 bits or more");
  }
}

cublasLtEpilogue_t epilogue_of(const Epilogue& epilogue) {
  switch (epilogue.activation) {
    case Activation::Relu:
      return epilogue.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case Activation::GeluTanh:
      return epilogue.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    case Activation::None: break;
  }
  return epilogue.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

/// The transpose of one of our matrices.
struct Matrix {
  MatrixLayout layout;
  cublasOperation_t transform;
  std::int64_t alignment;  // In bytes, of the start and the end of every line.

  /// Whether a kernel that was chosen for `other` can read it in the same way.
  bool lies_like(const Matrix& other) const {
    return transform == other.transform && alignment >= other.alignment;
  }
};

Matrix transposed(const MatrixProblem& problem, std::int64_t rows, std::int64_t columns,
                  const MatrixStrides& strides) {
  // The stride along an extent of 1 means nothing.
  const bool row_major = columns == 1 || strides.column == 1;
  require(row_major || rows == 1 || strides.row == 1, "a matrix is dense along neither axis");
  const auto [lines, length] = row_major ? std::pair(rows, columns) : std::pair(columns, rows);
  const std::int64_t pitch = lines == 1 ? length : row_major ? strides.row : strides.column;
  require(pitch >= length, "the lines of a matrix overlap");
  require(std::max({problem.batch, lines, pitch}) <= std::numeric_limits<std::int32_t>::max(),
          "a matrix is too large for cuBLASLt");

  MatrixLayout layout(data_type(problem.dtype), length, lines, pitch);
  if (problem.batch > 1) {
    layout.set<std::int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int>(problem.batch));
    layout.set<std::int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, strides.batch);
  }
  const std::int64_t unit =
      std::gcd(std::gcd(length, pitch), problem.batch > 1 ? strides.batch : 0);
  return {layout, row_major ? CUBLAS_OP_N : CUBLAS_OP_T,
          std::gcd(unit * bit_width(problem.dtype) / 8, kWidestLoad)};
}

/// A problem in cuBLASLt's terms.
class Product {
 public:
  explicit Product(const MatrixProblem& problem)
      : problem_(problem),
        a_(transposed(problem, problem.depth, problem.columns, problem.right)),
        b_(transposed(problem, problem.rows, problem.depth, problem.left)),
        result_(transposed(problem, problem.rows, problem.columns,
                           {problem.rows * problem.columns, problem.columns, 1})) {}

  std::vector<cublasLtMatmulHeuristicResult_t> guesses() const {
    Preference preference;
    preference.set<std::uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
    preference.set<std::uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem_.alignment);
    preference.set<std::uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem_.alignment);
    // The other ways to split the depth round their partial sums to the result's type.
    preference.set<std::uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);

    std::vector<cublasLtMatmulHeuristicResult_t> results(kMaxAlgorithms);
    int count = 0;
    api().check(api().guess(api().handle(), operation(nullptr).get(), a_.layout.get(),
                            b_.layout.get(), result_.layout.get(), result_.layout.get(),
                            preference.get(), kMaxAlgorithms, results.data(), &count));
    results.resize(count);
    std::erase_if(results, [](const auto& guess) { return guess.state != CUBLAS_STATUS_SUCCESS; });
    return results;
  }

  /// An algorithm that was chosen for `other`, with the workspace that it needs here.
  cublasLtMatmulHeuristicResult_t adopt(const cublasLtMatmulAlgo_t& algorithm,
                                        const Product& other) const {
    // cuBLASLt's own check does not vouch for alignment.
    require(a_.lies_like(other.a_) && b_.lies_like(other.b_) && result_.lies_like(other.result_),
            "the matrices lie otherwise");
    cublasLtMatmulHeuristicResult_t choice = {};
    api().check(api().vet(api().handle(), operation(nullptr).get(), a_.layout.get(),
                          b_.layout.get(), result_.layout.get(), result_.layout.get(), &algorithm,
                          &choice));
    require(choice.workspaceSize <= kMaxWorkspace, "it needs {} of workspace",
            byte_size(choice.workspaceSize));
    choice.algo = algorithm;
    return choice;
  }

  void run(const cublasLtMatmulHeuristicResult_t& choice, const Algorithm::Addresses& at,
           Stream stream) const {
    const bool residual = problem_.epilogue.residual;
    const auto multiply = [&]<class Scale>(Scale alpha) {
      const Scale beta = residual ? 1 : 0;
      return api().multiply(api().handle(), operation(at.bias).get(), &alpha, at.operands[1],
                            a_.layout.get(), at.operands[0], b_.layout.get(), &beta,
                            residual ? at.residual : at.result, result_.layout.get(), at.result,
                            result_.layout.get(), &choice.algo, at.workspace, choice.workspaceSize,
                            static_cast<cudaStream_t>(stream));
    };
    api().check(problem_.dtype == DType::Float64 ? multiply(1.0) : multiply(1.0F));
  }

 private:
  /// It holds the bias's address, so each run has its own.
  Operation operation(const void* bias) const {
    const bool is_tf32 = problem_.allows_tf32 && problem_.dtype == DType::Float32;
    Operation result =
        problem_.dtype == DType::Float64
            ? Operation(CUBLAS_COMPUTE_64F, CUDA_R_64F)
            : Operation(is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
    result.set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, a_.transform);
    result.set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, b_.transform);
    result.set<std::uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(problem_.epilogue));
    if (problem_.epilogue.bias) result.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    return result;
  }

  MatrixProblem problem_;
  Matrix a_;
  Matrix b_;
  Matrix result_;
};

class CublasAlgorithm final : public Algorithm {
 public:
  CublasAlgorithm(Product product, const cublasLtMatmulHeuristicResult_t& choice)
      : product_(std::move(product)), choice_(choice) {}

  std::size_t workspace_bytes() const override { return choice_.workspaceSize; }

  void run(const Addresses& addresses, Stream stream) const override {
    product_.run(choice_, addresses, stream);
  }

  std::shared_ptr<const Algorithm> resized(const Problem& problem) const override {
    const Product product(std::get<MatrixProblem>(problem));
    return std::make_shared<CublasAlgorithm>(product, product.adopt(choice_.algo, product_));
  }

 private:
  Product product_;
  cublasLtMatmulHeuristicResult_t choice_;
};

}  // namespace

std::vector<Candidate> candidates(const MatrixProblem& problem) {
  const Product product(problem);
  std::vector<Candidate> result;
  for (const cublasLtMatmulHeuristicResult_t& guess : product.guesses()) {
    result.push_back({[=] { return std::make_shared<CublasAlgorithm>(product, guess); }});
  }
  return result;
}

std::string cublas_version() {
  api().handle();  // Only making one shows whether it takes this GPU.
  const std::size_t version = api().version();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace offramp::cuda
