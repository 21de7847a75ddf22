// The public API, as a shell over a Service.

#include "offramp/generator.h"

#include "generation/service.h"

namespace offramp {
namespace {

using generation::Engine;
using generation::Request;

/// `name` says which prompt it is.
Request request_for(const Prompt& prompt, std::string_view name, const GenerationSettings& settings,
                    const generation::Model& model, const Engine& engine) try {
  Request request(model, prompt, settings);
  engine.expect_room_for(request);
  return request;
} catch (const Error& error) {
  fail("cannot use {}: {}", name, error.what());
}

}  // namespace

TokenStream::TokenStream(std::shared_ptr<Engine> engine,
                         std::shared_ptr<generation::Channel> channel)
    : engine_(std::move(engine)), channel_(std::move(channel)) {}

TokenStream& TokenStream::operator=(TokenStream&& other) noexcept {
  TokenStream taken = std::move(other);
  engine_.swap(taken.engine_);
  channel_.swap(taken.channel_);
  return *this;
}

TokenStream::~TokenStream() { close(); }

std::optional<Token> TokenStream::next() {
  if (!channel_) return std::nullopt;
  require(engine_->is_in_this_process(), "this stream belongs to the process that started it");
  return channel_->receive();
}

void TokenStream::close() {
  if (channel_ && engine_->is_in_this_process()) channel_->close();
}

Generator::Generator(const std::filesystem::path& path, const Options& options,
                     std::optional<std::int64_t> cache_tokens)
    : Generator(generation::load_model(path, options), cache_tokens) {}

Generator::Generator(std::shared_ptr<const generation::Model> model,
                     std::optional<std::int64_t> cache_tokens)
    : service_(std::make_shared<generation::Service>(std::move(model), cache_tokens)) {}

std::vector<std::vector<Token>> Generator::generate(const std::vector<Prompt>& prompts,
                                                    const GenerationSettings& settings) const {
  generation::validate(settings, service_->model());
  const std::shared_ptr<Engine> engine = service_->engine();
  std::vector<Request> requests;
  for (const Prompt& prompt : prompts) {
    const std::string name = fmt::format("the prompt at index {}", requests.size());
    requests.push_back(request_for(prompt, name, settings, service_->model(), *engine));
  }
  std::vector<TokenStream> streams;
  for (auto& channel : engine->submit(std::move(requests), /*are_streamed=*/false)) {
    streams.push_back({engine, std::move(channel)});
  }
  std::vector<std::vector<Token>> results;
  for (TokenStream& stream : streams) {
    std::vector<Token>& tokens = results.emplace_back();
    while (const std::optional<Token> token = stream.next()) tokens.push_back(*token);
  }
  return results;
}

TokenStream Generator::stream(const Prompt& prompt, const GenerationSettings& settings) const {
  generation::validate(settings, service_->model());
  const std::shared_ptr<Engine> engine = service_->engine();
  Request request = request_for(prompt, "the prompt", settings, service_->model(), *engine);
  return {engine, engine->submit({std::move(request)}, /*are_streamed=*/true).at(0)};
}

std::int64_t Generator::max_tokens() const { return service_->model().facts.max_length; }
Generator::Usage Generator::usage() const { return service_->engine()->usage(); }
Report Generator::report() const { return service_->model().step->report(); }

void Generator::save(const std::filesystem::path& path) const {
  generation::save_model(service_->model(), path);
}

}  // namespace offramp
