#pragma once

#include <cstdint>

#include "generation/decoder/decoder.h"

// The step that a generator runs: a decoder's, which also chooses each sequence's next token. It
// can read those of the step before on the device, and so be queued before the host has seen them.

namespace offramp::generation {

/// What a sequence holds against a token.
enum class Mark : std::uint8_t { None, Seen, Banned };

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

/// [seats]. It starts with what the step before has drawn.
inline constexpr const char* kDrawnBefore = "drawn_before";

/// [seats + 1, vocabulary]: a row for each running sequence, and one that bans nothing, for all
/// that need none. It comes back with the suffix, as the caches do.
inline constexpr const char* kMarks = "marks";
inline constexpr std::string_view kNextSuffix = ".next";

}  // namespace port

/// Among a step's tokens, this stands for the one that the step before has drawn in that row.
constexpr std::int32_t drawn_before_in(std::int32_t row) { return -1 - row; }

/// `step` with those ports, and without its logits.
Graph with_sampling(const Graph& step, std::int64_t seats);

}  // namespace offramp::generation
