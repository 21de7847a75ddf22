#pragma once

#include <memory>
#include <string>
#include <vector>

#include "offramp/offramp.h"
#include "provider/ort.h"

namespace offramp::provider {

/// A program, and the graph's names for its inputs and outputs.
struct Part {
  std::shared_ptr<CompiledModel> model;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

/// Runs a part for the node that ONNX Runtime has put in its place, on any number of threads.
class Kernel : public OrtNodeComputeInfo {
 public:
  Kernel(const Part& part, Ort::ConstNode fused);

 private:
  void compute(void* state, OrtKernelContext* call);

  std::shared_ptr<CompiledModel> model_;
  std::vector<std::size_t> inputs_;  // Where the node has each of the program's.
  std::vector<std::size_t> outputs_;
};

}  // namespace offramp::provider
