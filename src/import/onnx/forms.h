#pragma once

#include <set>
#include <span>

#include "import/onnx/items.h"
#include "ops/builder.h"

namespace offramp::onnx {

/// The sizes that are known around a branch or a loop. It is made before the body is.
class Outside {
 public:
  explicit Outside(const Symbols& symbols);

  bool knows(const Size& size) const;

 private:
  std::set<std::string> names_;
};

/// How an item is laid out in tensors, to pass through a branch or a loop.
class Form {
 public:
  Form(const Item& item, const Outside& outside);

  /// One that holds the items of both. Fails if one is a tensor and the other a sequence.
  Form with(const Form& other) const;

  /// Whether the two have the same tensors, though perhaps with other extents.
  bool is_laid_out_as(const Form& other) const;

  bool operator==(const Form&) const = default;

  /// Adds the tensors of an item that it holds.
  void flatten(Builder& b, const Item& item, Values& tensors) const;

  /// The inverse, which takes its tensors off the front.
  Item take(std::span<const Value* const>& tensors) const;

 private:
  enum class Kind { Nothing, Tensor, Listed, Packed };

  Item filler(Builder& b) const;

  Kind kind_ = Kind::Nothing;
  bool is_optional_ = false;
  DType dtype_ = DType::Float32;
  Types types_;  // Of the tensor or the list, with 0 for an extent that is not known outside.
  Outline outline_;
};

using Forms = std::vector<Form>;

Forms forms_of(const Items& items, const Outside& outside);

/// Fails unless there are as many of both.
Forms common_forms(const Forms& ones, const Forms& others);

Values flatten(Builder& b, const Forms& forms, const Items& items);

/// Takes the items off the front of `tensors`.
Items take_items(const Forms& forms, std::span<const Value* const>& tensors);

}  // namespace offramp::onnx
