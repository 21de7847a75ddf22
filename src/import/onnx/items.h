#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/graph.h"

// A graph's values are all tensors. These are ONNX's other values, made of tensors.

namespace offramp::onnx {

/// What all the tensors of a sequence are known to have in common.
struct Outline {
  using Extents = std::vector<std::optional<Size>>;

  bool is_of_none = true;                         ///< The sequence is certain to be empty.
  std::optional<Extents> extents = std::nullopt;  ///< Nothing if even their ranks may differ.

  bool operator==(const Outline&) const = default;
};

/// Tensors whose number, or whose shapes, only a call can tell.
struct Packed {
  /// They are the consecutive slices of `whole`, all but the last of one `length`.
  struct Cut {
    const Value* whole = nullptr;
    std::int64_t axis = 0;
    Size length;
  };

  const Value* elements = nullptr;  ///< A vector, with those of each tensor in turn.
  const Value* shapes = nullptr;    ///< int64, with a row for each. -1 fills up a short row.
  Outline outline = {};
  std::optional<Cut> cut = std::nullopt;
};

/// The tensors of `head`, and then those of `tail`.
struct Sequence {
  DType dtype = DType::Float32;
  std::optional<Packed> head = std::nullopt;
  Values tail = {};
};

/// An optional that only a call can tell to be empty. If it is, its content means nothing.
struct Optional {
  const Value* is_present = nullptr;  ///< A bool of rank 0.
  std::variant<const Value*, Sequence> content;
};

/// An optional that is known to be empty, or an operand that is left out.
using Nothing = std::monostate;

/// What a name in a graph stands for. An optional that is known to hold something is that thing.
using Item = std::variant<Nothing, const Value*, Sequence, Optional>;
using Items = std::vector<Item>;

/// Such as "a tensor".
std::string_view kind_of(const Item& item);

/// Fails if the item is not a tensor. `what` names it in the error.
const Value* to_tensor(const Item& item, std::string_view what);
Values to_tensors(const Items& items, std::string_view what);

/// What an `Optional` holds. Any other item is its own content.
Item content_of(const Item& item);

/// Whether an optional holds something, as a bool of rank 0.
const Value* presence_of(Builder& b, const Item& item);

/// `item`, in a call that fails with `complaint` unless `condition` holds.
Item expecting(Builder& b, Item item, const Value* condition, const std::string& complaint);

}  // namespace offramp::onnx
