#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

// What an operator states about itself, so that passes and back ends need no lists of operators.
// What it leaves out is not assumed.

namespace offramp {

/// What an operand is to its operator.
enum class Role {
  Data,
  Weight,       ///< It multiplies the data, or is the bias of that product.
  Selector,     ///< Indices, or a condition.
  Coordinates,  ///< Places between elements, as floats that must not be rounded.
  Mask,         ///< It hides some of the data, and so may hold infinities.
  Setting,      ///< A few numbers that keep their type when the data is narrowed.
};

/// An operand that holds places in the first one, each of which must lie within it.
struct Indexing {
  std::size_t operand = 1;
  std::int64_t axis = 0;
  bool has_coordinates = false;  ///< Whether its last axis lists places on `axis` and the next.
  bool wraps = false;            ///< Whether a negative place counts from the end.
};

struct Facts {
  /// Each element of the result comes from the operands' elements at its own position.
  bool is_elementwise = false;

  /// Each element of the result is an element of a `Data` operand.
  bool moves_data = false;

  /// It moves the elements of its only operand, each to places that the shapes and fields give.
  bool is_view = false;

  /// A product, a convolution, attention, a softmax or a norm. Its result is an activation, whose
  /// range and purpose say nothing about those of its operands.
  bool is_layer = false;

  /// It computes well in 16 bits, on values that fit.
  bool suits_16_bits = false;

  std::optional<Indexing> indexing = std::nullopt;
};

inline constexpr Facts kElementwise = {.is_elementwise = true, .suits_16_bits = true};
inline constexpr Facts kMovement = {.moves_data = true, .suits_16_bits = true};
inline constexpr Facts kView = {.moves_data = true, .is_view = true, .suits_16_bits = true};
inline constexpr Facts kLayer = {.is_layer = true, .suits_16_bits = true};

}  // namespace offramp
