#pragma once

#include <unordered_map>

#include "ir/tables.h"
#include "passes/packed_weights/encoding.h"

namespace offramp::passes {

bool holds_codes(const Value* x);

/// Which values of a graph follow from its constants alone, and which of those are decoded from
/// codes of 8 bits or fewer: by a `Dequantize` or a cast, and then by arithmetic and moves.
class Decodings {
 public:
  explicit Decodings(const Graph& graph);

  bool is_known(const Value* x) const { return notes_[x].is_known; }
  bool is_decoded(const Value* x) const { return carrier_of(x) != nullptr; }

  /// The operand through which the codes come.
  const Value* carrier_of(const Value* x) const { return notes_[x].carrier; }

 private:
  struct Note {
    bool is_known = false;
    const Value* carrier = nullptr;
    int steps = 0;  ///< From the farthest constant.
  };

  const Value* find_carrier(const Node& node) const;

  ValueTable<Note> notes_;
};

/// Works such values out in a graph of its own, which lets go of every step on the way.
class EncodingReader {
 public:
  explicit EncodingReader(const Decodings& decodings);
  EncodingReader(const EncodingReader&) = delete;
  EncodingReader& operator=(const EncodingReader&) = delete;
  ~EncodingReader() = default;

  Builder& builder() { return b_; }

  const Value* evaluated(const Value* known);

  /// Also for known codes themselves.
  Encoding encoding_of(const Value* decoded);

 private:
  Encoding of_codes(const Value* codes, const std::vector<double>& levels);
  Encoding of_dequantize(const Node& node);

  const Decodings& decodings_;
  Graph scratch_;
  Builder b_;
  std::unordered_map<const Value*, const Value*> evaluated_;
};

}  // namespace offramp::passes
