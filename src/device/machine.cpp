#include "device/machine.h"

#include "support/error.h"
#include "tensor/dtype.h"

namespace offramp {
namespace {

struct Search {
  Machine* machine = nullptr;
  std::string why_not;

  Search() {
    try {
      machine = create_cuda_machine().release();
    } catch (const Error& error) {
      why_not = fmt::format("no NVIDIA GPU was found ({})", error.what());
    }
  }
};

// Never destroyed, so that tensors may outlive everything else.
Search& search() {
  static Search& result = *new Search;
  return result;
}

Machine& machine() {
  require(search().machine != nullptr, "{}", search().why_not);
  return *search().machine;
}

}  // namespace

Gpu& chosen_gpu(std::int64_t index) {
  try {
    const int count = machine().count();
    require(index >= 0 && index < count, "this process sees {}, counted from 0",
            counted(count, "GPU"));
    return machine().gpu(static_cast<int>(index));
  } catch (const Error& error) {
    fail<OptionError>("device is {}, but {}", index, error.what());
  }
}

Gpu* find_gpu(int index) {
  if (search().machine == nullptr) return nullptr;
  try {
    return &chosen_gpu(index);
  } catch (const OptionError&) {
    return nullptr;
  }
}

std::string why_no_gpu() {
  try {
    machine().gpu(0);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

Gpu& current_gpu() { return machine().gpu(machine().current()); }

std::optional<int> gpu_holding(const Tensor& tensor) {
  if (tensor.device() != Device::Gpu || search().machine == nullptr) return std::nullopt;
  return machine().holder_of(tensor.data());
}

void substitute_machine(Machine* machine) { search().machine = machine; }

Tensor allocate_tensor(DType dtype, const Dims& shape, Gpu* gpu) {
  if (gpu == nullptr) return {dtype, shape};
  std::shared_ptr<void> memory = gpu->allocate(byte_count(dtype, shape));
  void* data = memory.get();
  return {dtype, shape, data, Device::Gpu, std::move(memory)};
}

}  // namespace offramp
