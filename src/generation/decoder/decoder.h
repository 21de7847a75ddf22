#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "support/reflect.h"

// A model that generates, as graphs over one pool of pages. A page holds the keys and values of
// `kPageLength` neighbouring positions of one sequence, and has the same number in every cache.

namespace offramp::generation {

inline constexpr std::int64_t kPageLength = 64;

/// The names of the graphs' ports. All integers are int32, and a slot is `page * kPageLength +
/// place in the page`.
namespace port {

inline constexpr const char* kTokens = "tokens";         ///< [tokens]; a sequence's are neighbours.
inline constexpr const char* kPositions = "positions";   ///< [tokens], within their sequences.
inline constexpr const char* kSlots = "slots";           ///< [tokens]
inline constexpr const char* kStarts = "starts";         ///< [sequences + 1], among the tokens.
inline constexpr const char* kPageTable = "page_table";  ///< [sequences, max_pages]
inline constexpr const char* kLogits =
    "logits";  ///< Float [sequences, vocabulary], of last tokens.

// These follow from the others, but would each cost a step one more kernel.
inline constexpr const char* kLastTokens = "last_tokens";  ///< [sequences], among the tokens.
inline constexpr const char* kRanges = "ranges";           ///< [tokens, 2]: 0 and position + 1.

/// A running sequence has a seat to itself. Only a step with states needs to be told which.
inline constexpr const char* kSeats = "seats";  ///< [sequences]

// Only a step that follows an encoder takes these.
inline constexpr const char* kCrossTable = "cross_table";      ///< [sequences, max_cross_pages]
inline constexpr const char* kCrossLengths = "cross_lengths";  ///< [sequences]

// The encoder reads one request, and fills a slot for each position of its result.
inline constexpr const char* kSource = "source";  ///< Tokens [source_length], or float features.
inline constexpr const char* kCrossSlots = "cross_slots";

/// Both graphs take every cache [pages, 2, key heads, kPageLength, depth], and give it back under
/// the second name, for the caller to bind to the same buffer.
inline std::string cache(std::size_t number) { return "cache." + std::to_string(number); }
inline std::string next_cache(std::size_t number) { return cache(number) + ".next"; }

/// Likewise, the step takes and gives what its layers carry from token to token: [all_seats, ...].
/// A step that has any must read every position of a sequence once and in order, and only its last
/// sequence may have more than one token.
inline std::string state(std::size_t number) { return "state." + std::to_string(number); }
inline std::string next_state(std::size_t number) { return state(number) + ".next"; }

}  // namespace port

/// The names of the graphs' sizes.
namespace symbol {

inline constexpr const char* kTokens = "tokens";
inline constexpr const char* kSequences = "sequences";
inline constexpr const char* kMaxPages = "max_pages";
inline constexpr const char* kPages = "pages";
inline constexpr const char* kAllSeats = "all_seats";
inline constexpr const char* kMaxCrossPages = "max_cross_pages";
inline constexpr const char* kSourceLength = "source_length";

}  // namespace symbol

/// What the model's author says of generating with it.
struct GenerationConfig {
  std::vector<std::int64_t> stop_tokens = {};

  /// What a decoder that follows an encoder starts from. A -1 stands for whichever of the
  /// `detected_tokens` is likeliest there, such as the language of a recording.
  std::vector<std::int64_t> start_tokens = {};
  std::vector<std::int64_t> detected_tokens = {};

  std::vector<std::int64_t> suppressed_tokens = {};        ///< These are never drawn,
  std::vector<std::int64_t> suppressed_first_tokens = {};  ///< and these never first.

  /// Each is empty if there is none. The last is forced where the length is used up.
  std::vector<std::int64_t> forced_first_token = {};
  std::vector<std::int64_t> forced_last_token = {};

  double repetition_penalty = 1;
  std::int64_t min_length = 0;
  std::int64_t min_new_tokens = 0;
  std::int64_t no_repeat_ngram_size = 0;
  OFFRAMP_FIELDS(stop_tokens, start_tokens, detected_tokens, suppressed_tokens,
                 suppressed_first_tokens, forced_first_token, forced_last_token, repetition_penalty,
                 min_length, min_new_tokens, no_repeat_ngram_size);
};

struct Decoder {
  /// Serves any mix of prompts, parts of prompts and single tokens.
  Graph step;
  std::optional<Graph> encoder = std::nullopt;

  Types caches = {};
  std::int64_t vocabulary = 0;

  /// The most tokens that a sequence may have. Every position is below it.
  std::int64_t max_length = 0;

  GenerationConfig config = {};
};

/// Narrows the ranges of those of these sizes that the graph has, and sets their usual values. As
/// they come, they are as wide as the model allows.
void narrow_sizes(Graph& graph, const std::map<std::string, Range>& ranges);

}  // namespace offramp::generation
