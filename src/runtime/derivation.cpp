#include "runtime/derivation.h"

#include <algorithm>

#include "support/error.h"
#include "support/pages.h"
#include "support/parallel.h"
#include "tensor/elements.h"

namespace offramp {

std::size_t Derivation::byte_count() const {
  const std::size_t width = bit_width(from) / 8;
  require(width > 0 && bit_width(to) >= 8 && rows > 0 && !parts.empty(),
          "a derived constant has no whole elements");
  std::size_t count = 0;
  for (const Bytes& part : parts) {
    require(part.size() > 0 && part.size() % width == 0 && part.size() / width % rows == 0,
            "a part of a derived constant has no whole rows");
    count += part.size() / width;
  }
  return count * (bit_width(to) / 8);
}

Bytes Derivation::carry_out() const {
  const std::size_t size = byte_count();
  const auto has_gap = [](const Bytes& one, const Bytes& next) {
    return one.data() + one.size() != next.data();
  };
  if (from == to && rows == 1 && std::ranges::adjacent_find(parts, has_gap) == parts.end()) {
    return {{parts.front().data(), size}, std::make_shared<std::vector<Bytes>>(parts)};
  }
  const std::shared_ptr<void> memory = allocate_zeros(size);
  char* column = static_cast<char*>(memory.get());
  for (const Bytes& part : parts) {
    const std::size_t stride = part.size() / rows;
    const Dims row = {static_cast<std::int64_t>(stride * 8 / bit_width(from))};
    parallel_for(
        static_cast<std::int64_t>(rows), row[0], [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t index = begin; index < end; ++index) {
            convert_elements(Tensor(from, row, const_cast<char*>(part.data()) + index * stride),
                             Tensor(to, row, column + index * (size / rows)));
          }
        });
    column += offramp::byte_count(to, row);
  }
  return {{static_cast<const char*>(memory.get()), size}, memory};
}

}  // namespace offramp
