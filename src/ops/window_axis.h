#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "ir/size.h"

namespace offramp::ops {

/// How a window slides along one axis. `Int` is a `Size`, or an integer once the sizes are known.
template <class Int = Size>
struct WindowAxis {
  Int kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  Int before = 0;  ///< The padding on either side.
  Int after = 0;

  /// The distance that one window covers, and that which so many neighbouring ones do.
  Int span() const { return (kernel - 1) * dilation + 1; }
  Int span(const Int& windows) const { return (windows - 1) * stride + span(); }

  /// How far a window can move within an input of that extent and its padding.
  Int travel(const Int& input) const { return before + input + after - span(); }

  /// How many windows fit there.
  Size count(const Size& input) const { return floor_div(travel(input), stride) + 1; }

  /// The least extent in which so many do.
  Int extent(const Int& windows) const { return span(windows) - before - after; }

  /// How far beyond the input the last of so many windows ends. It may be negative.
  Int overhang(const Int& input, const Int& windows) const {
    return span(windows) - before - input;
  }

  /// Where in the input an element of a window lies. The padding before it has negative places.
  template <class Index>
  Index place(const Index& window, const Index& tap) const {
    return window * stride + tap * dilation + -before;
  }

  /// How many elements of a window lie before that place.
  Int taps_before(const Int& window, const Int& end) const
    requires std::integral<Int>
  {
    return std::clamp<Int>((end - place<Int>(window, 0) + dilation - 1) / dilation, 0, kernel);
  }

  WindowAxis<std::int64_t> evaluate(const Bindings& sizes) const {
    return {kernel.evaluate(sizes), stride, dilation, before.evaluate(sizes),
            after.evaluate(sizes)};
  }
};

/// One spatial axis of anything that lists strides, dilations and pads for each.
template <class Window>
WindowAxis<> window_axis(const Window& op, std::size_t axis, const Size& kernel) {
  return {kernel, op.strides[axis], op.dilations[axis], op.pads_before[axis], op.pads_after[axis]};
}

/// The same, if it lists the kernel's extents too.
template <class Window>
WindowAxis<> window_axis(const Window& op, std::size_t axis) {
  return window_axis(op, axis, op.kernel[axis]);
}

}  // namespace offramp::ops
