#include "triton/model.h"

#include <nlohmann/json.hpp>

#include "triton/types.h"

namespace offramp::triton {
namespace {

using Json = nlohmann::json;

Json configuration_of(TRITONBACKEND_Model* model) {
  TRITONSERVER_Message* message = nullptr;
  check(TRITONBACKEND_ModelConfig(model, /*config_version=*/1, &message));
  const Owned<TRITONSERVER_Message, TRITONSERVER_MessageDelete> owner(message);
  const char* text = nullptr;
  std::size_t size = 0;
  check(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  return Json::parse(text, text + size);
}

std::string folder_of(TRITONBACKEND_Model* model) {
  TRITONBACKEND_ArtifactType kind = {};
  const char* repository = nullptr;
  check(TRITONBACKEND_ModelRepository(model, &kind, &repository));
  std::uint64_t version = 0;
  check(TRITONBACKEND_ModelVersion(model, &version));
  return std::string(repository) + '/' + std::to_string(version) + '/';
}

void expect_port(const OfframpProgram& program, OfframpRole role, const std::string& name,
                 const std::string& type) {
  const std::string port_name = (role == OFFRAMP_INPUT ? "input '" : "output '") + name + "'";
  const OfframpPort* port = find_port(program, role, name);
  if (port == nullptr) refuse("the configuration has " + port_name + ", but the program does not");
  if (type != "TYPE_" + std::string(type_name(port->dtype))) {
    refuse("the configuration gives " + port_name + " " + type + ", which is not the program's");
  }
}

}  // namespace

const OfframpPort* find_port(const OfframpProgram& program, OfframpRole role,
                             const std::string& name) {
  std::size_t count = 0;
  call(offramp_program_port_count, &program, role, &count);
  for (std::size_t index = 0; index < count; ++index) {
    const OfframpPort* port = nullptr;
    call(offramp_program_port, &program, role, index, &port);
    if (port->name == name) return port;
  }
  return role == OFFRAMP_INPUT ? find_port(program, OFFRAMP_OPTIONAL_INPUT, name) : nullptr;
}

Model::Model(TRITONBACKEND_Model* model) {
  const Json config = configuration_of(model);
  name_ = config.at("name");
  const std::string file = config.at("default_model_filename");
  path_ = folder_of(model) + (file.empty() ? "model.ofr" : file);
  for (const auto& [name, value] : config.at("parameters").items()) {
    if (!name.starts_with("TRITON_")) options_[name] = value.at("string_value");
  }
  for (const Json& port : config.at("input")) input_types_[port.at("name")] = port.at("data_type");
  for (const Json& port : config.at("output"))
    output_types_[port.at("name")] = port.at("data_type");

  const int max_batch_size = config.at("max_batch_size");
  has_batches_ = max_batch_size > 0;
  wants_merging_ = config.contains("dynamic_batching");
  has_one_sequence_an_instance_ = max_batch_size <= 1 && config.contains("sequence_batching") &&
                                  !config["sequence_batching"].contains("oldest");
}

std::shared_ptr<const OfframpProgram> Model::program(std::optional<int> gpu) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const OfframpProgram> program = programs_[gpu].lock();
  if (!program) programs_[gpu] = program = load(gpu);
  return program;
}

std::shared_ptr<const OfframpProgram> Model::load(std::optional<int> gpu) const {
  OfframpOptions* options = nullptr;
  call(offramp_options_create, &options);
  const Owned<OfframpOptions, offramp_options_release> owner(options);
  for (const auto& [name, value] : options_) {
    call(offramp_options_set, options, name.c_str(), value.c_str());
  }
  if (gpu) {
    if (options_.contains("device")) refuse("choose GPUs in instance_group, and not with device");
    call(offramp_options_set, options, "device", std::to_string(*gpu).c_str());
  }
  OfframpProgram* loaded = nullptr;
  call(offramp_load, path_.c_str(), options, &loaded);
  std::shared_ptr<OfframpProgram> program(loaded, offramp_program_release);
  expect_suited(*program);
  return program;
}

void Model::expect_suited(const OfframpProgram& program) const {
  for (const auto& [name, type] : input_types_) expect_port(program, OFFRAMP_INPUT, name, type);
  for (const auto& [name, type] : output_types_) expect_port(program, OFFRAMP_OUTPUT, name, type);
  const OfframpTraits* traits = nullptr;
  call(offramp_program_traits, &program, &traits);
  if (traits->keeps_state && !has_one_sequence_an_instance_) {
    refuse(
        "the model has state, which its clients would share: give it sequence_batching with the "
        "direct strategy, and a max_batch_size of 0");
  }
  if (wants_merging_ && traits->why_no_merging != nullptr) {
    warn("the requests to '" + name_ + "' run one at a time, since " + traits->why_no_merging);
  }
}

}  // namespace offramp::triton
