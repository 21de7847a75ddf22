#include "c/program.h"

#include "c/boundary.h"
#include "c/options.h"
#include "c/tensors.h"
#include "compiler/options/profiles.h"
#include "runtime/optional_inputs.h"

namespace offramp::c {
namespace {

OfframpProgram* new_program(std::shared_ptr<CompiledModel> model) {
  return new OfframpProgram{std::make_shared<DescribedModel>(std::move(model))};
}

std::vector<Port> optional_ports(const CompiledModel& model) {
  return model.optional_inputs() ? model.optional_inputs()->ports() : std::vector<Port>();
}

DescribedModel& described(const OfframpProgram* program) {
  return *given(program, "program").shared;
}

}  // namespace

DescribedModel::Ports::Ports(std::vector<Port> ports) : owned(std::move(ports)) {
  for (const Port& port : owned) {
    std::vector<const char*>& texts = sizes.emplace_back();
    for (const std::string& size : port.sizes) texts.push_back(size.c_str());
    views.push_back({.name = port.name.c_str(),
                     .dtype = code_of(port.dtype),
                     .rank = port.shape.size(),
                     .shape = port.shape.data(),
                     .sizes = texts.data()});
  }
}

DescribedModel::DescribedModel(std::shared_ptr<CompiledModel> model)
    : model_(std::move(model)),
      signature_(model_->graph()),
      ports_{Ports(model_->inputs()), Ports(model_->outputs()), Ports(state_ports(model_->graph())),
             Ports(optional_ports(*model_))} {}

const std::vector<OfframpPort>& DescribedModel::ports(OfframpRole role) const {
  if (role < 0 || role >= std::ssize(ports_)) fail<InvalidArgument>("{} is no OfframpRole", role);
  return ports_[role].views;
}

const batching::Rows& DescribedModel::rows() {
  const std::scoped_lock lock(mutex_);
  return rows_ ? *rows_ : rows_.emplace(model_->graph(), allowed_profiles(model_->options()));
}

const OfframpTraits& DescribedModel::traits() {
  const std::optional<std::string>& obstacle = rows().why_no_merging();
  const OfframpTraits found = {
      .device = model_->running_plan()->uses_gpu() ? OFFRAMP_GPU : OFFRAMP_HOST,
      .keeps_state = batching::keeps_state(model_->graph()),
      .why_no_merging = obstacle ? obstacle->c_str() : nullptr};
  const std::scoped_lock lock(mutex_);
  return traits_ ? *traits_ : traits_.emplace(found);
}

}  // namespace offramp::c

using namespace offramp;
using namespace offramp::c;

OfframpStatus offramp_compile(const char* path, const OfframpOptions* options,
                              OfframpProgram** program, char** error) {
  return guarded(program, error, [&] {
    const std::filesystem::path file = given_text(path, "path");
    return new_program(CompiledModel::compile(file, or_defaults(options)));
  });
}

OfframpStatus offramp_compile_bytes(const void* model, size_t bytes, const OfframpOptions* options,
                                    OfframpProgram** program, char** error) {
  return guarded(program, error, [&] {
    const Bytes contents({&given(static_cast<const char*>(model), "model"), bytes}, nullptr);
    return new_program(CompiledModel::compile(contents, or_defaults(options)));
  });
}

OfframpStatus offramp_load(const char* path, const OfframpOptions* options,
                           OfframpProgram** program, char** error) {
  return guarded(program, error, [&] {
    return new_program(CompiledModel::load(given_text(path, "path"), or_defaults(options)));
  });
}

OfframpStatus offramp_program_save(const OfframpProgram* program, const char* path, char** error) {
  return guarded(error, [&] { described(program).model().save(given_text(path, "path")); });
}

OfframpStatus offramp_program_port_count(const OfframpProgram* program, OfframpRole role,
                                         size_t* count, char** error) {
  return guarded(count, error, [&] { return described(program).ports(role).size(); });
}

OfframpStatus offramp_program_port(const OfframpProgram* program, OfframpRole role, size_t index,
                                   const OfframpPort** port, char** error) {
  return guarded(port, error, [&] {
    const std::vector<OfframpPort>& ports = described(program).ports(role);
    if (index >= ports.size()) {
      fail<InvalidArgument>("index is {}, but the program has {} in that role", index,
                            counted(ports.size(), "port"));
    }
    return &ports[index];
  });
}

OfframpStatus offramp_program_traits(const OfframpProgram* program, const OfframpTraits** traits,
                                     char** error) {
  return guarded(traits, error, [&] { return &described(program).traits(); });
}

OfframpStatus offramp_program_report(const OfframpProgram* program, OfframpReportFormat format,
                                     char** report, char** error) {
  return guarded(report, error,
                 [&] { return new_report(described(program).model().report(), format); });
}

OfframpStatus offramp_program_run(const OfframpProgram* program, const OfframpTensor* inputs,
                                  size_t input_count, OfframpTensors** outputs, char** error) {
  return guarded(outputs, error, [&] {
    const Program shared = described(program).model().program();
    return new OfframpTensors(shared.run(named_tensors(inputs, input_count, "input")));
  });
}

void offramp_program_release(OfframpProgram* program) { delete program; }
