#include "backends/cuda/attention/decode.h"

#include <algorithm>

#include "backends/cuda/attention/cache_writes.h"
#include "backends/cuda/attention/scores.h"
#include "backends/cuda/attention/sm80.h"
#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/loops/loops.h"
#include "tensor/dtype.h"

namespace offramp::cuda {
namespace {

/// Without ranges, fewer keys than this are not worth sharing out.
constexpr std::int64_t kFewKeys = 256;

/// Each block looks at all the sequences to find its share. With more, each is one share.
constexpr std::int64_t kMostSplitSequences = 256;

/// With these, exactly one block fits beside that of the product before or after.
constexpr int kLeastSharedBytes = 62 << 10;
constexpr int kMostSharedBytes = 80 << 10;

/// The most queries that a sequence can have.
Size most_queries(const FusedAttention& op) {
  return op.is_paged ? op.shape[1] - op.sequences + 1 : op.shape[1];
}

Shape conditions_of(const FusedAttention& op) {
  return {few_queries(op) - most_queries(op), op.has_ranges ? 0 : op.keys - kFewKeys};
}

/// 1 where the condition holds, and else 0.
Size whether(const Size& condition) { return min(max(condition + 1, 0), 1); }

class Decoding {
 public:
  Decoding(const Group& group, const Workshop& workshop)
      : group_(group),
        workshop_(workshop),
        node_(*group.anchor),
        op_(*node_.op.as<FusedAttention>()),
        blocking_(blocking_for(node_)) {
    const Size queries = op_.is_paged ? few_queries(op_) : min(op_.shape[1], few_queries(op_));
    const Size rows = floor_div(op_.shape[2], op_.key_heads) * queries;
    row_tiles_ = max(ceil_div(rows, 16), 1);
    rows_ = min(rows, 16);
    const Size units = op_.key_heads * row_tiles_;
    const Size spare = max(floor_div(workshop.target.multiprocessors, units) - 1, 0);
    const Size room = min(floor_div(Launch::kCounters, units) - spare, kMostSplitSequences);
    spare_ = spare * whether(room - op_.sequences);
    readers_ = units * (op_.sequences + spare_);
    for (const Node* write : cache_writes(group)) {
      const Shape& updates = write->input(2)->shape();
      writes_.push_back({write, listed_, writers_});
      listed_ = listed_ + ceil_div(updates[0], 4) * 4;
      writers_ = writers_ + ceil_div(product(updates), kChunk * blocking_.threads());
    }
  }

  Shape conditions() const {
    Shape all = conditions_of(op_);
    if (writes_.empty()) return all;
    all.push_back(kMostWrittenRows - listed_);
    for (const Write& write : writes_) all.push_back(kMaxExtent - rows_of_state(*write.node));
    return all;
  }

  Launch launch() const {
    Emitter out(group_, workshop_, kChunk);
    Code& code = out.code();
    Exprs arguments = attention_arguments(out, merged_features(blocking_.depth));
    arguments.push_back(
        braced({Expr::outer(CType::Other, "partials"), Expr::outer(CType::Other, "arrivals"),
                integer(code, row_tiles_), integer(code, rows_), integer(code, spare_)}));
    arguments.push_back(query_at(out));
    for (const Write& write : writes_) arguments.push_back(described(out, write));
    code.perform(call(CType::Other, "decode", std::move(arguments)));
    const std::string prefetches = small_prefetches(out);
    Launch launch =
        out.finish({.kind = "decoding",
                    .body = prefetches + code.body(),
                    .threads = static_cast<unsigned>(blocking_.threads()),
                    .before = fmt::format(
                        "{}constexpr bool kStartsEarly = {};\n#include \"attention_decode.cuh\"",
                        mma_definitions(node_, blocking_), group_.starts_early),
                    .parameters = "float* partials, uint32* arrivals, ",
                    .shared_bytes = static_cast<unsigned>(
                        std::max(blocking_.shared_bytes(blocking_.stages), kLeastSharedBytes)),
                    .resident_blocks = 2});
    launch.clusters = readers_ + writers_;
    launch.workspace = readers_ * min(spare_, 1) * rows_ * partial_floats(blocking_.depth) * 4;
    return launch;
  }

 private:
  struct Write {
    const Node* node = nullptr;
    Size listed_at;
    Size first_block;
  };

  /// A turn takes the time of its instructions, so warps gain more than stages do.
  static Blocking blocking_for(const Node& node) {
    Blocking blocking = mma_blocking(node, 1, 2, 8);
    blocking.keys = 16;
    if (blocking.depth > 128) blocking.parts = 4;
    if (blocking.shared_bytes(blocking.stages) > kMostSharedBytes) blocking.stages = 1;
    return blocking;
  }

  static Expr integer(Code& code, const Size& size) { return as(CType::Int32, code.expr(size)); }

  static Size rows_of_state(const Node& write) {
    return floor_div(product(write.input(0)->shape()), write.input(2)->shape()[1]);
  }

  /// Stores the eight elements of `value` from `first` on.
  static void store_chunk(Emitter& out, const Expr& to, const Value* value, const Index& first) {
    Exprs arguments = {to, 0};
    for (std::int64_t place = 0; place < kChunk; ++place) {
      arguments.push_back(out.element(value, out.code().unflatten(first + place, value->shape())));
    }
    out.code().perform(
        call(CType::Other, instance("store", element_type(value->dtype())), std::move(arguments)));
  }

  Expr query_at(Emitter& out) const {
    const Shape extents = {op_.shape[0], op_.shape[2], op_.shape[1], blocking_.depth / kChunk};
    Exprs parameters = {Expr::local(CType::Other, "to")};
    Index first = op_.starts[0];
    for (const char* name : {"batch", "head", "query", "chunk"}) {
      const std::size_t axis = parameters.size() - 1;
      parameters.push_back(Expr::local(CType::Index, name));
      if (extents[axis] == 1) continue;
      const Size stride = axis < 3 ? op_.strides[axis] : kChunk;
      first = first + Index({parameters.back(), extents[axis]}) * stride;
    }
    return out.code().function(parameters,
                               [&] { store_chunk(out, parameters[0], node_.input(0), first); });
  }

  /// A `Write` of "attention_writes.cuh".
  Expr described(Emitter& out, const Write& own) const {
    const Node& write = *own.node;
    Code& code = out.code();
    const Shape& shape = write.input(2)->shape();
    const Expr to = Expr::local(CType::Other, "to");
    const Expr update = Expr::local(CType::Index, "update");
    const Expr chunk = Expr::local(CType::Index, "chunk");
    const Index row = Index({update, shape[0]});
    const Expr row_of = code.function({update}, [&] {
      code.line(fmt::format("return {};", out.element(write.input(1), {row})));
    });
    const Expr compute = code.function({to, update, chunk}, [&] {
      store_chunk(out, to, write.input(2),
                  row * shape[1] + Index({chunk, floor_div(shape[1], kChunk)}) * kChunk);
    });
    Exprs fields(3, Expr::outer(CType::Other, "nullptr"));
    std::ranges::transform(write.outputs, fields.begin(),
                           [&](const Value* result) { return out.pointer(result); });
    for (const Size& size : {rows_of_state(write), shape[1], shape[0]}) {
      fields.push_back(integer(code, size));
    }
    for (const std::size_t operand : {1, 2}) {
      fields.emplace_back(home_of(node_.input(operand)) == write.output(0));
    }
    fields.insert(fields.end(),
                  {integer(code, own.listed_at), integer(code, own.first_block), row_of, compute});
    return braced(fields, "Write");
  }

  /// Rotary tables and the like were made long ago, and weights have since swept the L2 cache.
  /// Asking for them is harmless even if they are still being written.
  std::string small_prefetches(Emitter& out) const {
    constexpr std::int64_t kMostBytes = 16 << 10;
    std::string text;
    for (const Value* operand : std::span(group_.operands).first(group_.reads)) {
      const auto is_its_state = [&](const Write& write) {
        return home_of(write.node->input(0)) == operand;
      };
      if (std::ranges::any_of(writes_, is_its_state) || operand == home_of(node_.input(1)) ||
          operand == home_of(node_.input(2)) || product(operand->shape()) == 1) {
        continue;
      }
      const Size bytes = floor_div(product(operand->shape()) * bit_width(operand->dtype()), 8);
      text += fmt::format("  prefetch({}, {});\n", out.pointer(operand),
                          out.code().expr(min(bytes, kMostBytes)));
    }
    return text;
  }

  const Group& group_;
  const Workshop& workshop_;
  const Node& node_;
  const FusedAttention& op_;
  Blocking blocking_;
  std::vector<Write> writes_;
  Size row_tiles_, rows_, spare_, readers_, writers_, listed_;
};

/// Where nothing is timed, it is to be the choice wherever it applies. Elsewhere it is to be tried.
Cost cost_of(const FusedAttention& op) {
  if (op.has_ranges) return {{{1}}};
  return {{{2}, {2.5e-7, {op.sequences, op.key_heads, op.keys, op.shape[3]}}}};
}

}  // namespace

bool may_decode(const FusedAttention& op, const Symbols& symbols) {
  const auto never_holds = [&](const Size& condition) {
    return symbols.known_at_most(condition, -1);
  };
  return few_queries(op) > 0 && op.skipping_limit == 0 &&
         std::ranges::none_of(conditions_of(op), never_holds);
}

Offer decoding_offer(const Group& group, const Workshop& workshop) {
  const auto& op = *group.anchor->op.as<FusedAttention>();
  const Decoding work(group, workshop);
  const bool writes = !group.parts.empty();
  return {.variant = {writes ? "decoding and writing" : "decoding", cost_of(op), work.conditions()},
          .generate = [work] { return Commands{work.launch()}; },
          .depends_on_contents = writes,
          .is_essential = writes || op.has_ranges};
}

Offer short_sequences_offer(const Group& group, const Workshop& workshop) {
  const auto& op = *group.anchor->op.as<FusedAttention>();
  const Size may_be_short = max(op.sequences - 2, few_queries(op) - op.shape[1]);
  return {{.cost = cost_of(op)}, [may_be_short, work = Decoding(group, workshop)] {
            Launch launch = work.launch();
            launch.clusters = launch.clusters * whether(may_be_short);
            return Commands{launch};
          }};
}

}  // namespace offramp::cuda
