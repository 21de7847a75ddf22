#pragma once

#include <memory>
#include <optional>

#include "backends/onednn/primitives.h"

namespace offramp::onednn {

/// A region's constants in the arrangements that primitives ask for. Each is made when
/// it is first needed. All plans share it, and so do all regions that read the same memory.
///
/// Any thread may call these, under a `ForkGuard`.
class Constants {
 public:
  /// The constant that a value is, or the dequantized weights that it only reshapes. Else null.
  static const Value* source_of(const Value* value);

  /// Here and below, `constant` is what `source_of` gives.
  Tensor floats(const Value* constant);

  /// `plain` describes the constant as it lies: as floats, or as codes in int8. Those of uint8 are
  /// lowered by 128.
  Tensor packed(const Value* constant, const Description& plain, const Description& wanted);

  /// The int32 sum of each column of a matrix of codes, as `packed` has them.
  Tensor column_totals(const Value* constant);

  /// An arrangement that `packed` has made already.
  std::optional<Description> known_arrangement(const Value* constant, const Description& plain);

 private:
  struct Forms;

  Forms& forms_of(const Value* constant);

  std::map<const Value*, std::shared_ptr<Forms>> held_;
};

}  // namespace offramp::onednn
