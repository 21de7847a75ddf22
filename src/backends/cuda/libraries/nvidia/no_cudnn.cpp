// Stands in for cudnn.cpp and cudnn_handle.cpp in a build that lacks cuDNN's front end.

#include "backends/cuda/libraries/nvidia/candidates.h"
#include "support/error.h"

namespace offramp::cuda {

std::vector<Candidate> candidates(const ConvolutionProblem& /*problem*/) { return {}; }
std::vector<Candidate> candidates(const AttentionProblem& /*problem*/) { return {}; }

std::string cudnn_version() {
  fail("this build found no headers of its front end, which nvidia-cudnn-frontend holds");
}

}  // namespace offramp::cuda
