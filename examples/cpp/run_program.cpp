// Loads a compiled program, calls it on ones, and prints its outputs.
//
//   cmake -S examples/cpp -B example -DCMAKE_PREFIX_PATH=WHERE_OFFRAMP_IS_INSTALLED
//   cmake --build example
//   example/run_program model.ofr

#include <offramp/offramp.h>

#include <algorithm>
#include <iostream>
#include <span>

namespace {

std::span<float> floats_of(const offramp::Tensor& tensor) {
  if (tensor.dtype() != offramp::DType::Float32) {
    throw offramp::Error("this example handles only float32");
  }
  return {tensor.data<float>(), static_cast<std::size_t>(tensor.element_count())};
}

offramp::Tensor ones_for(const offramp::Port& port) {
  offramp::Dims shape = port.shape;
  std::ranges::replace(shape, -1, 1);  // An extent that varies.
  offramp::Tensor tensor(port.dtype, shape);
  std::ranges::fill(floats_of(tensor), 1.0F);
  return tensor;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: run_program MODEL.ofr\n";
    return 2;
  }
  try {
    const offramp::Program program = offramp::load(argv[1]);
    offramp::NamedTensors inputs;
    for (const offramp::Port& port : program.inputs()) {
      inputs.emplace_back(port.name, ones_for(port));
    }
    for (const auto& [name, tensor] : program.run(inputs)) {
      std::cout << name << ':';
      for (const float value : floats_of(tensor)) std::cout << ' ' << value;
      std::cout << '\n';
    }
  } catch (const offramp::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
