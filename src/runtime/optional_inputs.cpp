#include "runtime/optional_inputs.h"

#include <algorithm>

#include "runtime/signature.h"
#include "tensor/elements.h"

namespace offramp {

bool OptionalInputs::are_in(const onnx::Convention& convention) {
  return !convention.defaults.empty() || !convention.weights.empty() ||
         std::ranges::any_of(convention.inputs, &onnx::Argument::is_optional);
}

OptionalInputs::OptionalInputs(const Graph& usual, const onnx::Convention& convention,
                               NamedTensors defaults)
    : ranges_(usual.symbols().ranges()), defaults_(std::move(defaults)) {
  const Signature signature(usual);
  ports_ = signature.inputs();
  while (types_.size() < ports_.size()) types_.push_back(signature.input_at(types_.size()).type);
  for (const auto& [name, tensor] : defaults_) ports_.push_back(port_of(name, type_of(tensor)));
  for (const Port& port : ports_) positions_.emplace(port.name, positions_.size());

  for (const onnx::Argument& input : convention.inputs) {
    if (!input.is_optional) continue;
    const std::size_t count = input.is_sequence ? 2 : 1;
    const auto presence = positions_.find(input.presence());
    require(presence != positions_.end() && presence->second >= count &&
                presence->second < types_.size(),
            "the model's calling convention is damaged: it has no input {}",
            in_quotes(input.presence()));
    optionals_.push_back({presence->second - count, presence->second, input.is_sequence});
  }
  weights_.insert(convention.weights.begin(), convention.weights.end());
  weights_.insert(convention.defaults.begin(), convention.defaults.end());
  for (const auto& [name, tensor] : defaults_) weights_.erase(name);
}

std::vector<Port> OptionalInputs::ports() const {
  std::vector<Port> ports;
  const std::span<const Port> all = ports_;
  for (const Optional& optional : optionals_) {
    std::ranges::copy(all.first(optional.presence + 1).subspan(optional.first),
                      std::back_inserter(ports));
  }
  std::ranges::copy(all.subspan(types_.size()), std::back_inserter(ports));
  return ports;
}

const Port* OptionalInputs::find(const std::string& name) const {
  const auto found = positions_.find(name);
  return found != positions_.end() ? &ports_[found->second] : nullptr;
}

void OptionalInputs::expect_no_weight(const NamedTensors& given) const {
  for (const auto& [name, tensor] : given) {
    if (!weights_.contains(name)) continue;
    fail(
        "input {} has an initializer, and was compiled as a weight\n"
        "  hint: to give it in calls, compile with its shape in the option shapes (--shape)",
        in_quotes(name));
  }
}

Bindings OptionalInputs::sizes_in(const std::vector<std::optional<Tensor>>& inputs) const {
  Bindings sizes;
  for (std::size_t index = 0; index < types_.size(); ++index) {
    const Shape& shape = types_[index].shape;
    const std::optional<Tensor>& input = inputs[index];
    for (std::size_t axis = 0; input && axis < std::min(shape.size(), input->shape().size());
         ++axis) {
      if (const auto name = shape[axis].as_symbol()) sizes.emplace(*name, input->shape()[axis]);
    }
  }
  return sizes;
}

// The graph reads nothing of an empty optional, but its extents must agree with the other inputs'.
void OptionalInputs::fill(const Optional& optional,
                          std::vector<std::optional<Tensor>>& inputs) const {
  const bool is_given = inputs[optional.first].has_value();
  if (!inputs[optional.presence]) {
    inputs[optional.presence] = make_tensor(DType::Bool, {}, Dims{is_given ? 1 : 0});
  }
  if (is_given || inputs[optional.presence - 1]) return;
  Bindings sizes = sizes_in(inputs);
  for (const auto& [name, range] : ranges_) {
    sizes.emplace(name,
                  std::clamp<std::int64_t>(optional.is_sequence ? 0 : 1, range.min, range.max));
  }
  for (std::size_t index = optional.first; index < optional.presence; ++index) {
    const Tensor& zeros =
        inputs[index].emplace(types_[index].dtype, evaluate(types_[index].shape, sizes));
    std::fill_n(zeros.data(), zeros.byte_count(), std::byte{0});
  }
}

std::vector<Tensor> OptionalInputs::arranged(const NamedTensors& given) const {
  expect_no_weight(given);
  std::vector<std::optional<Tensor>> inputs(ports_.size());
  std::vector<std::string_view> names;
  for (const auto& [name, tensor] : given) {
    if (const auto found = positions_.find(name); found != positions_.end()) {
      inputs[found->second] = tensor;
    }
    names.push_back(name);
  }
  const std::vector<std::optional<Tensor>> own = inputs;
  for (const Optional& optional : optionals_) fill(optional, inputs);
  bool gives_a_default = false;
  for (std::size_t index = 0; index < defaults_.size(); ++index) {
    std::optional<Tensor>& input = inputs[types_.size() + index];
    gives_a_default = gives_a_default || input;
    if (!input) input = defaults_[index].second;
  }

  std::vector<std::string_view> wanted;
  for (std::size_t index = 0; index < ports_.size(); ++index) {
    wanted.push_back(ports_[index].name);
    if (inputs[index] && !own[index]) names.push_back(ports_[index].name);
  }
  match_names(names, wanted, "input");
  inputs.resize(gives_a_default ? ports_.size() : types_.size());
  std::vector<Tensor> all;
  all.reserve(inputs.size());
  for (const std::optional<Tensor>& input : inputs) all.push_back(input.value());
  return all;
}

NamedTensors OptionalInputs::completed(const NamedTensors& given) const {
  NamedTensors named;
  for (const Tensor& input : arranged(given)) named.emplace_back(ports_[named.size()].name, input);
  return named;
}

}  // namespace offramp
