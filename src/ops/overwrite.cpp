#include "ops/overwrite.h"

#include "ir/define_op.h"

namespace offramp::ops {

Op overwrite_op(bool saves) {
  static const OpDefinition& definition = *new OpDefinition(define_op<Overwrite>());
  return {definition, std::make_shared<Overwrite>(saves)};
}

}  // namespace offramp::ops
