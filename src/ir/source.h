#pragma once

#include <memory>
#include <string>

#include "support/reflect.h"

namespace offramp {

/// Where a node came from, in the user's terms. Any field may be empty.
struct Source {
  std::string name = {};      ///< The model's node.
  std::string op = {};        ///< The model's operator.
  std::string module = {};    ///< Such as "encoder.layer.0.output".
  std::string location = {};  ///< Such as "model.py:12".
  std::string operand = {};   ///< What an ONNX model calls the input of a product or convolution.
  OFFRAMP_FIELDS(name, op, module, location, operand);
};

/// Such as `node "/fc/Gemm" (Gemm, model.py:12)`.
std::string to_text(const Source& source);

/// One source for all the nodes that are made from it, and for their copies in later graphs.
class SharedSource {
 public:
  SharedSource() = default;

  // NOLINTBEGIN(google-explicit-constructor)
  SharedSource(Source source);
  operator const Source&() const { return **this; }
  // NOLINTEND(google-explicit-constructor)

  const Source& operator*() const;
  const Source* operator->() const { return &**this; }

 private:
  std::shared_ptr<const Source> source_;
};

}  // namespace offramp
