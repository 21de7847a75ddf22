#include "generation/request.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/entropy.h"
#include "tensor/elements.h"

namespace offramp::generation {
namespace {

Ids checked_ids(const TokenIds& tokens, std::int64_t vocabulary, std::string_view what) {
  for (std::size_t index = 0; index < tokens.size(); ++index) {
    require(tokens[index] >= 0 && tokens[index] < vocabulary,
            "{} has the token {} at index {}, but the model's tokens are 0 to {}", what,
            tokens[index], index, vocabulary - 1);
  }
  return {tokens.begin(), tokens.end()};
}

Ids ids_in(const Prompt& prompt, std::int64_t vocabulary) {
  const auto* tokens = std::get_if<TokenIds>(&prompt);
  require(tokens != nullptr, "it holds floats, but the model takes token ids");
  require(!tokens->empty(), "it is empty");
  return checked_ids(*tokens, vocabulary, "it");
}

Tensor source_in(const Prompt& prompt, const Model& model) {
  const Type& type = input_of(model.encoder->graph(), port::kSource).type;
  if (!is_float(type.dtype)) return tensor_of(ids_in(prompt, model.vocabulary));
  const auto* features = std::get_if<Tensor>(&prompt);
  require(features != nullptr && is_float(features->dtype()),
          "it holds integers, but the model takes features of shape {}", type.shape);
  require(features->device() == Device::Host && features->data() != nullptr,
          "its features are not on the host");
  Tensor source(type.dtype, features->shape());
  convert_elements(*features, source);
  return source;
}

Ids start_of_decoder(const Model& model, const GenerationConfig& config,
                     const GenerationSettings& settings) {
  const TokenIds& start = config.start_tokens;
  if (!settings.decoder_input_ids) {
    require(!start.empty(), "the model has no token to start from: give decoder_input_ids");
    TokenIds known = start;
    const bool detects = !config.detected_tokens.empty();
    if (detects) std::replace(known.begin() + 1, known.end(), std::int64_t{Request::kDetected}, {});
    checked_ids(known, model.vocabulary, "the decoder's start");
    return {start.begin(), start.end()};
  }
  // So does transformers.
  TokenIds given = *settings.decoder_input_ids;
  if (!start.empty() && (given.empty() || given[0] != start[0]))
    given.insert(given.begin(), start[0]);
  require(!given.empty(), "decoder_input_ids is empty");
  return checked_ids(given, model.vocabulary, "decoder_input_ids");
}

}  // namespace

void validate(const GenerationSettings& settings, const Model& model) {
  const auto expect = [](bool holds, std::string_view name, auto value, std::string_view wanted) {
    if (!holds) fail<OptionError>("{} is {}, but must be {}", name, value, wanted);
  };
  const auto expect_count = [&](std::string_view name, std::int64_t value) {
    expect(value >= 0, name, value, "at least 0");
  };
  expect_count("max_new_tokens", settings.max_new_tokens);
  expect_count("min_new_tokens", settings.min_new_tokens.value_or(0));
  expect_count("top_k", settings.top_k);
  expect_count("no_repeat_ngram_size", settings.no_repeat_ngram_size.value_or(0));
  constexpr double kLargest = std::numeric_limits<float>::max();
  const double penalty = settings.repetition_penalty.value_or(1);
  expect(settings.temperature >= 0 && settings.temperature <= kLargest, "temperature",
         settings.temperature, "finite and at least 0");
  expect(settings.top_p > 0 && settings.top_p <= 1, "top_p", settings.top_p,
         "above 0 and at most 1");
  expect(penalty >= 1 / kLargest && penalty <= kLargest, "repetition_penalty", penalty,
         "finite and above 0");
  if (settings.eos_token_id) checked_ids(*settings.eos_token_id, model.vocabulary, "eos_token_id");
  if (settings.decoder_input_ids && !model.encoder) {
    fail<OptionError>("decoder_input_ids is only for a model with an encoder");
  }
}

Request::Request(const Model& model, const Prompt& given, const GenerationSettings& settings,
                 std::optional<GenerationConfig> own_config)
    : config(std::move(own_config).value_or(model.facts.config)) {
  if (model.encoder) {
    source = source_in(given, model);
    cross_length = encoded_length(model.encoder->graph(), source->shape());
    prompt = start_of_decoder(model, config, settings);
  } else {
    prompt = ids_in(given, model.vocabulary);
  }
  const std::int64_t length = std::ssize(prompt);
  require(settings.max_new_tokens <= model.facts.max_length - length,
          "{} tokens and max_new_tokens={} can never fit, since a sequence has at most {}\n"
          "  hint: ask for fewer, or raise max_tokens if the model allows more",
          length, settings.max_new_tokens, model.facts.max_length);
  max_length = length + settings.max_new_tokens;
  const bool has_min_new = settings.min_new_tokens || config.min_new_tokens > 0;
  const std::int64_t min_new = settings.min_new_tokens.value_or(config.min_new_tokens);
  min_length = has_min_new ? length + std::min(min_new, max_length) : config.min_length;
  stop_tokens = settings.eos_token_id.value_or(config.stop_tokens);
  ngram_size = settings.no_repeat_ngram_size.value_or(config.no_repeat_ngram_size);
  draw = {.penalty =
              static_cast<float>(settings.repetition_penalty.value_or(config.repetition_penalty)),
          .temperature = static_cast<float>(settings.temperature),
          .top_k = static_cast<std::int32_t>(std::min(settings.top_k, model.vocabulary)),
          .top_p = static_cast<float>(settings.top_p)};
  if (draw.temperature > 0) draw.seed = settings.seed ? *settings.seed : fresh_seed();
}

bool Request::has_weights_of(const Request& other) const {
  const auto address = [](const auto& weight) { return weight.second.data(); };
  return weights == other.weights ||
         (weights && other.weights &&
          std::ranges::equal(*weights, *other.weights, {}, address, address));
}

}  // namespace offramp::generation
