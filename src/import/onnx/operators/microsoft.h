#pragma once

#include "import/onnx/importers.h"

// ONNX Runtime's own operators. Where their description is silent, its CPU kernels are the rule.

namespace offramp::onnx {

void add_microsoft_attention(Importers& table);
void add_microsoft_experts(Importers& table);
void add_microsoft_group_query(Importers& table);
void add_microsoft_normalization(Importers& table);
void add_microsoft_quantization(Importers& table);
void add_microsoft_recurrent(Importers& table);

/// The unsigned codes that lie in the bytes along the last axis, from the lowest bits up.
const Value* unpacked_codes(Builder& b, const Value* bytes, std::int64_t bits);

/// The same for a table of that shape, whose rows start at whole bytes. Null gives the middle code.
const Value* unpacked_zero_points(Builder& b, const Value* bytes, std::int64_t bits,
                                  const Shape& shape);

/// `x` plus a term that may be null.
inline const Value* plus_optional(Builder& b, const Value* x, const Value* term) {
  return term != nullptr ? b.add(x, term) : x;
}

/// The attribute "scale" of the attention operators, for which 0 asks for the default.
inline std::optional<double> attention_scale(Site& node) {
  const double scale = node.real("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

}  // namespace offramp::onnx
