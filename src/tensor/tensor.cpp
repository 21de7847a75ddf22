#include "offramp/tensor.h"

#include <cstdlib>

#include "support/error.h"
#include "support/pages.h"
#include "tensor/dtype.h"

namespace offramp {

Tensor::Tensor(DType dtype, Dims shape) : Tensor(dtype, std::move(shape), nullptr) {
  constexpr std::size_t kAlignment = 64;
  data_ = std::aligned_alloc(kAlignment, (byte_count() / kAlignment + 1) * kAlignment);
  if (data_ == nullptr) fail("out of host memory: {} were needed", byte_size(byte_count()));
  owner_ = std::shared_ptr<void>(data_, std::free);
  prefer_huge_pages(data_, byte_count());
}

Tensor::Tensor(DType dtype, Dims shape, void* data, Device device,
               std::shared_ptr<const void> owner)
    : dtype_(dtype),
      shape_(std::move(shape)),
      element_count_(offramp::element_count(shape_)),
      device_(device),
      data_(data),
      owner_(std::move(owner)) {}

std::size_t Tensor::byte_count() const { return (element_count_ * bit_width(dtype_) + 7) / 8; }

Tensor Tensor::reshaped(Dims shape) const {
  Tensor result(dtype_, std::move(shape), data_, device_, owner_);
  require(result.element_count_ == element_count_, "cannot reshape {} to {}", shape_,
          result.shape_);
  return result;
}

}  // namespace offramp
