#include "backends/cuda/gemm/grouped.h"

#include <algorithm>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/gemm/epilogue.h"
#include "backends/cuda/gemm/sm90.h"
#include "backends/cuda/gemm/stream.h"
#include "backends/cuda/gemm/stream_layouts.h"
#include "backends/cuda/kernels/routes_layout.h"
#include "backends/cuda/loops/loops.h"
#include "backends/cuda/lower/routing.h"

namespace offramp::cuda {
namespace {

/// A `RoutedProduct`, as its kernels see it.
struct Routed {
  const Node& node;
  std::int64_t experts = node.op.as<RoutedProduct>()->experts;
  const Value* input = node.input(RoutedProduct::kInput);
  const Value* weights = node.input(RoutedProduct::kWeights);
  Size pairs = rows_of(node.output());
  std::int64_t columns = node.output()->shape().back().constant();
  std::int64_t depth = weights->shape()[1].constant();
  bool lies_by_depth = node.op.as<RoutedProduct>()->lies_by_depth;

  Size sorted_pairs() const { return node.input(RoutedProduct::kOrder)->shape()[0]; }

  /// Null if no copy of the input is sorted.
  const Value* sorted_input() const {
    return node.inputs.size() > RoutedProduct::kSortedInput ? node.inputs.back() : nullptr;
  }

  std::string choice_type() const {
    return fmt::format("{}::Bits", element_type(node.input(RoutedProduct::kChoice)->dtype()));
  }

  /// How many there can be, with the pairs that are not sorted one to a tile.
  Size tiles(std::int64_t rows) const {
    return max(most_tiles(pairs, experts, rows), pairs - sorted_pairs());
  }

  /// How many there are likely to be, if all experts are equally sought after.
  Size likely_tiles(std::int64_t rows) const {
    return max(min(pairs, experts), floor_div(pairs, rows) + experts / 3);
  }

  /// The kernel's `Routes`.
  Expr routes(Emitter& out, std::int64_t rows) const {
    const Value* choice = node.input(RoutedProduct::kChoice);
    const Value* tables = node.input(RoutedProduct::kTables);
    return braced(
        {out.pointer(choice), out.pointer(node.input(RoutedProduct::kOrder)), out.pointer(tables),
         experts, as(CType::Int32, out.code().expr(tables->shape()[1]))},
        instance("Routes", choice_type(), rows));
  }

  /// The function that gives the address of a pair's row of the input.
  std::string left(Emitter& out) const {
    const Size sharing = input->shape()[1] == 1 ? node.output()->shape()[1] : 1;
    return fmt::format("[&](uint32 pair) {{ return {} + Index(pair / uint32({})) * {}; }}",
                       out.pointer(input), out.code().expr(sharing), depth);
  }
};

Commands generate_plain(const Group& group, const Workshop& workshop, std::int64_t rows) {
  constexpr unsigned kThreads = 128;
  constexpr std::int64_t kColumns = 64;
  const Routed routed = {*group.anchor};
  Emitter out(group, workshop, kChunk);
  Code& code = out.code();
  const Exprs place = {Expr::outer(CType::Index, "expert"), Expr::outer(CType::Index, "column"),
                       Expr::outer(CType::Index, "step")};
  const Index expert = code.variable(place[0], routed.experts);
  const Index column = code.variable(place[1], routed.columns);
  const Index step = code.variable(place[2], routed.depth);
  const Expr weight = out.element(
      routed.weights, routed.lies_by_depth ? Position{expert, step, column}
                                           : Position{expert * routed.columns + column, step});
  const std::string right =
      fmt::format("[&]({}) {{\n{}  return {}; }}", declarations(place), code.take(), weight);
  const std::string finish = epilogue(out, routed.pairs, routed.columns, {.rows = 1});
  const std::string body = fmt::format(
      "  plain_grouped_product<{}, {}, {}, {}, {}>({}, {}, {}, {}, {}, {});\n",
      element_type(routed.input->dtype()), rows, kColumns, kThreads, routed.lies_by_depth,
      routed.routes(out, rows), routed.columns, routed.depth, routed.left(out), right, finish);
  return one_launch(
      out.finish({"grouped_product", body, kThreads, "#include \"grouped_plain.cuh\""}),
      routed.tiles(rows) * divided_up(routed.columns, kColumns));
}

/// Into how many bands the columns of a tile are cut.
Size bands_of(const Routed& routed, const StreamLayout& layout, const Target& target) {
  const std::int64_t narrowest = divided_up(routed.columns, layout.columns());
  if (!layout.makes_passes()) return narrowest;
  // The number of tiles of one row is known, so they fill the GPU just once. Others take turns.
  const int blocks = target.multiprocessors * (layout.rows == 1 ? 2 : 16);
  return max(min(floor_div(blocks, max(min(routed.pairs, routed.experts), 1)), narrowest), 1);
}

Commands generate_streamed(const Group& group, const Workshop& workshop,
                           const StreamLayout& layout) {
  const Routed routed = {*group.anchor};
  const StreamedWeights weights(group);
  const Size bands = bands_of(routed, layout, workshop.target);
  Emitter out(group, workshop, kChunk);
  const std::string finish = epilogue(out, routed.pairs, routed.columns, {.rows = 1});
  Launch launch = out.finish(
      {.kind = "grouped_product",
       .body = fmt::format("  stream_grouped_product({}, {}, {}, {}, {}, {});\n",
                           routed.routes(out, layout.rows), weights.addresses(out), routed.columns,
                           out.code().expr(bands), routed.left(out), finish),
       .threads = static_cast<unsigned>(layout.threads()),
       .before = weights.definitions(layout, /*fetches_early=*/true) +
                 "\n#include \"grouped_stream.cuh\"",
       .shared_bytes = static_cast<unsigned>(layout.shared_bytes()),
       .resident_blocks = residents_of(layout)});
  return one_launch(std::move(launch), routed.tiles(layout.rows) * bands);
}

Commands generate_wgmma(const Group& group, const Workshop& workshop, const Tiling& tiling) {
  const Routed routed = {*group.anchor};
  Emitter out(group, workshop, kChunk);
  Launch launch = wgmma_launch(out, workshop, tiling,
                               {instance("RoutedTiles", routed.choice_type()),
                                "grouped_sm90.cuh",
                                {routed.routes(out, tiling.tile_rows())}});
  launch.residents = tiling.residents;
  return one_launch(std::move(launch),
                    routed.tiles(tiling.tile_rows()) * divided_up(routed.columns, tiling.columns));
}

/// One kernel for one height of a tile.
struct Candidate {
  std::string_view kernel;
  std::int64_t rows = 0;
  double bytes = 0;     ///< What it costs to read a weight, at the memory's full speed.
  double products = 0;  ///< In a microsecond.
  std::function<Commands()> generate;
  Shape conditions = {};
};

/// Adds an offer for each of `candidates`, whose heights rise. They are for sizes with so many
/// `pairs`, and all that can be the best at one of those are kept.
void add_offers(Offers& offers, const Routed& routed, const Bounds& pairs,
                const std::vector<Candidate>& candidates) {
  constexpr double kBytesInAMicrosecond = 3e6;
  const auto weights = static_cast<double>(routed.columns * routed.depth);
  const auto experts = static_cast<double>(routed.experts);
  for (const Candidate& candidate : candidates) {
    // A tile reads a whole expert, and multiplies all its rows, whether or not they have pairs.
    const auto rows = static_cast<double>(candidate.rows);
    const double each =
        weights * (candidate.bytes / kBytesInAMicrosecond + rows / candidate.products);
    const bool may_fill =
        candidate.rows == candidates.front().rows || pairs.max > experts * rows / 3;
    const bool may_fit = candidate.rows == candidates.back().rows || pairs.min < experts * rows;
    offers.push_back({.variant = {fmt::format("{} {} rows", candidate.kernel, candidate.rows),
                                  {{{2}, {each, {routed.likely_tiles(candidate.rows)}}}},
                                  candidate.conditions},
                      .generate = candidate.generate,
                      .depends_on_contents = true,
                      .is_essential = pairs.min <= pairs.max && may_fill && may_fit});
  }
}

std::vector<Candidate> plain_candidates(const Group& group, const Workshop& workshop) {
  std::vector<Candidate> candidates;
  for (const std::int64_t rows : {16, 64}) {
    candidates.push_back({"plain", rows, 12, 1e7, [=, &group, &workshop] {
                            return generate_plain(group, workshop, rows);
                          }});
  }
  return candidates;
}

/// Nothing if it does not fit shared memory.
std::optional<Candidate> streamed_candidate(const Group& group, const Workshop& workshop,
                                            int rows) {
  constexpr int kWarps = 8;
  constexpr std::int64_t kLikelyPasses = 4;
  StreamLayout wanted = StreamedWeights(group).format();
  wanted.rows = rows;
  wanted.across = wanted.makes_passes() ? 1 : rows <= 32 ? kWarps / 2 : kWarps;
  wanted.deep = kWarps / wanted.across;
  wanted.uses_wgmma = rows >= 32 && workshop.target.arch().has_wgmma;
  const std::optional<StreamLayout> layout =
      with_stages(with_steps(wanted), wanted.makes_passes() ? kLikelyPasses : 1, workshop.target);
  if (!layout) return std::nullopt;
  const auto generate = [layout = *layout, &group, &workshop] {
    return generate_streamed(group, workshop, layout);
  };
  return Candidate{"stream", rows, wanted.bits / 8.0, 3e8, generate};
}

std::vector<Candidate> streamed_candidates(const Group& group, const Workshop& workshop) {
  const Routed routed = {*group.anchor};
  std::vector<Candidate> candidates;
  if (routed.lies_by_depth || routed.columns % kChunk != 0 ||
      !is_streamable(routed.input, routed.weights, workshop.target)) {
    return candidates;
  }
  for (int table = 0; table < kRouteTables; ++table) {
    const auto candidate = streamed_candidate(group, workshop, kLowestTile << table);
    if (candidate) candidates.push_back(*candidate);
  }
  return candidates;
}

std::vector<Candidate> wgmma_candidates(const Group& group, const Workshop& workshop) {
  const Size copied = Routed{*group.anchor}.sorted_input()->shape()[0];
  std::vector<Candidate> candidates;
  for (const Tiling& tiling : {Tiling{.columns = 128, .groups = 2, .take_turns = true},
                               Tiling{.columns = 256, .groups = 2}}) {
    const auto generate = [=, &group, &workshop] {
      return generate_wgmma(group, workshop, tiling);
    };
    candidates.push_back({"wgmma", tiling.tile_rows(), 2, 1.6e9, generate, {copied - 1}});
  }
  return candidates;
}

}  // namespace

Offers grouped_offers(const Group& group, const Workshop& workshop) {
  const Routed routed = {*group.anchor};
  Bounds pairs = workshop.symbols.bounds(routed.pairs);
  Offers offers;
  if (routed.sorted_input() != nullptr) {
    const auto few = static_cast<double>(routed.node.op.as<RoutedProduct>()->most_uncopied_pairs());
    add_offers(offers, routed, {std::max(pairs.min, few + 1), pairs.max},
               wgmma_candidates(group, workshop));
    pairs.max = std::min(pairs.max, few);
  }
  const std::vector<Candidate> streamed = streamed_candidates(group, workshop);
  if (streamed.empty()) {
    add_offers(offers, routed, pairs, plain_candidates(group, workshop));
    return offers;
  }
  if (std::optional<Candidate> single = streamed_candidate(group, workshop, 1)) {
    const auto few = static_cast<double>(most_unsorted_pairs(routed.experts));
    single->conditions = {-routed.sorted_pairs()};
    add_offers(offers, routed, {pairs.min, std::min(pairs.max, few)}, {*single});
    pairs.min = std::max(pairs.min, few + 1);
  }
  add_offers(offers, routed, pairs, streamed);
  return offers;
}

}  // namespace offramp::cuda
