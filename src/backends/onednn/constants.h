#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "backends/onednn/primitives.h"

namespace offramp::onednn {

/// A region's constants as float32, in the arrangements that primitives ask for. Each is made when
/// it is first needed. All plans share it, and so do all regions that read the same memory.
///
/// Any thread may call these, under a `ForkGuard`.
class Constants {
 public:
  /// It may also be dequantized from `StoredWeights`.
  Tensor floats(const Value* constant);

  /// `plain` describes the constant as it lies.
  Tensor packed(const Value* constant, const Description& plain, const Description& wanted);

  /// An arrangement that `packed` has made already.
  std::optional<Description> known_arrangement(const Value* constant, const Description& plain);

 private:
  struct Forms;

  Forms& forms_of(const Value* constant);
  Tensor expanded(const Value* dequantized);

  std::map<const Value*, std::shared_ptr<Forms>> held_;
  std::mutex expanding_;
  std::map<const Value*, Tensor> expanded_;
};

}  // namespace offramp::onednn
