#include "import/onnx/forms.h"

#include <algorithm>
#include <ranges>

#include "import/onnx/packed.h"

namespace offramp::onnx {

Outside::Outside(const Symbols& symbols) {
  for (const auto& [name, range] : symbols.ranges()) names_.insert(names_.end(), name);
}

bool Outside::knows(const Size& size) const {
  std::set<std::string> names;
  size.collect_symbols(names);
  return std::ranges::all_of(names, [&](const auto& name) { return names_.contains(name); });
}

Form::Form(const Item& item, const Outside& outside)
    : is_optional_(std::holds_alternative<Optional>(item)) {
  const Item content = content_of(item);
  if (const auto* tensor = std::get_if<const Value*>(&content)) {
    kind_ = Kind::Tensor;
    types_ = {(*tensor)->type};
  } else if (const auto* sequence = std::get_if<Sequence>(&content)) {
    kind_ = sequence->head ? Kind::Packed : Kind::Listed;
    dtype_ = sequence->dtype;
    if (!sequence->head) types_ = types_of(sequence->tail);
    outline_ = outline_of(*sequence);
  }
  for (Type& type : types_) {
    std::ranges::replace_if(
        type.shape, [&](const Size& extent) { return !outside.knows(extent); }, 0);
  }
  if (!outline_.extents) return;
  for (std::optional<Size>& extent : *outline_.extents) {
    if (extent && !outside.knows(*extent)) extent.reset();
  }
}

Form Form::with(const Form& other) const {
  Form common = kind_ == Kind::Nothing ? other : *this;
  if (kind_ == Kind::Nothing || other.kind_ == Kind::Nothing) {
    common.is_optional_ = common.kind_ != Kind::Nothing;
    return common;
  }
  require((kind_ == Kind::Tensor) == (other.kind_ == Kind::Tensor),
          "whether it gives a tensor or a sequence is not known while compiling");
  common.is_optional_ = is_optional_ || other.is_optional_;
  if (kind_ == Kind::Tensor) return common;
  if (outline_.is_of_none && !other.outline_.is_of_none) common.dtype_ = other.dtype_;
  common.outline_ = common_outline(outline_, other.outline_);
  if (kind_ != other.kind_ ||
      !std::ranges::equal(types_, other.types_, {}, &Type::rank, &Type::rank)) {
    common.kind_ = Kind::Packed;
    common.types_.clear();
  }
  return common;
}

bool Form::is_laid_out_as(const Form& other) const {
  return kind_ == other.kind_ && is_optional_ == other.is_optional_ && dtype_ == other.dtype_;
}

Item Form::filler(Builder& b) const {
  Values zeros;
  for (const Type& type : types_) zeros.push_back(b.full(type.shape, 0, type.dtype));
  return kind_ == Kind::Tensor ? Item(zeros[0]) : Item(Sequence{dtype_, std::nullopt, zeros});
}

void Form::flatten(Builder& b, const Item& item, Values& tensors) const {
  if (kind_ == Kind::Nothing) return;
  if (is_optional_) tensors.push_back(presence_of(b, item));
  const Item content = std::holds_alternative<Nothing>(item) ? filler(b) : content_of(item);
  if (kind_ == Kind::Tensor) return tensors.push_back(std::get<const Value*>(content));
  const auto& sequence = std::get<Sequence>(content);
  if (kind_ == Kind::Listed) {
    tensors.insert(tensors.end(), sequence.tail.begin(), sequence.tail.end());
    return;
  }
  const auto [elements, shapes, outline, cut] =
      pack(b, outline_of(sequence).is_of_none ? Sequence{dtype_} : sequence);
  tensors.push_back(elements);
  tensors.push_back(outline_.extents ? with_width(b, shapes, std::ssize(*outline_.extents))
                                     : shapes);
}

Item Form::take(std::span<const Value* const>& tensors) const {
  if (kind_ == Kind::Nothing) return Nothing();
  const auto next = [&] { return std::exchange(tensors, tensors.subspan(1)).front(); };
  const Value* is_present = is_optional_ ? next() : nullptr;
  const auto give = [&](const auto& content) {
    return is_optional_ ? Item(Optional{is_present, content}) : Item(content);
  };
  if (kind_ == Kind::Tensor) return give(next());
  Sequence sequence = {dtype_};
  if (kind_ == Kind::Packed) sequence.head = Packed{next(), next(), outline_};
  while (sequence.tail.size() < types_.size()) sequence.tail.push_back(next());
  return give(sequence);
}

Forms forms_of(const Items& items, const Outside& outside) {
  Forms forms;
  for (const Item& item : items) forms.emplace_back(item, outside);
  return forms;
}

Forms common_forms(const Forms& ones, const Forms& others) {
  require(ones.size() == others.size(), "it gives {} where {} are needed",
          counted(others.size(), "value"), ones.size());
  Forms common;
  for (const Form& form : ones) common.push_back(form.with(others[common.size()]));
  return common;
}

Values flatten(Builder& b, const Forms& forms, const Items& items) {
  Values tensors;
  for (std::size_t index = 0; index < forms.size(); ++index) {
    forms[index].flatten(b, items.at(index), tensors);
  }
  return tensors;
}

Items take_items(const Forms& forms, std::span<const Value* const>& tensors) {
  Items items;
  for (const Form& form : forms) items.push_back(form.take(tensors));
  return items;
}

}  // namespace offramp::onnx
