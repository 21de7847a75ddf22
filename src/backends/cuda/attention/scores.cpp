#include "backends/cuda/attention/scores.h"

#include <cmath>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/operators.h"

namespace offramp::cuda {
namespace {

Expr problem(Emitter& out, const Node& node, const FusedAttention& op) {
  Code& code = out.code();
  Exprs fields;
  for (std::size_t operand = 0; operand < 3; ++operand) {
    Exprs view = {out.pointer(node.input(operand)) + code.expr(op.starts[operand])};
    for (std::size_t axis = 0; axis < 3; ++axis)
      view.push_back(code.expr(op.strides[4 * operand + axis]));
    fields.push_back(braced(view));
  }
  for (const Size& size : {op.shape[2], op.key_heads, op.shape[1], op.keys, op.offset,
                           Size(op.look_back), Size(op.look_ahead)}) {
    fields.push_back(as(CType::Int32, code.expr(size)));
  }
  for (const double real : {op.scale, op.softcap})
    fields.push_back(as(CType::Float, Expr::real(real)));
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
    for (const Value* mask : std::span(node.inputs).subspan(3)) {
      (mask->dtype() == DType::Bool ? shown : bias) =
          out.element(mask, stretched(position, mask->shape()));
    }
    out.code().line(fmt::format("return {};", braced({shown, as(CType::Float, bias)}, "Masks")));
  });
}

Expr finish(Emitter& out, const Node& node) {
  Code& code = out.code();
  const Values& stored = out.group().stored;
  const Expr chunk = Expr::local(CType::Index, "chunk");
  const Expr words = Expr::local(CType::Other, "words");
  const Index first = Index({chunk, floor_div(product(stored[0]->shape()), kChunk)}) * kChunk;
  return code.function({chunk, words}, [&] {
    std::map<const Value*, std::vector<Emitter::Element>> elements;
    for (std::int64_t place = 0; place < kChunk; ++place) {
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

std::string score_definitions(const Node& anchor) {
  const auto& op = *anchor.op.as<FusedAttention>();
  const bool is_masked = anchor.inputs.size() > 3;
  const auto low = static_cast<float>(op.hidden_score);
  return fmt::format(
      "using Element = {};\n"
      "constexpr bool kMasked = {}, kBiased = {}, kReplaces = {}, kHidesFinitely = {};\n"
      "constexpr bool kClearsBlindRows = {}, kClearsNanRows = {};\n"
      "constexpr float kFiniteScore = {:a}, kSkippingLimit = {:a};\n",
      element_type(anchor.output()->dtype()), is_masked,
      is_masked && is_float(anchor.inputs.back()->dtype()), op.hiding == ops::Hiding::Replace,
      std::isfinite(low), op.guard == ops::Guard::BlindRows, op.guard == ops::Guard::NanRows,
      std::isfinite(low) ? low : 0.0F, op.skipping_limit);
}

Exprs attention_arguments(Emitter& out) {
  const Node& node = *out.group().anchor;
  const auto& op = *node.op.as<FusedAttention>();
  return {problem(out, node, op), masks(out, node, op), finish(out, node)};
}

}  // namespace offramp::cuda
