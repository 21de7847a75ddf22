#include "tensor/repeats.h"

#include "support/pages.h"
#include "tensor/elements.h"
#include "tensor/fill.h"

namespace offramp {

Tensor zeros(DType dtype, const Dims& shape) {
  const std::shared_ptr<void> memory = allocate_zeros(byte_count(dtype, shape));
  return {dtype, shape, memory.get(), Device::Host, memory};
}

Tensor without_repeats(const Tensor& tensor) {
  const std::size_t width = bit_width(tensor.dtype()) / 8;
  const std::string_view bytes = bytes_of(tensor);
  if (width == 0 || bytes.size() <= width || !bytes.starts_with(bytes.substr(width))) return tensor;
  return copy_of(Tensor(tensor.dtype(), {}, tensor.data()));
}

Tensor with_repeats(const Tensor& tensor, const Dims& shape) {
  if (tensor.shape() == shape) return tensor;
  Tensor result = zeros(tensor.dtype(), shape);
  if (!are_zeros(bytes_of(tensor))) fill_elements(result, tensor);
  return result;
}

}  // namespace offramp
