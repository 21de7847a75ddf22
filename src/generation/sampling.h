#pragma once

#include <cstdint>

#include "generation/decoder/decoder.h"

// The step that a generator runs: a decoder's, which also chooses each sequence's next token and
// keeps it on the device, so that the next step can be queued before the host has seen it.

namespace offramp::generation {

/// What a sequence holds against a token.
enum class Mark : std::uint8_t { None, Seen, Banned };

/// Each running sequence has a seat: a row of `kLatest`, and one of `kMarks`. One more row of marks
/// bans nothing, and serves all sequences that need none.
namespace port {

// [sequences] each.
inline constexpr const char* kMarkRows = "mark_rows";
inline constexpr const char* kPenalty = "penalty";
inline constexpr const char* kTemperature = "temperature";
inline constexpr const char* kTopK = "top_k";
inline constexpr const char* kTopP = "top_p";
inline constexpr const char* kKey = "key";  ///< [sequences, 2]
inline constexpr const char* kDrawn = "drawn";
inline constexpr const char* kLogProbability = "log_probability";

// These come back with the suffix, as the caches do.
inline constexpr const char* kLatest = "latest";  ///< [seats + 1], the token that was last drawn.
inline constexpr const char* kMarks = "marks";    ///< [seats + 1, vocabulary]
inline constexpr std::string_view kNextSuffix = ".next";

}  // namespace port

/// Among the step's tokens, this stands for the one that was last drawn for a seat.
constexpr std::int32_t latest_token_of(std::int32_t seat) { return -1 - seat; }

/// `step` with those ports, and without its logits.
Graph with_sampling(const Graph& step, std::int64_t seats);

}  // namespace offramp::generation
