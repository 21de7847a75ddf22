#include "tensor/fill.h"

#include <algorithm>
#include <cstdint>

namespace offramp {
namespace {

template <class Bits>
void fill_with(const Tensor& to, const Tensor& element) {
  std::fill_n(to.data<Bits>(), to.element_count(), *element.data<Bits>());
}

}  // namespace

void fill_elements(const Tensor& to, const Tensor& element) {
  switch (element.byte_count()) {
    case 1: return fill_with<std::uint8_t>(to, element);
    case 2: return fill_with<std::uint16_t>(to, element);
    case 4: return fill_with<std::uint32_t>(to, element);
    default: return fill_with<std::uint64_t>(to, element);
  }
}

}  // namespace offramp
