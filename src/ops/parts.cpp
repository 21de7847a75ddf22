#include "ops/parts.h"

#include "ops/builder.h"

namespace offramp {

Graph parts_of(const Node& composite, const Symbols& symbols) {
  Graph parts(symbols);
  Values inputs;
  for (const Value* input : composite.inputs) {
    inputs.push_back(input->constant ? parts.add_constant(*input->constant)
                                     : parts.add_input("", input->type));
  }
  Builder builder(parts);
  builder.set_source(composite.source);
  for (const Value* result : composite.op.decompose(builder, inputs)) parts.add_output("", result);
  return parts;
}

}  // namespace offramp
