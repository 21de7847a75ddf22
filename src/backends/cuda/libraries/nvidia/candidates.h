#pragma once

#include <functional>

#include "backends/cuda/libraries/libraries.h"

// Everything here fails if its library is missing, or refuses the problem.

namespace offramp::cuda {

struct Candidate {
  std::function<std::shared_ptr<const Algorithm>()> build;  ///< It may take long and still fail.
  bool is_precompiled = true;
};

/// The library's best guess comes first.
std::vector<Candidate> candidates(const MatrixProblem& problem);
std::vector<Candidate> candidates(const ConvolutionProblem& problem);
std::vector<Candidate> candidates(const AttentionProblem& problem);

std::string cublas_version();
std::string cudnn_version();

}  // namespace offramp::cuda
