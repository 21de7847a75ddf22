#include "generation/decoder/import.h"

#include "compiler/extensions.h"
#include "generation/decoder/one_token.h"
#include "generation/decoder/paging.h"
#include "passes/passes.h"
#include "precision/mode.h"
#include "support/parallel.h"

namespace offramp::generation {

Decoder import_decoder(const ModelSource& source, const Options& options,
                       const DecoderSettings& settings) {
  const ThreadLimit threads(options.threads);
  Graph graph = import_model(source, options, find_extension);
  try {
    require(graph.states().empty(), "it keeps state outside transformers' cache");
    graph = with_plain_attention(with_named_sizes(graph));
    graph = passes::optimize(std::move(graph), options);
    const std::int64_t max_length = bound_lengths(graph, settings.max_length);
    const CacheTypes types = {precision::find_mode(options.precision).floats, settings.fp8_cache};
    Decoder decoder = page(std::move(graph), max_length, types);
    decoder.config = settings.config;
    return decoder;
  } catch (const Error& error) {
    fail("cannot generate with this model: {}", error.what());
  }
}

}  // namespace offramp::generation
