#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace offramp {

/// Element types. Those narrower than a byte are packed, the first element in the lowest bits.
enum class DType {
  Bool,
  Int2,
  Int4,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt2,
  UInt4,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float4E2M1,
  Float8E4M3,
  Float8E4M3Fnuz,
  Float8E5M2,
  Float8E5M2Fnuz,
  Float8E8M0,
  Float16,
  BFloat16,
  Float32,
  Float64,
};

enum class Device { Host, Gpu };

using Dims = std::vector<std::int64_t>;

/// A dense row-major array. Copying a Tensor shares its memory.
class Tensor {
 public:
  Tensor() = default;

  /// Allocates uninitialised host memory.
  Tensor(DType dtype, Dims shape);

  /// Wraps existing memory. If `owner` is null, the caller keeps the memory alive.
  Tensor(DType dtype, Dims shape, void* data, Device device = Device::Host,
         std::shared_ptr<const void> owner = nullptr);

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  Device device() const { return device_; }
  std::int64_t element_count() const { return element_count_; }
  std::size_t byte_count() const;

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

  /// The same memory under another shape with as many elements.
  Tensor reshaped(Dims shape) const;

 private:
  DType dtype_ = DType::Float32;
  Dims shape_ = {0};
  std::int64_t element_count_ = 0;
  Device device_ = Device::Host;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

}  // namespace offramp
