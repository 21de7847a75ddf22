#pragma once

#include <filesystem>
#include <memory>

#include "compiler/compiled_model.h"
#include "generation/decoder/decoder.h"

namespace offramp::generation {

/// A Decoder, compiled. It never changes.
struct Model {
  /// What its graphs do not say.
  struct Facts {
    std::int64_t max_length = 0;
    GenerationConfig config = {};
    bool has_default_backends = true;
    OFFRAMP_FIELDS(max_length, config, has_default_backends);
  };

  /// Fails unless the graphs and the facts go together.
  Model(std::shared_ptr<CompiledModel> compiled_step,
        std::shared_ptr<CompiledModel> compiled_encoder, Facts known);

  std::shared_ptr<CompiledModel> step;     ///< As `with_sampling` makes it.
  std::shared_ptr<CompiledModel> encoder;  ///< It may be null.
  Facts facts;

  std::int64_t vocabulary = 0;
  std::int64_t seats = 0;
  bool has_states = false;
};

/// Throws OptionError on one that is invalid, or that means nothing to a generator.
void validate_for_generating(const Options& options, std::int64_t max_batch = 1);

/// `max_batch` sequences can run at once. A batch of the samples has the int64 input "tokens".
std::shared_ptr<const Model> compile_model(Decoder decoder, Options options,
                                           std::int64_t max_batch);

void save_model(const Model& model, const std::filesystem::path& path);

/// `max_length` may lower the file's.
std::shared_ptr<const Model> load_model(const std::filesystem::path& path, const Options& given,
                                        std::optional<std::int64_t> max_length = std::nullopt);

/// The input of that name. Fails if there is none.
const Value& input_of(const Graph& graph, std::string_view name);

/// The inputs that are caches, and those that are states.
Values caches_of(const Graph& graph);
Values states_of(const Graph& graph);

/// One of those, with that many pages or seats.
Dims cache_shape(const Value& cache, std::int64_t count);

/// How many positions the encoder makes of a source of that shape. Fails if it takes none such.
std::int64_t encoded_length(const Graph& encoder, const Dims& source);

}  // namespace offramp::generation
