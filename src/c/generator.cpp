#include "offramp/generator.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "c/boundary.h"
#include "c/options.h"
#include "c/tensors.h"
#include "tensor/elements.h"

using namespace offramp;
using namespace offramp::c;

struct OfframpGenerator : Generator {
  using Generator::Generator;
};

struct OfframpSettings : GenerationSettings {};

struct OfframpTokenStream {
  TokenStream tokens;
};

namespace {

template <class T>
using Field = std::variant<T GenerationSettings::*, std::optional<T> GenerationSettings::*>;

template <class T>
using Fields = std::map<std::string, Field<T>>;

const Fields<std::int64_t> kIntegers = {
    {"max_new_tokens", &GenerationSettings::max_new_tokens},
    {"min_new_tokens", &GenerationSettings::min_new_tokens},
    {"no_repeat_ngram_size", &GenerationSettings::no_repeat_ngram_size},
    {"seed", &GenerationSettings::seed},
    {"top_k", &GenerationSettings::top_k},
};

const Fields<double> kDoubles = {
    {"repetition_penalty", &GenerationSettings::repetition_penalty},
    {"temperature", &GenerationSettings::temperature},
    {"top_p", &GenerationSettings::top_p},
};

const Fields<TokenIds> kIds = {
    {"decoder_input_ids", &GenerationSettings::decoder_input_ids},
    {"eos_token_id", &GenerationSettings::eos_token_id},
};

template <class T>
void set(OfframpSettings* settings, const Fields<T>& fields, const char* name, const T& value) {
  GenerationSettings& changed = given(settings, "settings");
  const auto found = fields.find(given_text(name, "name"));
  if (found == fields.end()) {
    fail<OptionError>("there is no setting {} of this type; those that have it are {}",
                      in_quotes(name), fmt::join(std::views::keys(fields), ", "));
  }
  std::visit([&](auto field) { changed.*field = value; }, found->second);
}

Prompt prompt_of(const OfframpTensor& view) {
  Tensor prompt = tensor_of(view, "the prompt");
  if (prompt.device() != Device::Host) fail<InvalidArgument>("a prompt must be on the host");
  if (is_float(prompt.dtype())) return prompt;
  if (!is_integer(prompt.dtype()) || view.rank != 1) {
    fail<InvalidArgument>("a prompt is {}{}, but token ids must be a vector of integers",
                          prompt.dtype(), prompt.shape());
  }
  return elements<std::int64_t>(prompt);
}

template <Number T>
std::unique_ptr<OfframpTensors> vectors_of(const std::vector<std::vector<Token>>& results,
                                           const char* name, T Token::* field) {
  NamedTensors vectors;
  for (const std::vector<Token>& tokens : results) {
    const Tensor vector(dtype_of<T>(), {std::ssize(tokens)});
    std::ranges::transform(tokens, vector.data<T>(), field);
    vectors.emplace_back(name, vector);
  }
  return std::make_unique<OfframpTensors>(std::move(vectors));
}

}  // namespace

OfframpStatus offramp_settings_create(OfframpSettings** settings, char** error) {
  return guarded(settings, error, [] { return new OfframpSettings(); });
}

OfframpStatus offramp_settings_set_int(OfframpSettings* settings, const char* name, int64_t value,
                                       char** error) {
  return guarded(error, [&] { set(settings, kIntegers, name, value); });
}

OfframpStatus offramp_settings_set_double(OfframpSettings* settings, const char* name, double value,
                                          char** error) {
  return guarded(error, [&] { set(settings, kDoubles, name, value); });
}

OfframpStatus offramp_settings_set_ids(OfframpSettings* settings, const char* name,
                                       const int64_t* ids, size_t count, char** error) {
  return guarded(error, [&] {
    const std::span tokens = given_array(ids, count, "ids");
    set(settings, kIds, name, TokenIds(tokens.begin(), tokens.end()));
  });
}

void offramp_settings_release(OfframpSettings* settings) { delete settings; }

OfframpStatus offramp_generator_load(const char* path, const OfframpOptions* options,
                                     int64_t cache_tokens, OfframpGenerator** generator,
                                     char** error) {
  return guarded(generator, error, [&] {
    return new OfframpGenerator(given_text(path, "path"), or_defaults(options),
                                cache_tokens != 0 ? std::optional(cache_tokens) : std::nullopt);
  });
}

OfframpStatus offramp_generator_max_tokens(const OfframpGenerator* generator, int64_t* max_tokens,
                                           char** error) {
  return guarded(max_tokens, error, [&] { return given(generator, "generator").max_tokens(); });
}

OfframpStatus offramp_generator_report(const OfframpGenerator* generator,
                                       OfframpReportFormat format, char** report, char** error) {
  return guarded(report, error,
                 [&] { return new_report(given(generator, "generator").report(), format); });
}

OfframpStatus offramp_generator_generate(const OfframpGenerator* generator,
                                         const OfframpTensor* prompts, size_t prompt_count,
                                         const OfframpSettings* settings, OfframpTensors** ids,
                                         OfframpTensors** log_probabilities, char** error) {
  if (log_probabilities != nullptr) *log_probabilities = nullptr;
  return guarded(ids, error, [&] {
    std::vector<Prompt> all;
    for (const OfframpTensor& prompt : given_array(prompts, prompt_count, "prompts")) {
      all.push_back(prompt_of(prompt));
    }
    const auto results = given(generator, "generator").generate(all, or_defaults(settings));
    std::unique_ptr<OfframpTensors> new_ids = vectors_of(results, "ids", &Token::id);
    if (log_probabilities != nullptr) {
      *log_probabilities =
          vectors_of(results, "log_probabilities", &Token::log_probability).release();
    }
    return new_ids.release();
  });
}

OfframpStatus offramp_generator_stream(const OfframpGenerator* generator,
                                       const OfframpTensor* prompt, const OfframpSettings* settings,
                                       OfframpTokenStream** stream, char** error) {
  return guarded(stream, error, [&] {
    return new OfframpTokenStream{
        given(generator, "generator")
            .stream(prompt_of(given(prompt, "prompt")), or_defaults(settings))};
  });
}

void offramp_generator_release(OfframpGenerator* generator) { delete generator; }

OfframpStatus offramp_token_stream_next(OfframpTokenStream* stream, int64_t* id,
                                        float* log_probability, char** error) {
  if (log_probability != nullptr) *log_probability = 0;
  return guarded(id, error, [&] {
    const Token token = given(stream, "stream").tokens.next().value_or(Token{.id = -1});
    if (log_probability != nullptr) *log_probability = token.log_probability;
    return token.id;
  });
}

OfframpStatus offramp_token_stream_close(OfframpTokenStream* stream, char** error) {
  return guarded(error, [&] { given(stream, "stream").tokens.close(); });
}

void offramp_token_stream_release(OfframpTokenStream* stream) { delete stream; }
