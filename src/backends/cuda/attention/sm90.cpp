#include "backends/cuda/attention/sm90.h"

#include <algorithm>

#include "backends/cuda/attention/scores.h"
#include "backends/cuda/gemm/wgmma.h"
#include "backends/cuda/kernels/attention_sm90_layout.h"
#include "ops/paged_attention.h"
#include "tensor/dtype.h"

namespace offramp::cuda {
namespace {

constexpr int kSharedBytes = Sm90::kSharedBytes - Sm90::kReservedBytes;
constexpr int kPageKeys = ops::PagedAttention::kPageKeys;

const FusedAttention& attention_of(const Group& group) {
  return *group.anchor->op.as<FusedAttention>();
}

/// The most heads of a group that fill nearly all of a tile's rows.
int packed_heads(const FusedAttention& op, int rows) {
  const Size sharing = floor_div(op.shape[2], op.key_heads);
  int packed = sharing.is_constant() ? rows / 8 : 1;
  while (packed > 1 && (sharing.constant() % packed != 0 || rows % packed > rows / 32)) --packed;
  return packed;
}

/// With as many stages as fit.
Staging staging_for(const FusedAttention& op, int groups, int keys) {
  Staging staging = {
      static_cast<int>(op.shape[3].constant()), groups, keys, 3, 2, packed_heads(op, 64 * groups)};
  if (staging.shared_bytes() > kSharedBytes) staging.stages = 2;
  if (staging.shared_bytes() > kSharedBytes) staging.query_stages = 1;
  return staging;
}

Size tiles(const FusedAttention& op, const Staging& staging) {
  return op.shape[0] * floor_div(op.shape[2], staging.packed) * query_tiles(op, staging.queries());
}

/// The view's start is folded into its depth, so that the map can start where the tensor does.
Tiles tiles_of(const Group& group, std::size_t operand, const Staging& staging) {
  const FusedAttention& op = attention_of(group);
  const Value* tensor = group.anchor->input(operand);
  Shape extents = {op.shape[2], op.shape[1], op.shape[0]};
  std::array box = {staging.packed, staging.queries()};
  if (operand > 0) {
    extents = op.is_paged ? Shape{op.key_heads, kPageKeys, tensor->shape()[0]}
                          : Shape{op.key_heads, op.keys, op.shape[0]};
    box = {1, op.is_paged ? kPageKeys : staging.keys};
  }
  const auto bytes = [&](std::size_t axis) { return op.strides[4 * operand + axis] * 2; };
  return {group.operand_of(tensor),
          {op.starts[operand] + op.shape[3], extents[0], extents[1], extents[2]},
          {bytes(1), bytes(2), bytes(0)},
          {64, static_cast<std::uint32_t>(box[0]), static_cast<std::uint32_t>(box[1]), 1}};
}

std::string definitions(const Node& anchor, const Staging& staging) {
  const auto& [depth, groups, keys, stages, query_stages, packed] = staging;
  const DType dtype = anchor.output()->dtype();
  return fmt::format(
      "#include \"attention_sm90_layout.h\"\nconstexpr offramp::cuda::Staging kStaging = {};\n"
      "{}{}{}#include \"attention_sm90.cuh\"",
      braced({depth, groups, keys, stages, query_stages, packed}), score_definitions(anchor),
      define("add_scores", {dtype, keys}),
      define("add_values", {.dtype = dtype,
                            .columns = depth,
                            .left_in_registers = true,
                            .right_is_transposed = true}));
}

Commands generate(const Group& group, const Workshop& workshop, const Staging& staging) {
  const FusedAttention& op = attention_of(group);
  Emitter out(group, workshop, kChunk);
  Exprs arguments = attention_arguments(out);
  std::string parameters;
  std::vector<Tiles> maps;
  for (const char* name : {"queries", "keys", "values"}) {
    const Expr start = as(CType::Int32, out.code().expr(op.starts[maps.size()]));
    arguments.push_back(braced({Expr::outer(CType::Other, name), start}));
    parameters += map_parameter(name);
    maps.push_back(tiles_of(group, maps.size(), staging));
  }
  out.code().perform(call(CType::Other, "attend", std::move(arguments)));
  Launch launch = out.finish({.kind = "attention",
                              .body = out.prefetches() + out.code().body(),
                              .threads = static_cast<unsigned>(staging.threads()),
                              .before = definitions(*group.anchor, staging),
                              .parameters = parameters,
                              .shared_bytes = static_cast<unsigned>(staging.shared_bytes())});
  launch.tiles = std::move(maps);
  launch.clusters = tiles(op, staging);
  launch.residents = 1;
  return {std::move(launch)};
}

Variant variant_of(const Group& group, const Staging& staging, const Target& target) {
  const FusedAttention& op = attention_of(group);
  // In microseconds. A step is bound by the matrix unit, or for a shallow head by the softmax.
  const int floor = staging.groups == 2 ? 96 : 80;
  const double step = staging.rows() * staging.keys * std::max(staging.depth, floor) * 0.72e-6;
  const Size waves = ceil_div(tiles(op, staging), target.multiprocessors);
  const Size steps = ceil_div(op.keys, staging.keys);
  // A map has no negative stride, and no empty axis.
  Shape conditions = op.strides;
  conditions.push_back(op.keys - 1);
  if (op.is_paged) conditions.push_back(group.anchor->input(1)->shape()[0] - 1);
  for (const Size& start : op.starts) conditions.push_back(kMaxExtent / 2 - start);
  return {fmt::format("wgmma {} queries by {} keys", staging.rows(), staging.keys),
          {{{3}, {0.4, {waves}}, {step, {waves, steps}}}},
          conditions};
}

}  // namespace

Offers wgmma_attention_offers(const Group& group, const Workshop& workshop) {
  const FusedAttention& op = attention_of(group);
  if (!workshop.target.arch().has_wgmma || !is_half(group.anchor->input(1)->dtype())) return {};
  // Groups, and as many keys as their registers have room for.
  const std::int64_t depth = op.shape[3].constant();
  std::vector<std::array<int, 2>> choices = {{2, depth <= 128 ? 128 : 64}};
  if (depth <= 64) choices.push_back({3, 128});
  if (depth > 64 && depth <= 128 && !op.has_ranges && op.look_ahead < 0)
    choices.push_back({2, 160});
  Offers offers;
  for (const auto& [groups, keys] : choices) {
    const Staging staging = staging_for(op, groups, keys);
    offers.push_back({variant_of(group, staging, workshop.target),
                      [&group, &workshop, staging] { return generate(group, workshop, staging); }});
  }
  return offers;
}

}  // namespace offramp::cuda
