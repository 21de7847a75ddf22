#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include <map>
#include <mutex>

#include "backends/onednn/plan.h"

namespace offramp::onednn {

using Description = dnnl::memory::desc;

const dnnl::engine& cpu();

Description describe(const Dims& shape, const Axes& order);
inline Description describe(const Dims& shape) {
  return describe(shape, row_major(std::ssize(shape)));
}

/// Leaves the arrangement to the primitive.
Description any_arrangement(const Dims& shape);

/// Full precision, and scratch memory from the plan, so that any thread may run the primitive.
dnnl::primitive_attr attributes();

/// Adds a step that runs a primitive. The keys are oneDNN's, such as DNNL_ARG_SRC.
void add_primitive(Plan& plan, const dnnl::primitive_desc_base& primitive,
                   std::map<int, View> arguments);

void add_reorder(Plan& plan, const View& from, const Description& from_description, const View& to,
                 const Description& to_description);

/// Room for what may be padded or blocked.
View allocate(Plan& plan, const Description& description);

/// A region's constants as float32, in each arrangement that has been asked for. Each is made when
/// it is first needed, and all plans share it.
class Constants {
 public:
  Tensor floats(const Value* constant);
  Tensor packed(const Value* constant, const Description& plain, const Description& wanted);

 private:
  struct Packed {
    Description plain;
    Description wanted;
    Tensor floats;
  };

  std::mutex mutex_;
  std::map<const Value*, Tensor> floats_;
  std::map<const Value*, std::vector<Packed>> packed_;
};

}  // namespace offramp::onednn
