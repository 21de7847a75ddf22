#include "ops/signal.h"

#include <cmath>
#include <numbers>

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/formula.h"
#include "tensor/elements.h"

// TensorRT has no Fourier transform, so it multiplies by the transform's matrix.

namespace offramp::tensorrt {
namespace {

constexpr DType kReal = DType::Float32;
constexpr std::int64_t kMaxLength = 4096;

/// The cosines of 0, 1, 2 and so on parts of a turn.
Formula cosines(Net& net, const Size& parts) {
  if (!parts.is_constant()) {
    const Formula turns = Formula::counting(net, parts, kReal) / Formula::of(net, parts, kReal);
    // A GPU's cosine is most exact near zero.
    return ((turns - 0.5) * (2 * std::numbers::pi)).map(layers::UnaryOperation::Cos) * -1;
  }
  std::vector<double> values(parts.constant());
  for (std::size_t part = 0; part < values.size(); ++part) {
    const double turns = static_cast<double>(part) / static_cast<double>(values.size());
    values[part] = std::cos(2 * std::numbers::pi * turns);
  }
  return {net, net.constant(make_tensor(kReal, {parts.constant()}, values))};
}

Support check(const ops::Dft& op, const Node& /*node*/) {
  if (op.length.is_constant() && op.length.constant() > kMaxLength) {
    return declined("the length is {}, and a matrix pays only up to {}", op.length, kMaxLength);
  }
  return accepted();
}

NetTensors convert(const ops::Dft& op, const Node& /*node*/, Net& net) {
  const Formula x = Formula(net, net.input(0)).as(kReal);
  const Size signals = product(std::span(x.shape()).first(x.shape().size() - 2));
  const Size samples = x.shape().end()[-2];
  const Size parts = x.shape().back();
  const auto counting = [&](const Size& count, std::int64_t trailing) {
    return Formula::counting(net, count, DType::Int64, trailing);
  };

  // The matrix is [samples, parts, bins, parts], and all its entries are cosines: an imaginary
  // input turns by a quarter one way, and an imaginary output the other way.
  const Size turn = op.length * 4;
  const Formula whole_turn = Formula::of(net, turn, DType::Int64);
  const Formula quarters = (counting(parts, 2) - counting(2, 0)) * (op.inverse ? 1 : -1) + 4;
  const Formula angles = counting(samples, 3) * counting(op.bins, 1) * 4 +
                         quarters * Formula::of(net, op.length, DType::Int64);
  const Formula matrix = cosines(net, turn).rows(angles - angles / whole_turn * whole_turn);
  const Formula y =
      x.reshaped({signals, samples * parts}).times(matrix.reshaped({samples * parts, op.bins * 2}));
  return {y.reshaped(net.result().shape).as(net.result().dtype).tensor()};
}

}  // namespace

void add_signal(Converters& table) { table.add<ops::Dft>(check, convert); }

}  // namespace offramp::tensorrt
