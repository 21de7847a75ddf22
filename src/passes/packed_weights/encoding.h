#pragma once

#include <array>
#include <vector>

#include "ops/builder.h"

// Weights as a checkpoint encodes them. Every value here is a constant, and every builder
// evaluates the nodes that it is given.

namespace offramp::passes {

/// Numbers in float32, each of which serves a box of neighbouring weights.
struct BlockTable {
  const Value* numbers = nullptr;  ///< Null if there are none.
  Dims box = {};                   ///< Its extents. The last box on an axis may be short.

  /// For an operand that stretches to `shape`.
  static BlockTable stretching(Builder& b, const Value* operand, const Dims& shape);

  /// The numbers for boxes that lie within its own. `shape` may reach beyond its last box.
  const Value* for_boxes(Builder& b, const Dims& smaller, const Dims& shape) const;
};

/// (code - zero point) * scale + offset, where a code may instead pick one of some levels.
class Encoding {
 public:
  Encoding(const Value* codes, std::vector<double> levels);

  Dims shape() const;
  const std::vector<double>& levels() const { return levels_; }

  void add(Builder& b, const BlockTable& terms);
  void subtract(Builder& b, const BlockTable& terms);
  void multiply(Builder& b, const BlockTable& factors);
  void transpose(Builder& b, const Axes& order);
  void reshape(Builder& b, const Dims& to);

  /// The length of the runs along the last axis that share all their numbers.
  std::int64_t block_size() const;

  /// Its tables have an entry for each block along the last axis, and any but `scales` may be null.
  struct Blocks {
    const Value* codes = nullptr;        ///< Of 4 or 8 bits.
    const Value* scales = nullptr;       ///< float32
    const Value* zero_points = nullptr;  ///< Of the codes' type.
    const Value* offsets = nullptr;      ///< float32
  };

  /// With the last axis padded to `depth`. If it `narrows`, bytes that hold only four bits lose
  /// the others.
  Blocks in_blocks(Builder& b, std::int64_t block_size, std::int64_t depth, bool narrows) const;

 private:
  std::array<BlockTable*, 3> tables() { return {&zero_points_, &scales_, &offsets_}; }

  const Value* codes_;
  Axes order_;  // In which to take the axes of the codes, so that two transposes move nothing.
  std::vector<double> levels_;
  BlockTable zero_points_;
  BlockTable scales_;
  BlockTable offsets_;
};

}  // namespace offramp::passes
