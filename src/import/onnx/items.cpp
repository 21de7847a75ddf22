#include "import/onnx/items.h"

#include "ops/builder.h"
#include "ops/control.h"

namespace offramp::onnx {

std::string_view kind_of(const Item& item) {
  if (std::holds_alternative<const Value*>(item)) return "a tensor";
  if (std::holds_alternative<Sequence>(item)) return "a sequence";
  return std::holds_alternative<Optional>(item) ? "an optional" : "an empty optional";
}

const Value* to_tensor(const Item& item, std::string_view what) {
  if (const auto* value = std::get_if<const Value*>(&item)) return *value;
  fail("{} must be a tensor, but is {}", what, kind_of(item));
}

Values to_tensors(const Items& items, std::string_view what) {
  Values values;
  for (const Item& item : items) values.push_back(to_tensor(item, what));
  return values;
}

Item content_of(const Item& item) {
  const auto* optional = std::get_if<Optional>(&item);
  if (optional == nullptr) return item;
  return std::visit([](const auto& content) { return Item(content); }, optional->content);
}

const Value* presence_of(Builder& b, const Item& item) {
  if (const auto* optional = std::get_if<Optional>(&item)) return optional->is_present;
  return b.scalar(std::holds_alternative<Nothing>(item) ? 0 : 1, DType::Bool);
}

Item expecting(Builder& b, Item item, const Value* condition, const std::string& complaint) {
  if (ops::known_truth(condition) == true) return item;
  const auto guard = [&](const Value*& x) { x = b.call(ops::Expect{complaint}, {x, condition}); };
  if (auto* tensor = std::get_if<const Value*>(&item)) guard(*tensor);
  if (auto* optional = std::get_if<Optional>(&item)) guard(optional->is_present);
  if (auto* sequence = std::get_if<Sequence>(&item)) {
    for (const Value*& tensor : sequence->tail) guard(tensor);
    if (sequence->head) {
      guard(sequence->head->elements);
      guard(sequence->head->shapes);
      sequence->head->cut.reset();
    }
  }
  return item;
}

}  // namespace offramp::onnx
