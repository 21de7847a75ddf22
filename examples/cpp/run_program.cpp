// Loads a compiled program, calls it on ones, and prints how each output starts.
//
//   cmake -S examples/cpp -B example -DCMAKE_PREFIX_PATH=WHERE_OFFRAMP_IS_INSTALLED
//   cmake --build example
//   example/run_program model.ofr [EXTENT]
//
// Each axis of an input whose extent varies gets EXTENT, or 1.

#include <offramp/offramp.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <span>

namespace {

constexpr std::size_t kMaxPrinted = 8;

/// Calls `use` with the tensor's elements, as a span of their type.
template <class Use>
void with_elements(const offramp::Tensor& tensor, const Use& use) {
  const auto count = static_cast<std::size_t>(tensor.element_count());
  switch (tensor.dtype()) {
    case offramp::DType::Float32: return use(std::span(tensor.data<float>(), count));
    case offramp::DType::Int32: return use(std::span(tensor.data<std::int32_t>(), count));
    case offramp::DType::Int64: return use(std::span(tensor.data<std::int64_t>(), count));
    default: throw offramp::Error("this example handles only float32, int32 and int64");
  }
}

offramp::Tensor ones_for(const offramp::Port& port, std::int64_t extent) {
  offramp::Dims shape = port.shape;
  std::ranges::replace(shape, -1, extent);
  offramp::Tensor tensor(port.dtype, shape);
  with_elements(tensor, [](auto elements) { std::ranges::fill(elements, 1); });
  return tensor;
}

}  // namespace

int main(int argc, char** argv) {
  const std::int64_t extent = argc == 3 ? std::strtoll(argv[2], nullptr, 10) : 1;
  if (argc < 2 || argc > 3 || extent < 1) {
    std::cerr << "usage: run_program MODEL.ofr [EXTENT]\n";
    return 2;
  }
  try {
    const offramp::Program program = offramp::load(argv[1]);
    offramp::NamedTensors inputs;
    for (const offramp::Port& port : program.inputs()) {
      inputs.emplace_back(port.name, ones_for(port, extent));
    }
    for (const auto& [name, tensor] : program.run(inputs)) {
      std::cout << name << ':';
      with_elements(tensor, [](auto elements) {
        for (const auto value : elements.first(std::min(elements.size(), kMaxPrinted))) {
          std::cout << ' ' << value;
        }
      });
      std::cout << '\n';
    }
  } catch (const offramp::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
