#include "offramp/generator.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "bindings/python_lock.h"
#include "compiler/options/options.h"
#include "generation/service.h"

namespace offramp::python {

void bind_lent_generation(nb::module_& module);

namespace {

using generation::Service;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;
using Long = nb::call_guard<Interruptible>;
using CacheTokens = std::optional<std::int64_t>;
using Pair = std::pair<std::int64_t, float>;

Pair to_pair(const Token& token) { return {token.id, token.log_probability}; }

// GCC takes the plain way for a use of uninitialised memory.
template <auto Field>
void set_ids(GenerationSettings& self, const TokenIds& ids) {
  self.*Field = ids;
}

Generator compile_generator(generation::Decoder& decoder, const std::string& json,
                            nb::handle batches, std::int64_t max_batch, CacheTokens cache_tokens) {
  const Options options = to_options(json, batches);
  const Interruptible unlocked;
  return {generation::compile_model(std::move(decoder), options, max_batch), cache_tokens};
}

std::vector<std::vector<Pair>> generate(const Generator& self, const std::vector<Prompt>& prompts,
                                        const GenerationSettings& settings) {
  std::vector<std::vector<Pair>> results;
  for (const std::vector<Token>& tokens : self.generate(prompts, settings)) {
    std::ranges::transform(tokens, std::back_inserter(results.emplace_back()), to_pair);
  }
  return results;
}

std::optional<Pair> next_token(TokenStream& self) {
  const std::optional<Token> token = self.next();
  return token ? std::optional(to_pair(*token)) : std::nullopt;
}

auto usage(const Generator& self) {
  const auto [running, waiting, cache_tokens, used_tokens, reused_tokens] = self.usage();
  return std::tuple(running, waiting, cache_tokens, used_tokens, reused_tokens);
}

auto profile(const Generator& self, std::int64_t sequences, std::int64_t tokens,
             std::int64_t length) {
  std::vector<std::tuple<std::string, std::vector<std::string>, double>> kernels;
  for (const auto& [kernel, nodes, milliseconds] :
       generation::profile_step(Service::of(self).model(), sequences, tokens, length)) {
    kernels.emplace_back(kernel, nodes, milliseconds);
  }
  return kernels;
}

}  // namespace

void bind_generators(nb::module_& module) {
  using Settings = GenerationSettings;
  nb::class_<Settings>(module, "GenerationSettings")
      .def(nb::init<>())
      .def_rw("max_new_tokens", &Settings::max_new_tokens)
      .def_rw("min_new_tokens", &Settings::min_new_tokens)
      .def_rw("temperature", &Settings::temperature)
      .def_rw("top_k", &Settings::top_k)
      .def_rw("top_p", &Settings::top_p)
      .def_rw("repetition_penalty", &Settings::repetition_penalty)
      .def_rw("no_repeat_ngram_size", &Settings::no_repeat_ngram_size)
      .def_prop_rw("eos_token_id", nullptr, set_ids<&Settings::eos_token_id>)
      .def_prop_rw("decoder_input_ids", nullptr, set_ids<&Settings::decoder_input_ids>)
      .def_rw("seed", &Settings::seed);

  nb::class_<TokenStream>(module, "TokenStream")
      .def("next", next_token, Long())
      .def("close", &TokenStream::close);

  nb::class_<Generator>(module, "Generator")
      .def("generate", generate, Long())
      .def("stream", &Generator::stream, Long())
      .def("max_tokens", &Generator::max_tokens)
      .def("usage", usage, Long())
      .def("report", &Generator::report, Unlocked())
      .def("save", &Generator::save, Unlocked())
      .def("profile", profile, Long())
      .def("stop", [](const Generator& self) { Service::of(self).stop(); }, Unlocked());

  bind_lent_generation(module);

  const auto options = nb::arg("options");
  const auto batches = nb::arg("batches").none();
  const auto cache_tokens = nb::arg("cache_tokens").none();
  module.def(
      "check_generator_options",
      [](const std::string& json, nb::handle given, std::int64_t max_batch) {
        generation::validate_for_generating(to_options(json, given), max_batch);
      },
      options, batches, nb::arg("max_batch"));
  module.def("compile_generator", compile_generator, nb::arg("decoder"), options, batches,
             nb::arg("max_batch"), cache_tokens);
  module.def(
      "load_generator",
      [](const std::filesystem::path& path, const std::string& json,
         std::optional<std::int64_t> max_tokens, CacheTokens tokens) {
        return Generator(generation::load_model(path, parse_options(json), max_tokens), tokens);
      },
      nb::arg("path"), options, nb::arg("max_tokens").none(), cache_tokens, Long());
}

}  // namespace offramp::python
