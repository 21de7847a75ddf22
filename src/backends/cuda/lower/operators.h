#pragma once

#include "backends/cuda/arch.h"
#include "ir/define_op.h"
#include "ir/graph.h"
#include "ir/operands.h"
#include "ops/attention.h"
#include "ops/window.h"

// What lowering puts in place of the operators that care how their operands lie in memory. Images
// are [batch, spatial..., channels]. These never leave this back end.

namespace offramp::cuda {

/// Lowering knows each result's shape already.
struct Shaped {
  Shape shape;

  Types infer(Operands& in) const { return {{in[0].dtype, shape}}; }
};

/// Matrix units take these types, and read their rows in multiples of `kChunk`.
inline bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
inline constexpr std::int64_t kChunk = 8;

/// Weights have rows of zeros up to a multiple of this.
inline constexpr std::int64_t kColumnGroup = 32;

/// Of all axes but the last.
inline Size rows_of(const Value* x) { return product(std::span(x->shape()).first(x->rank() - 1)); }

/// (input [..., depth], weights [columns, depth])
struct Product : Shaped {
  static constexpr std::string_view name = "product";
  OFFRAMP_FIELDS(shape);
};

/// Whether "gemm/stream.h" has kernels for a `Product` of these.
inline bool is_streamable(const Value* input, const Value* weights, const Target& target) {
  constexpr std::int64_t kMaxDepth = 1 << 20;
  if (!target.arch().has_mma || !is_half(input->dtype()) || !is_static(weights->shape())) {
    return false;
  }
  const std::int64_t depth = weights->shape()[1].constant();
  return product(weights->shape()) != 0 && input->shape().back() == depth && depth % kChunk == 0 &&
         depth <= kMaxDepth;
}

/// Every second element along the last axis, from `first` on.
struct Alternate : Shaped {
  static constexpr std::string_view name = "alternate";
  std::int64_t first = 0;
  OFFRAMP_FIELDS(shape, first);
};

/// (codes, scales, optional zero points) to weights [columns, depth], which never count as a
/// constant. Any columns beyond the codes' are zero.
///
/// Unless it is tiled, the codes are [columns, depth] and the others [columns, blocks]. Tiled codes
/// are [columns, pieces, lanes, 2, pairs], where a piece is [pairs, lanes, 2] of the depth: each of
/// four lanes then finds in one word what the matrix unit wants of it. The others are
/// [columns / 8, blocks, 8], and zero points are bytes.
struct Unpack {
  static constexpr std::string_view name = "unpack";
  Shape shape;
  std::int64_t block_size = 0;
  bool is_tiled = false;
  std::vector<double> levels = {};  ///< As `ops::Dequantize` has them.
  OFFRAMP_FIELDS(shape, block_size, is_tiled, levels);

  Types infer(Operands& in) const { return {{in[1].dtype, shape}}; }
};

/// [pairs, lanes, 2]
inline Shape piece_of(DType codes) { return {16 / bit_width(codes), 4, 2}; }

/// ([batch or 1, rows, depth], [batch or 1, depth, columns]), or the second one transposed.
struct BatchedProduct : Shaped {
  static constexpr std::string_view name = "batched_product";
  bool transposed = false;
  OFFRAMP_FIELDS(shape, transposed);
};

struct Window {
  Shape kernel;
  Dims strides;
  Dims dilations;
  Shape pads_before;
  Shape pads_after;

  /// The copy engine of sm90 keeps a window's corners in 8 bits, and its strides in 3.
  bool suits_the_copy_engine() const {
    const auto is_small = [](const Size& size) {
      return size.is_constant() && size.constant() >= 0 && size.constant() < 128;
    };
    const auto fits = [&](std::size_t axis) {
      return strides[axis] <= 8 && is_small(pads_before[axis]) && is_small(pads_after[axis]) &&
             is_small(ops::window_axis(*this, axis).span());
    };
    return kernel.size() == 2 && fits(0) && fits(1);
  }
};

/// (image, weights [out channels, kernel..., channels / groups])
struct ImageConvolution : Shaped, Window {
  static constexpr std::string_view name = "image_convolution";
  std::int64_t groups = 1;
  OFFRAMP_FIELDS(shape, kernel, strides, dilations, pads_before, pads_after, groups);
};

/// (image, weights [kernel..., channels])
struct Depthwise : Shaped, Window {
  static constexpr std::string_view name = "depthwise";
  OFFRAMP_FIELDS(shape, kernel, strides, dilations, pads_before, pads_after);
};

struct ImagePool : Shaped, Window {
  static constexpr std::string_view name = "image_pool";
  ops::PoolKind kind = ops::PoolKind::Max;
  bool count_padding = false;
  OFFRAMP_FIELDS(shape, kernel, strides, dilations, pads_before, pads_after, kind, count_padding);
};

/// Each window's [kernel..., channels] as the channels of one pixel, and then zeros.
struct Patches : Shaped, Window {
  static constexpr std::string_view name = "patches";
  OFFRAMP_FIELDS(shape, kernel, strides, dilations, pads_before, pads_after);
};

/// `ops::Attention` on strided views of its first three operands. It gives [batch, queries, heads,
/// depth]. Any sinks are float32.
///
/// It is also `ops::PagedAttention`, with a batch of one. The first axis of the keys and values is
/// then the page, and the page table and the starts come before the masks.
struct FusedAttention : Shaped {
  static constexpr std::string_view name = "fused_attention";
  Size key_heads;
  Size keys;
  Shape starts;   ///< Of each view.
  Shape strides;  ///< Four for each view.
  double scale = 1;
  double softcap = 0;
  Size offset;
  std::int64_t look_back = ops::Attention::kUnbounded;
  std::int64_t look_ahead = ops::Attention::kUnbounded;
  ops::Hiding hiding = ops::Hiding::Skip;
  double hidden_score = 0;
  ops::Guard guard = ops::Guard::BlindRows;
  double skipping_limit =
      0;  ///< Or 0, if the keys beyond the window are skipped whatever they are.
  bool has_ranges = false;
  bool has_sinks = false;
  bool is_paged = false;
  Size sequences;  ///< The batch, unless it is paged.
  OFFRAMP_FIELDS(shape, key_heads, keys, starts, strides, scale, softcap, offset, look_back,
                 look_ahead, hiding, hidden_score, guard, skipping_limit, has_ranges, has_sinks,
                 is_paged, sequences);

  static constexpr std::size_t kRanges = 3;
  std::size_t sinks_index() const { return kRanges + (has_ranges ? 1 : 0); }
  std::size_t table_index() const { return sinks_index() + (has_sinks ? 1 : 0); }
  std::size_t first_mask() const { return table_index() + (is_paged ? 2 : 0); }
};

/// (x, factor), multiplied in float32. A result of 8 bits is rounded, and saturates.
struct Scale {
  static constexpr std::string_view name = "scale";
  DType to = DType::Float16;
  OFFRAMP_FIELDS(to);

  Facts facts() const { return kElementwise; }

  Types infer(Operands& in) const { return {{to, in[0].shape}}; }
};

/// Whether a `Scale` quantized it.
inline bool is_encoded(const Value* x) {
  return produced_by<Scale>(x) && bit_width(x->dtype()) == 8;
}

/// Gives an output memory of its own.
struct Copy : Shaped {
  static constexpr std::string_view name = "copy";
  OFFRAMP_FIELDS(shape);

  Facts facts() const { return kElementwise; }
};

template <class T>
Op private_op(T fields) {
  static const OpDefinition& definition = *new OpDefinition(define_op<T>());
  return {definition, std::make_shared<T>(std::move(fields))};
}

}  // namespace offramp::cuda
