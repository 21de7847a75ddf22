// What routines and their kernels both count on.

#pragma once

namespace offramp::cuda::routines {

constexpr int kThreads = 256;
constexpr int kWarp = 32;
constexpr int kMaxAxes = 16;

/// A block sorts so many items in shared memory, and a thread merges so many of two runs.
constexpr int kSortedAtOnce = 1024;
constexpr int kMergedAtOnce = 8;

/// What a lane of a scan loads in one round.
constexpr int kLoadsAtOnce = 4;

/// A warp sums up so many logits in so many bytes, and a block of so many threads draws a token.
constexpr int kSegmentTokens = 256;
constexpr int kSummaryBytes = 24;
constexpr int kDrawingThreads = 1024;

}  // namespace offramp::cuda::routines
