#pragma once

#include "bindings/bindings.h"

namespace offramp::python {

/// Lets through the calls that plainly keep the `MemoryRules` of `_memory.py`, which judge the
/// rest.
class MemoryScreen {
 public:
  explicit MemoryScreen(nb::handle rules);

  /// True if all the inputs are contiguous, and nothing that is written comes near anything else.
  bool passes(const nb::dict& inputs) const;

 private:
  struct Span {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    bool is_written = false;
  };

  bool has_rules_;
  bool admits_contiguous_;
  nb::object written_;
  std::vector<Span> weights_;
};

}  // namespace offramp::python
