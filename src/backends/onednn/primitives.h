#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include <map>

#include "backends/onednn/plan.h"

namespace offramp::onednn {

using Description = dnnl::memory::desc;

const dnnl::engine& cpu();

/// Whether this processor has VNNI. Without it, oneDNN's sums of bytes' products saturate.
bool multiplies_bytes();

/// The type is float32, int32 or one of bytes.
Description describe(const Dims& shape, const Axes& order, DType dtype = DType::Float32);
inline Description describe(const Dims& shape) {
  return describe(shape, row_major(std::ssize(shape)));
}

/// The same elements, in an arrangement that is left to the primitive.
Description any_arrangement(const Description& plain);

/// Full precision, and scratch memory from the plan, so that any thread may run the primitive.
dnnl::primitive_attr attributes();

/// Adds a step that runs a primitive. The keys are oneDNN's, such as DNNL_ARG_SRC.
void add_primitive(Plan& plan, const dnnl::primitive_desc_base& primitive,
                   std::map<int, View> arguments);

void add_reorder(Plan& plan, const View& from, const Description& from_description, const View& to,
                 const Description& to_description);

/// Room for what may be padded or blocked.
Dims room_for(const Description& description);
View allocate(Plan& plan, const Description& description);

}  // namespace offramp::onednn
