#include "passes/packed_weights/packed_weights.h"

#include <algorithm>
#include <numeric>

#include "fold/meter.h"
#include "ir/extract.h"
#include "ops/experts.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/quantization.h"
#include "ops/quantized_layers.h"
#include "ops/zero_filled.h"
#include "passes/packed_weights/reader.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "passes/selection.h"

namespace offramp::passes {
namespace {

using Blocks = Encoding::Blocks;

// Kernels take blocks of a multiple of this. Matrix units, for 16 bits, take rows of twice as many.
constexpr std::int64_t kSmallestBlock = 16;

std::int64_t rounded_up(std::int64_t x, std::int64_t step) { return (x + step - 1) / step * step; }

/// The weights of one node, on their way from the reader's graph to the new one.
class Weights {
 public:
  Weights(Builder& b, const Decodings& decodings, const Value* decoded, DType dtype)
      : b_(b), reader_(decodings), encoding_(reader_.encoding_of(decoded)), dtype_(dtype) {}

  void transpose() { encoding_.transpose(reader_.builder(), {1, 0}); }

  void scale_rows(const Value* known) {
    Builder& own = reader_.builder();
    const Dims shape = encoding_.shape();
    const Value* factors = own.reshape(reader_.evaluated(known), {product(known->shape()), 1});
    encoding_.multiply(own, BlockTable::stretching(own, factors, shape));
  }

  /// Returns whether kernels take them.
  bool pack(bool pads, bool narrows) {
    const std::int64_t depth = encoding_.shape().back();
    const std::int64_t grain = kSmallestBlock * (dtype_ == DType::Float32 ? 1 : 2);
    block_size_ = encoding_.block_size();
    if (block_size_ == depth) {
      block_size_ = depth_ = pads ? rounded_up(depth, grain) : depth;
    } else {
      if (block_size_ % kSmallestBlock != 0) return false;
      // Matrix units take only a power of two.
      if (dtype_ != DType::Float32) block_size_ &= -block_size_;
      depth_ = pads ? rounded_up(depth, std::lcm(block_size_, grain)) : depth;
    }
    if (depth_ % block_size_ != 0) return false;
    blocks_ = encoding_.in_blocks(reader_.builder(), block_size_, depth_, narrows);
    if (!ops::holds_scales(dtype_, blocks_.scales->constant.value().tensor)) return false;
    FoldingMeter::charge(blocks_.codes->constant.value().tensor.byte_count());
    return true;
  }

  bool has_offsets() const { return blocks_.offsets != nullptr; }

  const Value* dequantized() {
    const bool is_by_row = blocks_.codes->rank() == 2 && block_size_ == depth_;
    const auto table = [&](const Value* x) {
      return is_by_row ? reader_.builder().reshape(x, {x->shape()[0]}) : x;
    };
    Values operands = {taken(blocks_.codes), taken(table(blocks_.scales), dtype_)};
    if (blocks_.zero_points != nullptr) operands.push_back(taken(table(blocks_.zero_points)));
    ops::Dequantize op = {blocks_.codes->rank() - 1, block_size_, encoding_.levels()};
    if (is_by_row) op.axis = op.block_size = 0;
    return b_.call(op, operands);
  }

  /// `x` times their transpose.
  const Value* product_with(const Value* x) {
    x = ops::zero_filled(b_, x, depth_);
    // Where the input is quantized too, back ends look for a `MatMul`.
    const Value* y = ops::find_dequantized(x) ? b_.matmul(x, b_.swap_axes(dequantized(), 0, 1))
                                              : b_.call(ops::Linear(), {x, dequantized()});
    if (!has_offsets()) return y;
    // An offset meets the sum of its block's inputs. Their mean cannot overflow.
    const Value* means = b_.reduce(ops::ReduceKind::Mean, by_block(x), {x->rank()});
    const Value* offsets = reader_.builder().mul(blocks_.offsets, static_cast<double>(block_size_));
    return b_.add(y,
                  b_.call(ops::Linear(), {b_.squeeze(means, {x->rank()}), taken(offsets, dtype_)}));
  }

  /// The rows that `gather` picks.
  const Value* rows(const Op& gather, const Value* indices) {
    const auto pick = [&](const Value* table) { return b_.apply(gather, {table, indices}).at(0); };
    const Value* y = pick(dequantized());
    if (!has_offsets()) return y;
    const Value* offsets = b_.unsqueeze(pick(taken(blocks_.offsets, dtype_)), {y->rank()});
    return b_.reshape(b_.add(by_block(y), offsets), y->shape());
  }

 private:
  const Value* taken(const Value* x) { return b_.graph().add_constant(x->constant.value()); }
  const Value* taken(const Value* x, DType dtype) {
    return taken(reader_.builder().cast(x, dtype));
  }

  const Value* by_block(const Value* x) {
    Shape shape = x->shape();
    shape.back() = depth_ / block_size_;
    shape.emplace_back(block_size_);
    return b_.reshape(x, shape);
  }

  Builder& b_;
  EncodingReader reader_;
  Encoding encoding_;
  DType dtype_;
  std::int64_t block_size_ = 0;
  std::int64_t depth_ = 0;
  Blocks blocks_;
};

const Value* before_added_axes(const Value* matrix) {
  while (matrix->rank() > 2 && keeps_matrices(matrix)) matrix = matrix->producer->input(0);
  return matrix;
}

/// Whether they are packed, and not with the zero points that an importer fills in for none.
bool is_settled(const Value* weights) {
  if (!produced_by<ops::Dequantize>(weights)) return false;
  const auto packed = ops::packed_along(*weights->producer, weights->rank() - 1);
  if (!packed) return false;
  const Value* zeros = packed->zero_points;
  return zeros == nullptr || zeros->constant.value().origin ||
         !is_unsigned_integer(zeros->dtype()) ||
         ops::zero_point_of(*weights->producer) != 1 << (bit_width(zeros->dtype()) - 1);
}

class Packer {
 public:
  Packer(const Graph& graph, const Options& options) : options_(options), decodings_(graph) {
    const ValueTable<std::size_t> uses = count_uses(graph);
    for (const Node& node : graph.nodes()) {
      if (is_candidate(node)) has_work_ = candidates_[&node] = true;
      for (const Value* input : node.inputs) {
        if (uses[input] == 1) only_readers_[input] = &node;
      }
    }
  }

  bool has_work() const { return has_work_; }

  std::optional<Values> operator()(Builder& b, const Node& node, const Node& original) {
    const Value* result = results_[&original];
    if (candidates_[&original] && !FoldingMeter::defers()) result = repacked(b, node, original);
    return result != nullptr ? std::optional(Values{result}) : std::nullopt;
  }

 private:
  bool is_candidate(const Node& node) const {
    const auto is_loose = [&](const Value* weights, std::int64_t rank) {
      return weights->rank() == rank && decodings_.is_decoded(weights) && !is_settled(weights);
    };
    if (const auto* op = node.op.as<ops::Gather>()) {
      const Value* table = node.input(0);
      return op->axis == 0 && is_float(table->dtype()) && !decodings_.is_known(node.input(1)) &&
             (is_loose(table, 2) || is_loose(table, 3));
    }
    if (is_one_of<ops::RoutedLinear, ops::GroupedLinear>(node)) return is_loose(node.input(1), 3);
    if (node.op.as<ops::ByteMatMul>()) {
      const auto is_int8 = [](const Value* x) { return x->dtype() == DType::Int8; };
      return node.inputs.size() == 2 && std::ranges::all_of(node.inputs, is_int8) &&
             node.input(1)->rank() == 2 && decodings_.is_known(node.input(1));
    }
    if (!is_one_of<ops::MatMul, ops::Linear>(node) || decodings_.is_known(node.input(0)) ||
        (ops::find_dequantized(node.input(0)) && ops::find_quantized_weights(node))) {
      return false;
    }
    if (node.op.as<ops::Linear>()) return is_loose(node.input(1), 2);
    const Value* matrix = before_added_axes(node.input(1));
    return matrix->rank() == 2 && decodings_.is_decoded(matrix) && is_float(matrix->dtype());
  }

  const Value* repacked(Builder& b, const Node& node, const Node& original) {
    if (is_one_of<ops::MatMul, ops::Linear, ops::ByteMatMul>(node)) {
      return product(b, node.input(0), original);
    }
    const std::size_t operand = node.op.as<ops::Gather>() ? 0 : 1;
    const Value* table = original.input(operand);
    Weights weights(b, decodings_, table, table->dtype());
    if (!weights.pack(/*pads=*/false, !options_.refittable)) return nullptr;
    if (table->rank() == 2) return weights.rows(node.op, node.input(1));
    if (weights.has_offsets()) return nullptr;
    Values operands = node.inputs;
    operands[operand] = weights.dequantized();
    return b.apply(node.op, operands).at(0);
  }

  const Value* product(Builder& b, const Value* x, const Node& original) {
    const Node* last = &original;
    if (original.op.as<ops::ByteMatMul>()) {
      // If its sums are only wanted as floats, it is a quantized layer, for which GPUs have
      // kernels.
      last = only_readers_[original.output()];
      if (last == nullptr || !last->op.as<ops::Cast>() || !is_float(last->output()->dtype()) ||
          last->output()->dtype() == DType::Float64) {
        return nullptr;
      }
      x = b.call(ops::Dequantize(), {x, b.scalar(1, DType::Float32)});
    }
    Weights weights(b, decodings_, before_added_axes(original.input(1)), x->dtype());
    if (!original.op.as<ops::Linear>()) weights.transpose();
    if (const Value* factors = last == &original ? column_factors(original) : nullptr) {
      weights.scale_rows(factors);
      last = only_readers_[original.output()];
    }
    const bool narrows = !options_.refittable && !ops::find_dequantized(x);
    if (!weights.pack(/*pads=*/true, narrows)) return nullptr;
    const Value* y = b.cast(weights.product_with(x), last->output()->dtype());
    results_[last] = y;
    // The node's own result then has no reader.
    return last == &original ? y : nullptr;
  }

  /// Some models apply the scales of their weights to the product.
  const Value* column_factors(const Node& layer) const {
    const Node* reader = only_readers_[layer.output()];
    if (reader == nullptr || !is<ops::Binary>(*reader, ops::BinaryKind::Mul) ||
        reader->output()->shape() != layer.output()->shape() ||
        !can_absorb(layer, *reader, options_)) {
      return nullptr;
    }
    const Value* other = reader->input(reader->input(0) == layer.output() ? 1 : 0);
    return decodings_.is_known(other) && varies_only_in_last(other, 1) ? other : nullptr;
  }

  const Options& options_;
  Decodings decodings_;
  bool has_work_ = false;
  NodeTable<bool> candidates_;
  ValueTable<const Node*> only_readers_;
  NodeTable<const Value*> results_;
};

}  // namespace

bool may_decode(const Node& node) {
  return is_one_of<ops::Cast, ops::Dequantize, ops::ByteMatMul>(node) && holds_codes(node.input(0));
}

Graph keep_weights_packed(const Graph& graph, const Options& options) {
  return rewrite_if_needed(graph, [&](const Graph& old) { return Packer(old, options); });
}

}  // namespace offramp::passes
