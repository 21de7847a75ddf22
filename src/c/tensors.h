#pragma once

#include <string>
#include <vector>

#include "offramp/c.h"
#include "offramp/tensor.h"

struct OfframpTensors {
  explicit OfframpTensors(offramp::NamedTensors tensors);
  OfframpTensors(const OfframpTensors&) = delete;
  OfframpTensors& operator=(const OfframpTensors&) = delete;

  const offramp::NamedTensors owned;
  std::vector<OfframpTensor> views;
};

namespace offramp::c {

OfframpDType code_of(DType dtype);
Device device_of(OfframpDevice code);

/// It points into both arguments.
OfframpTensor view_of(const std::string& name, const Tensor& tensor);

/// The caller's memory, once its description has been checked. `role` is such as "input".
Tensor tensor_of(const OfframpTensor& view, const char* role);
NamedTensors named_tensors(const OfframpTensor* views, std::size_t count, const char* role);

}  // namespace offramp::c
