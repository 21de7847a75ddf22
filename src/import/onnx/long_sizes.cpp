#include "import/onnx/long_sizes.h"

#include <algorithm>

#include "ops/sizes.h"

namespace offramp::onnx {
namespace {

bool is_long(const Size& size) {
  constexpr std::size_t kMaxLetters = 256;
  return !size.is_constant() && to_text(size).size() > kMaxLetters;
}

}  // namespace

bool LongSizes::are_in(const Value* x) {
  const auto* sizes = produced_by<ops::Sizes>(x);
  return std::ranges::any_of(sizes != nullptr ? sizes->values : x->shape(), is_long);
}

const Value* LongSizes::named(Builder& b, const Value* x) {
  const auto* sizes = produced_by<ops::Sizes>(x);
  Shape all = sizes != nullptr ? sizes->values : x->shape();
  for (Size& size : all) {
    if (!is_long(size)) continue;
    // No symbol is negative.
    const bool is_natural =
        sizes == nullptr || symbols_.contains(to_text(size)) || b.symbols().known_at_most(0, size);
    size = is_natural ? name(b, size) : name(b, max(size, 0)) - name(b, max(-size, 0));
  }
  return sizes != nullptr ? b.sizes(all, sizes->shape, sizes->dtype) : b.reshape(x, all);
}

Size LongSizes::name(Builder& b, const Size& natural) {
  const auto [known, is_new] = symbols_.try_emplace(to_text(natural));
  if (!is_new) return known->second;
  const Bounds bounds = b.symbols().bounds(natural);
  const auto clamped = [](double bound) {
    return static_cast<std::int64_t>(std::clamp<double>(bound, 0, kMaxExtent));
  };
  known->second = b.symbols().fresh("length", {clamped(bounds.min), clamped(bounds.max)});
  b.apply(ops::ReadSizes{{{to_text(known->second)}}}, {b.size(natural)});
  return known->second;
}

}  // namespace offramp::onnx
