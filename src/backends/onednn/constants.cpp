#include "backends/onednn/constants.h"

#include "backends/onednn/stored_weights.h"
#include "tensor/elements.h"

namespace offramp::onednn {

struct Constants::Forms {
  struct Packed {
    Description plain;
    Description wanted;
    Tensor floats;
  };

  Tensor source;  // So its address serves nothing else.
  std::mutex mutex;
  std::optional<Tensor> floats;
  std::vector<Packed> packed;
};

Constants::Forms& Constants::forms_of(const Value* constant) {
  using Place = std::tuple<const void*, DType, std::int64_t>;
  static auto& mutex = *new std::mutex;
  static auto& all = *new std::map<Place, std::weak_ptr<Forms>>;
  const std::scoped_lock lock(mutex);
  if (held_.empty()) std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Forms>& forms = held_[constant];
  if (forms) return *forms;
  const Tensor& source = constant->constant.value().tensor;
  std::weak_ptr<Forms>& known = all[{source.data(), source.dtype(), source.element_count()}];
  forms = known.lock();
  if (!forms) {
    known = forms = std::make_shared<Forms>();
    forms->source = source;
  }
  return *forms;
}

Tensor Constants::expanded(const Value* dequantized) {
  const std::scoped_lock lock(expanding_);
  if (!expanded_.contains(dequantized)) {
    const Tensor exact(DType::Float32, evaluate(dequantized->shape()));
    StoredWeights::of(dequantized).value().expand(exact.data<float>());
    expanded_[dequantized] = converted(converted(exact, dequantized->dtype()), DType::Float32);
  }
  return expanded_.at(dequantized);
}

Tensor Constants::floats(const Value* constant) {
  if (!constant->constant) return expanded(constant);
  Forms& forms = forms_of(constant);
  const std::scoped_lock lock(forms.mutex);
  if (!forms.floats) forms.floats = converted(forms.source, DType::Float32);
  return forms.floats->reshaped(evaluate(constant->shape()));
}

Tensor Constants::packed(const Value* constant, const Description& plain,
                         const Description& wanted) {
  if (plain == wanted) return floats(constant);
  Forms& forms = forms_of(constant);
  const std::scoped_lock lock(forms.mutex);
  for (const Forms::Packed& entry : forms.packed) {
    if (entry.plain == plain && entry.wanted == wanted) return entry.floats;
  }
  const Tensor source = converted(forms.source, DType::Float32);
  const Tensor result(DType::Float32, room_for(wanted));
  dnnl::memory from(plain, cpu(), source.data());
  dnnl::memory to(wanted, cpu(), result.data());
  dnnl::stream stream(cpu());
  dnnl::reorder(from, to).execute(stream, from, to);
  stream.wait();
  return forms.packed.emplace_back(Forms::Packed{plain, wanted, result}).floats;
}

std::optional<Description> Constants::known_arrangement(const Value* constant,
                                                        const Description& plain) {
  Forms& forms = forms_of(constant);
  const std::scoped_lock lock(forms.mutex);
  const auto found = std::ranges::find(forms.packed, plain, &Forms::Packed::plain);
  return found != forms.packed.end() ? std::optional(found->wanted) : std::nullopt;
}

}  // namespace offramp::onednn
