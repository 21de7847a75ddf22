// The public API, as a shell over CompiledModel and Executor.

#include "compiler/compiled_model.h"
#include "offramp/offramp.h"

namespace offramp {
namespace {

Bytes borrowed(std::span<const std::byte> bytes) {
  return {{reinterpret_cast<const char*>(bytes.data()), bytes.size()}, nullptr};
}

}  // namespace

Context::Context(std::unique_ptr<Executor> executor) : executor_(std::move(executor)) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

NamedTensors Context::run(const NamedTensors& inputs) { return executor_->run(inputs); }

void Context::bind(const NamedTensors& inputs, const NamedTensors& outputs) {
  executor_->bind(inputs, outputs);
}

void Context::run() { executor_->run_bound(); }
void Context::wait() { executor_->wait(); }
void Context::reset() { executor_->reset(); }

void Context::reset(const std::vector<std::int64_t>& rows, const std::vector<std::string>& named) {
  executor_->reset(rows, named);
}

std::vector<Port> Context::states() const { return executor_->states(); }

Tensor Context::state(const std::string& name, Device device) {
  return executor_->state(name, device);
}

void Context::set_state(const std::string& name, const Tensor& value) {
  executor_->set_state(name, value);
}

Stream Context::stream() { return executor_->stream(); }

Program::Program(std::shared_ptr<CompiledModel> model) : model_(std::move(model)) {}

std::vector<Port> Program::inputs() const { return model_->inputs(); }
std::vector<Port> Program::outputs() const { return model_->outputs(); }
Report Program::report() const { return model_->report(); }

NamedTensors Program::run(const NamedTensors& inputs) const {
  return model_->borrow_executor()->run(inputs);
}

Context Program::context(std::optional<Stream> stream) const {
  return Context(model_->create_executor(stream));
}

void Program::refit(const NamedTensors& weights) { model_->refit(weights); }
void Program::refit(const std::filesystem::path& path) { model_->refit(path); }

void Program::save(const std::filesystem::path& path) const { model_->save(path); }

void Program::export_plan(const std::filesystem::path& path) const { model_->export_plan(path); }

Program compile(const std::filesystem::path& model, const Options& options) {
  return CompiledModel::compile(model, options)->program();
}

Program compile(std::span<const std::byte> model, const Options& options) {
  return CompiledModel::compile(borrowed(model), options)->program();
}

Report explain(const std::filesystem::path& model, const Options& options) {
  return CompiledModel::explain(model, options);
}

Report explain(std::span<const std::byte> model, const Options& options) {
  return CompiledModel::explain(borrowed(model), options);
}

Program load(const std::filesystem::path& path, const Options& options) {
  return CompiledModel::load(path, options)->program();
}

}  // namespace offramp
