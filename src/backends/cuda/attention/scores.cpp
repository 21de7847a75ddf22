#include "backends/cuda/attention/scores.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/codegen/views.h"
#include "ops/paged_attention.h"

namespace offramp::cuda {
namespace {

Expr ranges(Emitter& out, const Value* pairs) {
  const Shape& shape = pairs->shape();
  return braced({out.pointer(pairs), out.code().expr(shape[0] == 1 ? 0 : shape[1] * 2),
                 shape[1] == 1 ? 0 : 2});
}

Expr problem(Emitter& out, const Node& node, const FusedAttention& op) {
  Code& code = out.code();
  Exprs fields;
  for (std::size_t operand = 0; operand < 3; ++operand) {
    Exprs view = {out.pointer(node.input(operand)) + code.expr(op.starts[operand])};
    for (std::size_t axis = 0; axis < 3; ++axis)
      view.push_back(code.expr(op.strides[4 * operand + axis]));
    fields.push_back(braced(view));
  }
  for (const Size& size : {op.sequences, op.shape[2], op.key_heads, op.shape[1], op.keys, op.offset,
                           Size(op.look_back), Size(op.look_ahead)}) {
    fields.push_back(as(CType::Int32, code.expr(size)));
  }
  for (const double real : {op.scale, op.softcap})
    fields.push_back(as(CType::Float, Expr::real(real)));
  fields.push_back(op.has_ranges ? ranges(out, node.input(FusedAttention::kRanges)) : braced({}));
  fields.push_back(op.has_sinks ? out.pointer(node.input(op.sinks_index())) : braced({}));
  if (op.is_paged) {
    fields.push_back(braced({out.pointer(node.input(op.table_index())),
                             out.pointer(node.input(op.table_index() + 1)),
                             as(CType::Int32, code.expr(node.input(1)->shape()[0]))}));
  }
  return braced(fields);
}

Expr masks(Emitter& out, const Node& node, const FusedAttention& op) {
  const Shape scores = {op.shape[0], op.shape[2], op.shape[1], op.keys};
  Exprs axes;
  Position position;
  for (const char* name : {"batch", "head", "query", "key"}) {
    axes.push_back(Expr::local(CType::Index, name));
    position.push_back(Index({axes.back(), scores[position.size()]}));
  }
  return out.code().function(axes, [&] {
    Expr shown = true;
    Expr bias = 0;
    for (const Value* mask : std::span(node.inputs).subspan(op.first_mask())) {
      (mask->dtype() == DType::Bool ? shown : bias) =
          out.element(mask, stretched(position, mask->shape()));
    }
    out.code().line(fmt::format("return {};", braced({shown, as(CType::Float, bias)}, "Masks")));
  });
}

Expr finish(Emitter& out, const Node& node, std::int64_t count) {
  Code& code = out.code();
  const Group& group = out.group();
  const Values& stored = group.parts.empty() ? group.stored : group.parts.back().stored;
  const Expr chunk = Expr::local(CType::Index, "chunk");
  const Expr words = Expr::local(CType::Other, "words");
  const Index first = Index({chunk, floor_div(product(stored[0]->shape()), count)}) * count;
  return code.function({chunk, words}, [&] {
    std::map<const Value*, std::vector<Emitter::Element>> elements;
    for (std::int64_t place = 0; place < count; ++place) {
      out.give(node.output(),
               code.number(call(CType::Float, instance("element", "Element", place), {words})));
      const Position position = code.unflatten(first + place, stored[0]->shape());
      for (const Value* value : stored) {
        elements[value].push_back({first + place, out.element(value, position)});
      }
    }
    for (const Value* value : stored) out.store(value, elements[value]);
  });
}

}  // namespace

std::string score_definitions(const Node& anchor, bool shares_sequences) {
  const auto& op = *anchor.op.as<FusedAttention>();
  const bool is_masked = anchor.inputs.size() > op.first_mask();
  const auto low = static_cast<float>(op.hidden_score);
  return fmt::format(
      "using Element = {};\nusing Stored = {};\n"
      "constexpr bool kIsFloat16 = {}, kRanged = {}, kSinks = {}, kPaged = {};\n"
      "constexpr int kPageKeys = {}, kFewQueries = {};\n"
      "constexpr bool kMasked = {}, kBiased = {}, kReplaces = {}, kHidesFinitely = {};\n"
      "constexpr bool kClearsBlindRows = {}, kClearsNanRows = {};\n"
      "constexpr float kFiniteScore = {:a}, kSkippingLimit = {:a};\n",
      element_type(anchor.output()->dtype()), element_type(anchor.input(1)->dtype()),
      anchor.output()->dtype() == DType::Float16, op.has_ranges, op.has_sinks, op.is_paged,
      ops::PagedAttention::kPageKeys, shares_sequences ? few_queries(op) : 0, is_masked,
      is_masked && is_float(anchor.inputs.back()->dtype()), op.hiding == ops::Hiding::Replace,
      std::isfinite(low), op.guard == ops::Guard::BlindRows, op.guard == ops::Guard::NanRows,
      std::isfinite(low) ? low : 0.0F, op.skipping_limit);
}

std::int64_t few_queries(const FusedAttention& op) {
  const Size group = floor_div(op.shape[2], op.key_heads);
  if (!group.is_constant() || group == 0) return 0;
  // Among pages, every sequence would pay for the blocks that the longest needs.
  const std::int64_t rows = op.is_paged ? 16 : 64;
  return std::clamp<std::int64_t>(rows / group.constant(), 1, 16);
}

Size query_tiles(const FusedAttention& op, std::int64_t size) {
  return op.is_paged ? floor_div(op.shape[1], size) + op.sequences : ceil_div(op.shape[1], size);
}

Exprs attention_arguments(Emitter& out, std::int64_t chunk) {
  const Node& node = *out.group().anchor;
  const auto& op = *node.op.as<FusedAttention>();
  return {problem(out, node, op), masks(out, node, op), finish(out, node, chunk)};
}

}  // namespace offramp::cuda
