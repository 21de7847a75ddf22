#include "backends/onednn/constants.h"

#include <mutex>

#include "backends/onednn/stored_weights.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "tensor/elements.h"

namespace offramp::onednn {
namespace {

/// What a `Dequantize` of constants gives, before it is rounded to its type.
Tensor expanded(const Node& node) {
  const Dims shape = evaluate(node.output()->shape());
  if (const auto stored = StoredWeights::of(node.output())) {
    Tensor result(DType::Float32, shape);
    stored->expand(0, result.element_count() / stored->depth, result.data<float>());
    return result;
  }
  const auto operand = [&](std::size_t index) {
    return node.input(index)->constant.value().tensor;
  };
  Tensor result = converted(operand(0), DType::Float32);
  const std::vector<float> scales = elements<float>(operand(1));
  const std::vector<float> zeros =
      node.inputs.size() == 3 ? elements<float>(operand(2)) : std::vector<float>(scales.size());
  const std::int64_t run =
      scales.size() == 1
          ? result.element_count()
          : dense_strides(shape, row_major(std::ssize(shape)))[node.op.as<ops::Dequantize>()->axis];
  for (std::int64_t start = 0; start < result.element_count(); start += run) {
    const std::size_t entry = start / run % scales.size();
    for (float& x : std::span(result.data<float>() + start, run))
      x = (x - zeros[entry]) * scales[entry];
  }
  return result;
}

Tensor as_floats(const Value* constant) {
  return converted(constant->constant ? constant->constant->tensor
                                      : converted(expanded(*constant->producer), constant->dtype()),
                   DType::Float32);
}

Tensor as_signed(const Tensor& codes) {
  if (codes.dtype() == DType::Int8) return codes;
  Tensor result(DType::Int8, codes.shape());
  std::transform(codes.data(), codes.data() + codes.byte_count(), result.data(),
                 [](std::byte code) { return code ^ std::byte{0x80}; });
  return result;
}

}  // namespace

struct Constants::Forms {
  struct Packed {
    Description plain;
    Description wanted;
    Tensor elements;
  };

  Tensor source;  // So its address serves nothing else.
  std::mutex mutex;
  std::optional<Tensor> floats;
  std::map<std::int64_t, Tensor> column_totals;  // By the number of columns.
  std::vector<Packed> packed;
};

const Value* Constants::source_of(const Value* value) {
  if (value->constant) return value;
  while (produced_by<ops::Reshape>(value)) value = value->producer->input(0);
  const auto is_constant = [](const Value* x) { return x->constant.has_value(); };
  return produced_by<ops::Dequantize>(value) &&
                 std::ranges::all_of(value->producer->inputs, is_constant)
             ? value
             : nullptr;
}

Constants::Forms& Constants::forms_of(const Value* constant) {
  using Place = std::tuple<const void*, DType, std::int64_t>;
  static auto& mutex = *new std::mutex;
  static auto& all = *new std::map<Place, std::weak_ptr<Forms>>;
  const std::scoped_lock lock(mutex);
  if (held_.empty()) std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Forms>& forms = held_[constant];
  if (forms) return *forms;
  if (!constant->constant) return *(forms = std::make_shared<Forms>());
  const Tensor& source = constant->constant->tensor;
  std::weak_ptr<Forms>& known = all[{source.data(), source.dtype(), source.element_count()}];
  forms = known.lock();
  if (!forms) {
    known = forms = std::make_shared<Forms>();
    forms->source = source;
  }
  return *forms;
}

Tensor Constants::floats(const Value* constant) {
  Forms& forms = forms_of(constant);
  const std::scoped_lock lock(forms.mutex);
  if (!forms.floats) forms.floats = as_floats(constant);
  return forms.floats->reshaped(evaluate(constant->shape()));
}

Tensor Constants::packed(const Value* constant, const Description& plain,
                         const Description& wanted) {
  const bool are_codes = plain.get_data_type() == dnnl::memory::data_type::s8;
  if (plain == wanted && !are_codes) return floats(constant);
  Forms& forms = forms_of(constant);
  const std::scoped_lock lock(forms.mutex);
  for (const Forms::Packed& entry : forms.packed) {
    if (entry.plain == plain && entry.wanted == wanted) return entry.elements;
  }
  const Tensor source = are_codes ? as_signed(forms.source) : as_floats(constant);
  const Tensor result(DType::Float32, room_for(wanted));
  dnnl::memory from(plain, cpu(), source.data());
  dnnl::memory to(wanted, cpu(), result.data());
  dnnl::stream stream(cpu());
  dnnl::reorder(from, to).execute(stream, from, to);
  stream.wait();
  return forms.packed.emplace_back(Forms::Packed{plain, wanted, result}).elements;
}

Tensor Constants::column_totals(const Value* constant) {
  Forms& forms = forms_of(constant);
  const std::scoped_lock lock(forms.mutex);
  const std::int64_t columns = constant->shape().back().constant();
  if (!forms.column_totals.contains(columns)) {
    const Tensor codes = as_signed(forms.source);
    const Tensor totals(DType::Int32, {columns});
    const std::span sums(totals.data<std::uint32_t>(), columns);
    std::ranges::fill(sums, 0);
    for (std::int64_t start = 0; start < codes.element_count(); start += columns) {
      std::transform(sums.begin(), sums.end(), codes.data<std::int8_t>() + start, sums.begin(),
                     std::plus());
    }
    forms.column_totals[columns] = totals;
  }
  return forms.column_totals.at(columns);
}

std::optional<Description> Constants::known_arrangement(const Value* constant,
                                                        const Description& plain) {
  Forms& forms = forms_of(constant);
  const std::scoped_lock lock(forms.mutex);
  const auto found = std::ranges::find(forms.packed, plain, &Forms::Packed::plain);
  return found != forms.packed.end() ? std::optional(found->wanted) : std::nullopt;
}

}  // namespace offramp::onednn
