#pragma once

#include <functional>

#include "backends/cuda/libraries/libraries.h"

// Everything here fails if its library is missing, or refuses the problem.

namespace offramp::cuda {

/// Builds an algorithm, which may take long and may still fail.
using Candidate = std::function<std::shared_ptr<const Algorithm>()>;

/// The library's best guess comes first.
std::vector<Candidate> candidates(const MatrixProblem& problem);
std::vector<Candidate> candidates(const ConvolutionProblem& problem);
std::vector<Candidate> candidates(const AttentionProblem& problem);

std::string cublas_version();
std::string cudnn_version();

/// Gives the calling thread a handle of its own, which cannot be made during a capture.
void prepare_thread_for_cudnn();

}  // namespace offramp::cuda
