// The calls of a program and of its contexts.

#include "bindings/arrays.h"
#include "bindings/call.h"
#include "bindings/convention.h"
#include "bindings/memory_screen.h"
#include "bindings/warm_up.h"
#include "runtime/optional_inputs.h"

namespace offramp::python {
namespace {

std::size_t position_of(nb::handle name, const std::vector<nb::object>& names) {
  return std::ranges::find_if(names, [&](nb::handle x) { return x.equal(name); }) - names.begin();
}

class Caller {
 public:
  Caller(std::shared_ptr<CompiledModel> model, Convention convention, nb::object rules)
      : model_(std::move(model)),
        only_launches_(only_launches(*model_)),
        inputs_(model_->inputs()),
        optional_(model_->optional_inputs()),
        convention_(std::move(convention)),
        rules_(std::move(rules)),
        screen_(rules_) {
    for (const Port& port : inputs_) input_names_.push_back(nb::cast(port.name));
    for (const Port& port : model_->outputs()) output_names_.push_back(nb::cast(port.name));
    for (const auto [input, output] : convention_.mutated) {
      const CallFrame::Shared pair = {position_of(input, input_names_),
                                      position_of(output, output_names_)};
      if (pair.input < input_names_.size() && pair.output < output_names_.size())
        mutated_.push_back(pair);
    }
    warm_up(*model_);
  }

  nb::object call(const nb::tuple& args, const nb::dict& kwargs) const {
    const nb::dict inputs = convention_.inputs_of(args, kwargs);
    if (!screen_.passes(inputs)) rules_.attr("check")(rules_.attr("copied")(inputs));
    return convention_.result_of(inputs, run_checked(inputs, nullptr, mutated_));
  }

  /// On the `context`, or if that is null on an executor that the program lends.
  nb::dict run(nb::handle inputs, const HeldExecutor* context) const {
    return run_checked(checked(inputs), context);
  }

  void bind(nb::handle inputs, nb::handle outputs, const HeldExecutor& context) const {
    const auto shared = [&](std::string_view role, nb::handle values, bool writes) {
      return convert_named(role, values, [&](nb::handle value) {
        return share(value, [&] { return context->stream(); }, writes);
      });
    };
    const NamedTensors read = shared("input", checked(inputs), false);
    const NamedTensors written = shared("output", outputs, true);
    const nb::gil_scoped_release unlocked;
    context->bind(read, written);
  }

 private:
  nb::dict checked(nb::handle given) const {
    nb::dict inputs = as_dict("input", given);
    if (!screen_.passes(inputs)) rules_.attr("check")(inputs);
    return inputs;
  }

  /// Nothing unless they are just the program's inputs.
  std::optional<std::vector<nb::object>> in_order(const nb::dict& inputs) const {
    std::vector<nb::object> values;
    values.reserve(input_names_.size());
    for (const nb::object& name : input_names_) {
      const nb::handle value = PyDict_GetItem(inputs.ptr(), name.ptr());
      if (value) values.push_back(nb::borrow(value));
    }
    const bool is_whole = values.size() == input_names_.size() && values.size() == inputs.size();
    return is_whole ? std::optional(std::move(values)) : std::nullopt;
  }

  /// Fails on a wrong name, and says which.
  std::vector<nb::object> matched_as_text(const nb::dict& inputs) const {
    std::vector<std::string> keys;
    for (const nb::handle key : inputs.keys()) keys.emplace_back(nb::str(key).c_str());
    const std::vector<std::string_view> given(keys.begin(), keys.end());
    std::vector<std::string_view> wanted;
    for (const Port& port : inputs_) wanted.push_back(port.name);
    const nb::list all = inputs.values();
    std::vector<nb::object> values;
    for (const std::size_t position : match_names(given, wanted, "input")) {
      values.emplace_back(all[position]);
    }
    return values;
  }

  /// The outputs that are about to be `written_back` may be those inputs themselves.
  nb::dict run_checked(const nb::dict& inputs, const HeldExecutor* context,
                       std::vector<CallFrame::Shared> written_back = {}) const {
    std::optional<std::vector<nb::object>> ordered = in_order(inputs);
    if (!ordered && optional_) return run_with_optional(inputs, context);
    const std::vector<nb::object> values = ordered ? *std::move(ordered) : matched_as_text(inputs);
    Call call = start(values, context);
    std::vector<Tensor> tensors;
    tensors.reserve(values.size());
    for (const Port& port : inputs_) tensors.push_back(call.read(port, values[tensors.size()]));
    std::erase_if(written_back, [&](const CallFrame::Shared& pair) {
      const std::optional<Tensor> own = peek(values[pair.input]);
      return PyTorch::of(values[pair.input]) == nullptr || !own ||
             own->data() != tensors[pair.input].data();
    });
    nb::list results = call.run(tensors, only_launches_, written_back);
    for (const auto [input, output] : written_back) {
      if (results[output].is_none()) results[output] = values[input];
    }
    return named(results);
  }

  nb::dict run_with_optional(const nb::dict& inputs, const HeldExecutor* context) const {
    std::vector<nb::object> values;
    for (const nb::handle value : inputs.values()) values.push_back(nb::borrow(value));
    Call call = start(values, context);
    NamedTensors given;
    for (const nb::handle key : inputs.keys()) {
      const std::string name = nb::str(key).c_str();
      const Port* port = optional_->find(name);
      given.emplace_back(name, port != nullptr ? call.read(*port, values[given.size()]) : Tensor());
    }
    return named(call.run(optional_->arranged(given), /*only_launches=*/false));
  }

  Call start(std::span<const nb::object> values, const HeldExecutor* context) const {
    const auto lend = [this](std::optional<Stream> on) { return model_->borrow_executor(on); };
    return context != nullptr ? Call(*context, values) : Call(lend, values);
  }

  nb::dict named(const nb::list& results) const {
    nb::dict outputs;
    for (std::size_t index = 0; index < output_names_.size(); ++index) {
      outputs[output_names_[index]] = results[index];
    }
    return outputs;
  }

  std::shared_ptr<CompiledModel> model_;
  bool only_launches_;
  std::vector<Port> inputs_;
  std::shared_ptr<const OptionalInputs> optional_;
  std::vector<nb::object> input_names_;
  std::vector<nb::object> output_names_;
  Convention convention_;
  std::vector<CallFrame::Shared> mutated_;
  nb::object rules_;
  MemoryScreen screen_;
};

}  // namespace

void bind_calls(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Caller>(module, "Caller")
      .def(nb::init<std::shared_ptr<CompiledModel>, Convention, nb::object>())
      .def("call", &Caller::call)
      .def("run", &Caller::run, "inputs"_a.none(), "context"_a = nb::none())
      .def("bind", &Caller::bind, "inputs"_a.none(), "outputs"_a.none(), "context"_a);
}

}  // namespace offramp::python
