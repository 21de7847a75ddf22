#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "offramp/offramp.h"

namespace offramp {

namespace generation {
class Channel;
class Engine;
class Service;
struct Model;
}  // namespace generation

using TokenIds = std::vector<std::int64_t>;

/// What an encoder-decoder gives its encoder, and any other model continues. A tensor holds the
/// features of a model of speech, on the host.
using Prompt = std::variant<TokenIds, Tensor>;

/// How to continue a prompt. The names are those of transformers, and docs/generating.md describes
/// them. What is not set comes from the model's generation config.
struct GenerationSettings {
  std::int64_t max_new_tokens = 64;
  std::optional<std::int64_t> min_new_tokens = std::nullopt;
  double temperature = 0;  ///< 0 is greedy.
  std::int64_t top_k = 0;  ///< 0 keeps all.
  double top_p = 1;
  std::optional<double> repetition_penalty = std::nullopt;
  std::optional<std::int64_t> no_repeat_ngram_size = std::nullopt;
  std::optional<TokenIds> eos_token_id = std::nullopt;  ///< The one that is met is the last token.
  std::optional<TokenIds> decoder_input_ids = std::nullopt;
  std::optional<std::int64_t> seed = std::nullopt;  ///< Without one, each prompt gets a new one.
};

struct Token {
  std::int64_t id = 0;
  float log_probability = 0;  ///< After penalties, and before the temperature, top_k and top_p.
};

/// The new tokens of one request, as they come. Dropping it ends the request, and frees its pages.
class TokenStream {
 public:
  TokenStream(TokenStream&&) noexcept = default;
  TokenStream& operator=(TokenStream&& other) noexcept;
  ~TokenStream();

  /// Waits for the next token. Nothing after the last.
  std::optional<Token> next();

  /// Ends the request. Any thread may call it, even while another waits in `next`.
  void close();

 private:
  friend class Generator;
  TokenStream(std::shared_ptr<generation::Engine> engine,
              std::shared_ptr<generation::Channel> channel);

  std::shared_ptr<generation::Engine> engine_;
  std::shared_ptr<generation::Channel> channel_;
};

/// Generates tokens with a compiled model. Copies share it. Requests from any number of threads
/// join and leave one running batch.
class Generator {
 public:
  /// How it is doing. The cache's figures count tokens, in whole pages.
  struct Usage {
    std::int64_t running = 0;
    std::int64_t waiting = 0;
    std::int64_t cache_tokens = 0;
    std::int64_t used_tokens = 0;    ///< Held by running requests.
    std::int64_t reused_tokens = 0;  ///< Of all prompts so far, those that were in the cache.
  };

  /// Opens a file that `save` wrote. Of the options, only those about this machine may be set.
  /// The cache holds `cache_tokens`, or else grows with the demand.
  explicit Generator(const std::filesystem::path& path, const Options& options = {},
                     std::optional<std::int64_t> cache_tokens = std::nullopt);

  /// For Offramp's own use, which compiles models through its Python package.
  Generator(std::shared_ptr<const generation::Model> model,
            std::optional<std::int64_t> cache_tokens);

  /// The new tokens of each prompt. If one of them is refused, none starts.
  std::vector<std::vector<Token>> generate(const std::vector<Prompt>& prompts,
                                           const GenerationSettings& settings = {}) const;

  TokenStream stream(const Prompt& prompt, const GenerationSettings& settings = {}) const;

  /// The most tokens that a sequence may have, with its prompt.
  std::int64_t max_tokens() const;

  Usage usage() const;

  /// Of the decoder's step.
  Report report() const;

  /// Writes an `.ofr` file. An existing file is replaced only once the new one is whole.
  void save(const std::filesystem::path& path) const;

 private:
  friend class generation::Service;

  std::shared_ptr<generation::Service> service_;
};

}  // namespace offramp
