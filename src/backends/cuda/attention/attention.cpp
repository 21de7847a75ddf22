#include "backends/cuda/attention/attention.h"

#include <cmath>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/libraries/offers.h"
#include "backends/cuda/loops/loops.h"
#include "backends/cuda/lower/operators.h"

namespace offramp::cuda {
namespace {

constexpr std::int64_t kMaxDepth = 128;
constexpr std::int64_t kMaxReach = 1 << 29;
constexpr std::int64_t kKeysAtOnce = 64;

struct Blocking {
  std::int64_t warps = 0;
  std::int64_t stages = 0;
  std::int64_t parts = 1;

  Size turns(const FusedAttention& op) const { return ceil_div(op.keys, kKeysAtOnce * parts); }

  std::int64_t shared_bytes(const FusedAttention& op) const {
    const std::int64_t row = ceil_div(op.shape[3], 16).constant() * 32 + 16;
    const Size used = turns(op).is_constant() ? max(min(turns(op), stages), 1) : stages;
    return (16 * warps + used.constant() * 2 * kKeysAtOnce * parts) * row;
  }

  Size blocks(const FusedAttention& op) const {
    return op.shape[0] * op.shape[2] * ceil_div(op.shape[1], 16 * warps);
  }
};

std::string multiply_add(DType dtype) {
  return fmt::format(
      R"(INLINE void multiply_add(float (&c)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {{
  asm("mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}},"
      " {{%8, %9}}, {{%0, %1, %2, %3}};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}}
)",
      dtype == DType::Float16 ? "f16" : "bf16");
}

void define_masks(Emitter& out, const Node& node, const FusedAttention& op) {
  Code& code = out.code();
  code.open("const auto masks = [&](Index batch, Index head, Index query, Index key)");
  const Position position = {Index({"batch", op.shape[0]}), Index({"head", op.shape[2]}),
                             Index({"query", op.shape[1]}), Index({"key", op.keys})};
  std::string shown = "true";
  std::string bias = "0";
  for (const Value* mask : std::span(node.inputs).subspan(3)) {
    (mask->dtype() == DType::Bool ? shown : bias) =
        out.element(mask, stretched(position, mask->shape()));
  }
  code.line(fmt::format("return Masks{{bool({}), float({})}};", shown, bias));
  code.close();
  code.line(";");
}

/// The constants that say how keys are hidden.
std::string hiding_constants(const Node& node, const FusedAttention& op) {
  const auto low = static_cast<float>(op.hidden_score);
  return fmt::format(
      "constexpr bool kMasked = {}, kBiased = {}, kReplaces = {}, kHidesFinitely = {};\n"
      "constexpr bool kClearsBlindRows = {}, kClearsNanRows = {};\n"
      "constexpr float kFiniteScore = {:a}, kSkippingLimit = {:a};\n",
      node.inputs.size() > 3, node.inputs.size() > 3 && is_float(node.inputs.back()->dtype()),
      op.hiding == ops::Hiding::Replace, std::isfinite(low), op.guard == ops::Guard::BlindRows,
      op.guard == ops::Guard::NanRows, std::isfinite(low) ? low : 0.0F, op.skipping_limit);
}

void define_finish(Emitter& out, const Node& node) {
  Code& code = out.code();
  code.open("const auto finish = [&](Index chunk, Chunk<uint32, 4> words)");
  const Values& stored = out.group().stored;
  const Index chunk({"chunk", floor_div(product(stored[0]->shape()), kChunk)});
  std::map<const Value*, std::vector<Emitter::Element>> elements;
  for (std::int64_t place = 0; place < kChunk; ++place) {
    out.give(node.output(),
             code.number("float", fmt::format("element<Element, {}>(words)", place)));
    const Index address = chunk * kChunk + place;
    const Position position = code.unflatten(address, stored[0]->shape());
    for (const Value* value : stored) {
      elements[value].push_back({address, out.element(value, position)});
    }
  }
  for (const Value* value : stored) out.store(value, elements[value]);
  code.close();
  code.line(";");
}

/// `function` is one of the two in attention.cuh.
Commands generate(const Group& group, const Workshop& workshop, const Blocking& blocking,
                  std::string_view function = "attend") {
  const Node& node = *group.anchor;
  const auto& op = *node.op.as<FusedAttention>();
  Emitter out(group, workshop, kChunk);
  const auto text = [&](const Size& size) { return out.code().text(size); };
  std::string fields;
  for (std::size_t operand = 0; operand < 3; ++operand) {
    fields += fmt::format("{{{} + {}", out.pointer(node.input(operand)), text(op.starts[operand]));
    for (std::size_t axis = 0; axis < 3; ++axis)
      fields += ", " + text(op.strides[4 * operand + axis]);
    fields += "}, ";
  }
  for (const Size& size : {op.shape[2], op.key_heads, op.shape[1], op.keys, op.offset,
                           Size(op.look_back), Size(op.look_ahead)}) {
    fields += fmt::format("int({}), ", text(size));
  }
  define_masks(out, node, op);
  define_finish(out, node);
  const std::string body = fmt::format("{}  {}({{{}float({:a}), float({:a})}}, masks, finish);\n",
                                       out.code().body(), function, fields, op.scale, op.softcap);
  const DType dtype = node.output()->dtype();
  const std::string before = fmt::format(
      "using Element = {};\nconstexpr int kWarps = {}, kParts = {}, kStages = {}, kDepth = {};\n"
      "{}{}#include \"attention.cuh\"",
      element_type(dtype), blocking.warps, blocking.parts, blocking.stages, op.shape[3],
      hiding_constants(node, op), multiply_add(dtype));
  const auto threads = static_cast<unsigned>(32 * blocking.warps * blocking.parts);
  const bool is_crowded =
      blocking.parts == 1 && blocking.stages == 2 && op.shape[3].constant() <= 64;
  Launch launch = out.finish({"attention", out.prefetches() + body, threads, before, "",
                              static_cast<unsigned>(blocking.shared_bytes(op)),
                              is_crowded ? static_cast<int>(16 / blocking.warps) : 1});
  return one_launch(std::move(launch), blocking.blocks(op));
}

Cost cost_of(const FusedAttention& op, const Blocking& blocking, const Target& target) {
  // In nanoseconds, for one turn at a depth of 64.
  const std::int64_t busy = 170 * blocking.warps * blocking.parts;
  const std::int64_t latency = 500 + 600 / blocking.stages;
  const Size waves = ceil_div(blocking.blocks(op), target.multiprocessors);
  // More stages shorten one block's wait, and leave room for fewer blocks.
  const Size is_crowded = blocking.stages * blocking.parts > 2 ? min(max(waves - 2, 0), 1) : 0;
  const Size turn = max(waves * (busy + is_crowded * (busy * 3 / 10)), latency);
  return {{{1.5}, {1e-3 / 64, {blocking.turns(op), op.shape[3], turn}}}};
}

/// cuDNN skips the later keys whatever they hold, so where the model reads them, a kernel of ours
/// follows it. That is slow if it finds fault, which then only an infinity or a NaN must cause.
Offers library_offers(const Group& group, const Workshop& workshop) {
  const auto& op = *group.anchor->op.as<FusedAttention>();
  if (op.skipping_limit == 0 && op.guard == ops::Guard::NanRows) return {};
  Offers offers = library_attention_offers(group, workshop);
  if (op.skipping_limit == 0) return offers;
  constexpr double kUnreached = 1e9;
  if (op.skipping_limit < kUnreached || op.keys != op.shape[1]) return {};
  for (Offer& offer : offers) {
    offer.generate = [&group, &workshop, first = offer.generate] {
      return first() + generate(group, workshop, {4, 2}, "amend");
    };
  }
  return offers;
}

}  // namespace

std::optional<float> skipping_limit(const Node& node) {
  const auto& op = *node.op.as<ops::Attention>();
  if (op.hiding == ops::Hiding::Skip || !op.has_window()) return 0;
  const std::span masks = std::span(node.inputs).subspan(3);
  const auto choices = std::ranges::count(masks, DType::Bool, &Value::dtype);
  return op.skipping_limit(node.input(0)->shape()[3].constant(), choices > 0,
                           choices < std::ssize(masks));
}

bool has_attention_kernel(const Node& node, const Target& target) {
  const auto* op = node.op.as<ops::Attention>();
  if (op == nullptr || !target.arch().has_mma) return false;
  const DType dtype = node.input(0)->dtype();
  const Size& depth = node.input(0)->shape()[3];
  return is_half(dtype) && depth.is_constant() && depth != 0 && depth.constant() % kChunk == 0 &&
         depth.constant() <= kMaxDepth && node.input(2)->shape()[3] == depth &&
         std::isfinite(op->scale + op->softcap) &&
         std::max(op->look_back, op->look_ahead) <= kMaxReach && skipping_limit(node);
}

Offers attention_offers(const Group& group, const Workshop& workshop) {
  const auto& op = *group.anchor->op.as<FusedAttention>();
  Offers offers = library_offers(group, workshop);
  for (const Blocking blocking : {Blocking{4, 2},
                                  {8, 2},
                                  {2, 3},
                                  {4, 3},
                                  {1, 2, 2},
                                  {2, 2, 2},
                                  {4, 2, 2},
                                  {1, 2, 4},
                                  {2, 2, 4}}) {
    if (blocking.shared_bytes(op) > workshop.target.arch().shared_bytes) continue;
    offers.push_back(
        {{fmt::format("{}x{} warps in {} stages", blocking.warps, blocking.parts, blocking.stages),
          cost_of(op, blocking, workshop.target)},
         [&group, &workshop, blocking] { return generate(group, workshop, blocking); }});
  }
  return offers;
}

}  // namespace offramp::cuda
