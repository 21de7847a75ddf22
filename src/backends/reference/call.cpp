#include "backends/reference/call.h"

namespace offramp::reference {

Tensor Call::read_bytes(std::size_t index) const {
  return bit_width(dtype(index)) < 8 ? unpacked(input(index)) : input(index);
}

Tensor Call::write_bytes(std::size_t index) {
  const DType dtype = node_.output(index)->dtype();
  return output_as(index, bit_width(dtype) < 8 ? DType::UInt8 : dtype);
}

Tensor Call::output_as(std::size_t index, DType dtype) {
  Tensor target = output(index);
  if (target.dtype() == dtype) return target;
  return pending_.emplace_back(Tensor(dtype, target.shape()), target).first;
}

void Call::finish() {
  for (const auto& [draft, target] : pending_) {
    if (draft.dtype() == DType::UInt8) {
      pack(draft, target);
    } else {
      convert_elements(draft, target);
    }
  }
}

}  // namespace offramp::reference
