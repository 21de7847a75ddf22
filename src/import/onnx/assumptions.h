#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace offramp::onnx {

/// Tells an If's condition from others.
struct Condition {
  const Value* value = nullptr;             ///< It may be gone, so it is only for comparing.
  std::optional<Size> size = std::nullopt;  ///< It as 0 or 1, if sizes decide it.

  static Condition of(const Value* value);
};

/// The conditions of the branches that are being imported.
class Assumptions {
 public:
  /// One that holds for as long as it lives.
  class Made {
   public:
    Made(Assumptions& all, const Condition& condition, bool truth) : all_(all) {
      all.made_.emplace_back(condition, truth);
    }
    Made(const Made&) = delete;
    Made& operator=(const Made&) = delete;
    ~Made() { all_.made_.pop_back(); }

   private:
    Assumptions& all_;
  };

  std::optional<bool> truth_of(const Value* condition) const;
  std::size_t count() const { return made_.size(); }

 private:
  std::vector<std::pair<Condition, bool>> made_;
};

}  // namespace offramp::onnx
