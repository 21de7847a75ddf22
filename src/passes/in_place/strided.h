#pragma once

#include <optional>

#include "ops/builder.h"

namespace offramp::passes {

/// Where the elements of a value lie in a state, counted in elements.
struct Strided {
  Shape shape;
  Shape strides;  ///< Positive, but for an extent of 1, where it may be 0.
  Size offset = 0;

  static Strided dense(const Shape& shape);

  /// What a reshape, a transpose or a slice makes of it. Nothing for any other operator, or if no
  /// such strides can tell.
  std::optional<Strided> after(const Op& op) const;

  /// The part that has that shape and starts there on `axis`.
  Strided part(const Shape& of_shape, std::int64_t axis, const Size& start) const;

  bool is_same_as(const Strided& other, const Symbols& symbols) const;

  /// Whether each element has a place of its own among the first `count`. False if strides vary.
  bool fits_in(const Size& count, const Symbols& symbols) const;
};

/// The view as a slice of `state`, reshaped and transposed. Null if it is none. `may_reshape` is
/// whether the state may be given another shape first.
const Value* slice_for(Builder& b, const Value* state, const Strided& view, bool may_reshape);

}  // namespace offramp::passes
