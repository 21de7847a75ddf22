#include "backends/tensorrt/invocation.h"

#include <algorithm>

#include "support/error.h"

namespace offramp::tensorrt {
namespace {

template <class Settings, class Test>
bool has_layer(const Conversion& conversion, const Test& test) {
  return std::ranges::any_of(conversion.network.layers, [&](const Layer& layer) {
    const auto* settings = std::get_if<Settings>(&layer.settings);
    return settings != nullptr && test(*settings);
  });
}

/// Writes `byte` over the start of a tensor, and tells later whether it is still there.
class Marker {
 public:
  Marker(const Tensor& tensor, char byte, Gpu& gpu, Stream stream)
      : tensor_(tensor),
        mark_(std::min(tensor.byte_count(), kBytes), byte),
        gpu_(gpu),
        stream_(stream) {
    gpu.copy(tensor.data(), mark_.data(), mark_.size(), stream);
    gpu.synchronize(stream);
  }

  bool remains() const {
    std::string found = mark_;
    gpu_.copy(found.data(), tensor_.data(), found.size(), stream_);
    gpu_.synchronize(stream_);
    return !mark_.empty() && found == mark_;
  }

 private:
  static constexpr std::size_t kBytes = 64;

  Tensor tensor_;
  std::string mark_;
  Gpu& gpu_;
  Stream stream_;
};

}  // namespace

std::int64_t set_sizes(Execution& execution, const Conversion& conversion, const Bindings& sizes,
                       std::span<const Tensor> outputs) {
  std::vector<Dims> shapes;
  for (const Shape& shape : conversion.input_shapes) shapes.push_back(evaluate(shape, sizes));
  // For an engine with a conditional, TensorRT's figure for the given shapes is garbage.
  const bool branches = has_layer<layers::Condition>(conversion, [](const auto&) { return true; });
  const Execution::Needs needs = execution.set_shapes(shapes, /*for_any_shape=*/branches);
  // If we disagreed, TensorRT would write outside our buffers.
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    require(needs.output_shapes.at(index) == outputs[index].shape(),
            "TensorRT gives {} the shape {}, where {} was expected",
            in_quotes(conversion.network.outputs[index].name), needs.output_shapes[index],
            outputs[index].shape());
  }
  return static_cast<std::int64_t>(needs.scratch_bytes);
}

void enqueue(Execution& execution, const Conversion& conversion, std::span<const Tensor> inputs,
             std::span<const Tensor> outputs, const Tensor& scratch, Stream stream) {
  std::vector<void*> addresses;
  for (const Tensor& input : inputs) addresses.push_back(input.data());
  // The inputs that only carry a size are empty, but TensorRT wants an address all the same.
  addresses.resize(conversion.input_shapes.size(), scratch.data());
  for (const Tensor& output : outputs) addresses.push_back(output.data());
  execution.enqueue(addresses, scratch, stream);
}

void try_out(Execution& execution, const Conversion& conversion, const Graph& region,
             const Bindings& sizes, Gpu& gpu) {
  const auto may_not_end = [](const layers::TripLimit& limit) {
    return limit.limit == layers::TripLimitKind::While;
  };
  if (has_layer<layers::TripLimit>(conversion, may_not_end)) return;

  const std::shared_ptr<void> stream = gpu.create_stream();
  const auto allocate = [&](const Value* value) {
    return allocate_tensor(value->dtype(), evaluate(value->shape(), sizes), &gpu);
  };
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  for (const Value* input : region.inputs()) {
    const std::vector<char> zeros(inputs.emplace_back(allocate(input)).byte_count());
    gpu.copy(inputs.back().data(), zeros.data(), zeros.size(), stream.get());
    gpu.synchronize(stream.get());
  }
  for (const Output& output : region.outputs()) outputs.push_back(allocate(output.value));
  if (std::ranges::count(outputs, 0, &Tensor::element_count) == std::ssize(outputs)) return;
  const std::int64_t bytes = set_sizes(execution, conversion, sizes, outputs);
  const Tensor scratch = allocate_tensor(DType::UInt8, {bytes}, &gpu);

  // One mark could be the very result, but not two.
  std::vector<int> missed(outputs.size());
  for (const char byte : {'\x5a', '\x3c'}) {
    std::vector<Marker> markers;
    markers.reserve(outputs.size());
    for (const Tensor& output : outputs) markers.emplace_back(output, byte, gpu, stream.get());
    enqueue(execution, conversion, inputs, outputs, scratch, stream.get());
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      missed[index] += markers[index].remains() ? 1 : 0;
      require(missed[index] < 2, "its engine never writes the output {}",
              in_quotes(region.outputs()[index].name));
    }
  }
}

}  // namespace offramp::tensorrt
