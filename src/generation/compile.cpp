// From a Decoder to a Model.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backends/tensorrt/tensorrt.h"
#include "compiler/cache/cached_compiler.h"
#include "compiler/lineups.h"
#include "compiler/options/options.h"
#include "generation/feed.h"
#include "generation/model.h"
#include "generation/own_calls.h"
#include "generation/pacer.h"
#include "generation/sampling.h"
#include "precision/samples.h"
#include "support/pages.h"
#include "support/parallel.h"
#include "support/progress.h"
#include "tensor/elements.h"

namespace offramp::generation {
namespace {

constexpr std::int64_t kMaxBatch = Pacer::kMaxTokens / 2;
constexpr std::int64_t kExampleLength = 24;

constexpr auto kOptions = std::to_array<std::string_view>(
    {"backends",       "target",           "require_full", "reproducible",  "fallback_ops",
     "fallback_nodes", "fallback_modules", "precision",    "fp32_ops",      "fp32_nodes",
     "fp32_modules",   "float_ops",        "float_nodes",  "float_modules", "samples",
     "max_error",      "device",           "threads",      "cache_dir",     "cache_limit",
     "no_cache",       "no_rebuild",       "dump_dir",     "dump_after"});

Ids counting(std::int64_t count, std::int64_t first = 0) {
  Ids numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// Those of `given` that the graph takes, and empty caches and states.
NamedTensors call_of(const Graph& graph, NamedTensors given, std::int64_t pages) {
  std::erase_if(given, [&](const auto& entry) {
    return std::ranges::count(graph.inputs(), entry.first, &Value::name) == 0;
  });
  const auto add_zeros = [&](const Value* cache, std::int64_t count) {
    const Dims shape = cache_shape(*cache, count);
    const std::shared_ptr<void> zeros = allocate_zeros(byte_count(cache->dtype(), shape));
    given.emplace_back(cache->name,
                       Tensor(cache->dtype(), shape, zeros.get(), Device::Host, zeros));
  };
  for (const Value* cache : caches_of(graph)) add_zeros(cache, pages);
  for (const Value* state : states_of(graph)) add_zeros(state, 1);
  return given;
}

/// A call that reads one prompt. If there is an encoder, it has made a page of zeros.
NamedTensors step_call(const Graph& step, const Ids& tokens) {
  const Ids pages = counting(pages_for(std::ssize(tokens)), 1);
  const Ids cross_pages = {0};
  Feed feed;
  feed.add({tokens, 0, pages, cross_pages, kPageLength}, {});
  return call_of(step, feed.tensors(/*rounds_up=*/false), std::ssize(pages) + 1);
}

Ids example_tokens(std::int64_t count, std::int64_t vocabulary) {
  constexpr std::int64_t kStride = 211;
  Ids tokens = counting(count, 1);
  for (std::int32_t& token : tokens)
    token = static_cast<std::int32_t>(token * kStride % vocabulary);
  return tokens;
}

NamedTensors encoder_example(const Graph& encoder, std::int64_t vocabulary) {
  const Value& port = input_of(encoder, port::kSource);
  Bindings sizes;
  for (const auto& [name, range] : encoder.symbols().ranges()) {
    sizes[name] = std::clamp(kExampleLength, range.min, range.max);
  }
  const Dims shape = evaluate(port.shape(), sizes);
  const Ids tokens = example_tokens(element_count(shape), vocabulary);
  std::vector<double> values(tokens.begin(), tokens.end());
  if (is_float(port.dtype())) {
    for (double& value : values) value = std::sin(value);
  }
  const std::int64_t length = encoded_length(encoder, shape);
  return call_of(encoder,
                 {{port::kSource, make_tensor(port.dtype(), shape, values)},
                  {port::kCrossSlots, tensor_of(counting(length))}},
                 pages_for(length));
}

/// The user's lists of tokens as calls of the step. A long one is cut into several.
Samples step_samples(const Samples& given, const std::shared_ptr<const Graph>& step,
                     std::int64_t vocabulary, std::int64_t max_length) {
  const auto batches = [=](const Samples::Visitor& visit) {
    Graph form;
    form.add_input(port::kTokens, {DType::Int64, {form.symbols().declare("length")}});
    precision::for_each_sample(given, form, [&](const NamedTensors& batch) {
      const std::int64_t longest = std::min(max_length, Pacer::kMaxTokens);
      Ids part;
      for (const std::int64_t token : elements<std::int64_t>(batch[0].second)) {
        require(token >= 0 && token < vocabulary, "it has the token {}, but the model has 0 to {}",
                token, vocabulary - 1);
        part.push_back(static_cast<std::int32_t>(token));
        if (std::ssize(part) == longest) visit(step_call(*step, std::exchange(part, {})));
      }
      if (!part.empty()) visit(step_call(*step, part));
    });
  };
  return {.batches = batches};
}

/// A graph with the same inputs and no nodes, which keeps no weights alive.
std::shared_ptr<const Graph> inputs_of(const Graph& graph) {
  const auto empty = std::make_shared<Graph>(graph.symbols());
  for (const Value* input : graph.inputs()) empty->add_input(input->name, input->type);
  return empty;
}

// Sampling comes after the precision is lowered, whose error is judged on the logits.
std::shared_ptr<CompiledModel> compile_step(Decoder& decoder, Options options,
                                            std::int64_t max_batch) {
  const std::shared_ptr<const Graph> ports = inputs_of(decoder.step);
  if (!options.samples.empty()) {
    options.samples = step_samples(options.samples, ports, decoder.vocabulary, decoder.max_length);
  }
  Lineup lineup = lineup_for_compiling(options, {});
  lineup.own_calls = calls_of_step(decoder.step);
  lineup.example = [&] {
    const std::int64_t length = std::min(kExampleLength, decoder.max_length);
    return step_call(*ports, example_tokens(length, decoder.vocabulary));
  };
  Prepared prepared = prepare(std::move(decoder.step), options, lineup);
  prepared.graph = with_sampling(prepared.graph, max_batch);
  return CachedCompiler(options, lineup).compile(std::move(prepared), "a generator's step");
}

std::shared_ptr<CompiledModel> compile_encoder(Graph encoder, const Options& options,
                                               std::int64_t vocabulary) {
  const std::shared_ptr<const Graph> ports = inputs_of(encoder);
  Lineup lineup = lineup_for_compiling(options, {});
  lineup.own_calls = calls_of_encoder(encoder);
  lineup.example = [&] { return encoder_example(*ports, vocabulary); };
  return CachedCompiler(options, lineup)
      .compile(prepare(std::move(encoder), options, lineup), "a generator's encoder");
}

}  // namespace

void validate_for_generating(const Options& options, std::int64_t max_batch) {
  for (const OptionSpec& spec : option_specs()) {
    if (is_set(options, spec) && std::ranges::count(kOptions, spec.name) == 0) {
      fail<OptionError>("{} is not an option of a generator{}", spec.name,
                        spec.name == "seed" ? "\n  hint: give it to generate or stream" : "");
    }
  }
  if (std::ranges::count(options.backends, tensorrt::kName) > 0) {
    fail<OptionError>("a generator cannot use tensorrt, which has no paged cache");
  }
  if (max_batch < 1 || max_batch > kMaxBatch) {
    fail<OptionError>("max_batch is {}, but must lie in 1..{}", max_batch, kMaxBatch);
  }
  validate(options);
}

std::shared_ptr<const Model> compile_model(Decoder decoder, Options options,
                                           std::int64_t max_batch) {
  const Progress progress("compiling");
  validate_for_generating(options, max_batch);
  if (decoder.encoder && !options.samples.empty()) {
    fail<OptionError>("samples are only for a model without an encoder");
  }
  const ThreadLimit threads(options.threads);
  const Model::Facts facts = {decoder.max_length, decoder.config, options.backends.empty()};
  if (facts.has_default_backends) {
    options.backends = default_backends(!options.target.empty() ||
                                        find_gpu(static_cast<int>(options.device)) != nullptr);
  }
  narrow_to_calls(decoder, max_batch);
  std::shared_ptr<CompiledModel> encoder;
  if (decoder.encoder) {
    encoder = compile_encoder(std::move(*decoder.encoder), options, decoder.vocabulary);
  }
  return std::make_shared<Model>(compile_step(decoder, options, max_batch), encoder, facts);
}

}  // namespace offramp::generation
