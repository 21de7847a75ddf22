#include "harness.h"

#include <cmath>
#include <future>
#include <numbers>
#include <random>

#include "tensor/elements.h"

namespace offramp::cuda::testing {
namespace {

/// A few roundings of the result. TF32, or sums kept in 16 bits, would be beyond it.
double tolerance(DType dtype) {
  if (dtype == DType::Float16) return 1e-3;
  if (dtype == DType::BFloat16) return 8e-3;
  return dtype == DType::Float32 ? 2e-5 : 1e-12;
}

double activate(Activation activation, double x) {
  if (activation == Activation::None) return x;
  if (activation == Activation::Relu) return std::max(x, 0.0);
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

/// One caller's stream and memory.
class Caller {
 public:
  Caller(const Algorithm& algorithm, const Sample& sample) : sample_(sample) {
    for (std::size_t i = 0; i < sample.operands.size(); ++i) {
      addresses.operands.at(i) = upload(sample.operands[i], sample.misalignment);
    }
    if (!sample.bias.empty()) addresses.bias = upload(sample.bias);
    if (!sample.residual.empty()) addresses.residual = upload(sample.residual);
    addresses.result = upload(Numbers(sample.expected.size(), NAN));
    addresses.workspace = memory_.emplace_back(gpu_.allocate(algorithm.workspace_bytes())).get();
  }

  Stream stream() const { return stream_.get(); }

  void expect_the_result(const char* how) {
    const Tensor result(sample_.dtype, {std::ssize(sample_.expected)});
    gpu_.copy(result.data(), addresses.result, result.byte_count(), stream());
    gpu_.synchronize(stream());
    const Numbers actual = elements<double>(result);
    double largest = 0;
    double error = 0;
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const double difference = std::abs(actual[i] - sample_.expected[i]);
      largest = std::max(largest, std::abs(sample_.expected[i]));
      error = std::max(error, std::isnan(difference) ? HUGE_VAL : difference);
    }
    EXPECT_LE(error / largest, tolerance(sample_.dtype)) << how;
  }

  Algorithm::Addresses addresses;

 private:
  void* upload(const Numbers& numbers, std::size_t offset = 0) {
    const Tensor host = make_tensor(sample_.dtype, {std::ssize(numbers)}, numbers);
    void* memory = memory_.emplace_back(gpu_.allocate(offset + host.byte_count())).get();
    void* address = static_cast<std::byte*>(memory) + offset;
    gpu_.copy(address, host.data(), host.byte_count(), stream());
    gpu_.synchronize(stream());
    return address;
  }

  const Sample& sample_;
  Gpu& gpu_ = *find_gpu();
  std::shared_ptr<void> stream_ = gpu_.create_stream();
  std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace

Numbers draw(DType dtype, std::int64_t count, double spread) {
  static std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  std::normal_distribution<double> normal(0, spread);
  Numbers numbers(count);
  for (double& number : numbers) number = normal(random);
  return elements<double>(make_tensor(dtype, {count}, numbers));
}

void Sample::finish(const Epilogue& epilogue, std::int64_t columns) {
  if (epilogue.bias) bias = draw(dtype, columns);
  if (epilogue.residual) residual = draw(dtype, std::ssize(expected));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (epilogue.bias) expected[i] += bias[i % columns];
    if (epilogue.residual) expected[i] += residual[i];
    expected[i] = activate(epilogue.activation, expected[i]);
  }
}

void expect_agreement(const Algorithm& algorithm, const Sample& sample) {
  Caller capturing(algorithm, sample);
  const auto capture = [&] {
    return find_gpu()->capture([&](Stream stream) { algorithm.run(capturing.addresses, stream); });
  };
  const Gpu::Replay replay = std::async(std::launch::async, capture).get();
  replay(capturing.stream());
  capturing.expect_the_result("when captured");

  Caller first(algorithm, sample);
  Caller second(algorithm, sample);
  const auto run = [&](const Caller* caller) {
    const std::shared_ptr<void> current = find_gpu()->make_current();
    for (int i = 0; i < 3; ++i) algorithm.run(caller->addresses, caller->stream());
  };
  std::future<void> other = std::async(std::launch::async, run, &second);
  run(&first);
  other.get();
  first.expect_the_result("on the thread that found it");
  second.expect_the_result("on another thread");
}

std::vector<Epilogue> every_epilogue() {
  std::vector<Epilogue> result;
  for (const Activation activation : {Activation::None, Activation::Relu, Activation::GeluTanh}) {
    for (const bool residual : {false, true}) {
      for (const bool bias : {false, true}) result.push_back({bias, residual, activation});
    }
  }
  return result;
}

void LibraryTest::SetUp() {
  const std::string status = libraries().describe().at(library_);
  if (status.find("is not used") != std::string::npos) GTEST_SKIP() << status;
  current_ = find_gpu()->make_current();
}

}  // namespace offramp::cuda::testing
