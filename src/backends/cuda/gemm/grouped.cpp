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
  const std::int64_t blocks = target.multiprocessors * (layout.rows == 1 ? 2 : 16);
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

/// In microseconds. A tile must read an expert, and multiplies by all its rows, full or not.
Cost cost_of(const Routed& routed, std::int64_t rows, double bytes, double products) {
  const auto weights = static_cast<double>(routed.columns * routed.depth);
  const double reading = weights * bytes / 3e6;
  const double multiplying = weights * static_cast<double>(rows) / products;
  return {{{2}, {reading + multiplying, {routed.likely_tiles(rows)}}}};
}

/// Whether some number of pairs that the sizes allow may be best served by tiles of that height.
bool is_plausible(const Routed& routed, std::int64_t rows, std::int64_t tallest,
                  const Symbols& symbols) {
  Bounds pairs = symbols.bounds(routed.pairs);
  if (routed.sorted_input() != nullptr) {
    pairs.max = std::min(pairs.max, static_cast<double>(kManyPairs * routed.experts));
  }
  const auto full = static_cast<double>(rows * routed.experts);
  return (rows == kLowestTile || pairs.max > full / 3) && (rows == tallest || pairs.min < full);
}

Offers plain_offers(const Group& group, const Workshop& workshop) {
  constexpr std::int64_t kLow = 16;
  constexpr std::int64_t kTall = 64;
  const Routed routed = {*group.anchor};
  const bool may_have_many =
      workshop.symbols.bounds(routed.pairs).max > static_cast<double>(kLow * routed.experts);
  Offers offers;
  for (const std::int64_t rows : {kLow, kTall}) {
    if (rows == kTall && !may_have_many) break;
    offers.push_back(
        {.variant = {fmt::format("plain {} rows", rows), cost_of(routed, rows, 12, 1e7)},
         .generate = [=, &group, &workshop] { return generate_plain(group, workshop, rows); },
         .depends_on_contents = true,
         .is_essential = true});
  }
  return offers;
}

struct Trying {
  int rows, across, deep, tiles;
  bool wgmma;
  char tag;
};

Offers streamed_offers(const Group& group, const Workshop& workshop) {
  const Routed routed = {*group.anchor};
  const Symbols& symbols = workshop.symbols;
  const bool has_wgmma = workshop.target.arch().has_wgmma;
  const StreamLayout format = StreamedWeights(group).format();
  const Size unsorted = routed.pairs - routed.sorted_pairs();
  const std::vector<Trying> all = {
      {1, 1, 8, 1, false, 0},      {1, 2, 4, 1, false, 'a'},    {1, 2, 8, 1, false, 'b'},
      {1, 4, 2, 1, false, 'c'},    {8, 2, 4, 1, false, 0},      {8, 4, 2, 1, false, 'a'},
      {8, 1, 8, 1, false, 'b'},    {8, 8, 1, 1, false, 'c'},    {16, 4, 2, 1, false, 0},
      {16, 8, 1, 1, false, 'a'},   {16, 4, 2, 1, true, 'b'},    {16, 8, 1, 1, true, 'c'},
      {32, 8, 1, 1, has_wgmma, 0}, {32, 4, 2, 2, false, 'a'},   {32, 4, 2, 1, true, 'b'},
      {32, 8, 1, 2, false, 'c'},   {64, 8, 1, 1, has_wgmma, 0}, {64, 8, 1, 2, false, 'a'},
      {64, 4, 2, 1, true, 'b'},    {64, 8, 1, 2, true, 'c'},    {128, 8, 1, 1, has_wgmma, 0},
      {128, 8, 1, 2, true, 'a'}};
  Offers offers;
  for (const Trying& each : all) {
    if (each.wgmma && !has_wgmma) continue;
    if (each.rows == 1 ? symbols.bounds(routed.sorted_pairs()).min > 0
                       : !is_plausible(routed, each.rows, 128, symbols)) {
      continue;
    }
    StreamLayout wanted = format;
    std::tie(wanted.rows, wanted.across, wanted.deep, wanted.tiles, wanted.uses_wgmma) =
        std::tie(each.rows, each.across, each.deep, each.tiles, each.wgmma);
    const std::optional<StreamLayout> layout =
        with_stages(with_steps(wanted), wanted.makes_passes() ? 4 : 1, workshop.target);
    if (!layout) continue;
    Variant variant = {
        fmt::format("stream {} rows{}", each.rows, each.tag ? std::string(1, each.tag) : ""),
        cost_of(routed, each.rows, format.bits / 8.0, 3e8)};
    if (each.tag) variant.cost.terms.push_back({1e6});
    if (each.rows == 1) variant.conditions = {-routed.sorted_pairs()};
    offers.push_back(
        {.variant = variant,
         .generate = [=, &group, &workshop] { return generate_streamed(group, workshop, *layout); },
         .depends_on_contents = true,
         .is_essential = each.tag == 0 && (each.rows == 1 || unsorted != routed.pairs)});
  }
  return offers;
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

Offers sorted_input_offers(const Group& group, const Workshop& workshop) {
  const Routed routed = {*group.anchor};
  const std::vector<std::pair<Tiling, std::string>> all = {
      {{.columns = 128, .residents = 2}, ""},
      {{.columns = 64, .residents = 3}, "a"},
      {{.columns = 256, .groups = 2, .take_turns = true}, "b"},
      {{.columns = 128, .groups = 2, .take_turns = true}, "c"},
      {{.columns = 256, .groups = 2}, ""},
      {{.columns = 128, .groups = 2}, "a"},
      {{.rows = 128, .columns = 128, .groups = 2, .take_turns = true}, "b"},
      {{.rows = 128, .columns = 64, .groups = 2, .take_turns = true}, "c"}};
  Offers offers;
  for (const auto& [tiling, tag] : all) {
    Variant variant = {fmt::format("wgmma {} rows{}", tiling.tile_rows(), tag),
                       cost_of(routed, tiling.tile_rows(), 2, 1.6e9),
                       {routed.sorted_input()->shape()[0] - 1}};
    if (!tag.empty()) variant.cost.terms.push_back({1e6});
    offers.push_back({.variant = variant,
                      .generate = [tiling, &group,
                                   &workshop] { return generate_wgmma(group, workshop, tiling); },
                      .depends_on_contents = true,
                      .is_essential = tag.empty()});
  }
  return offers;
}

}  // namespace

Offers grouped_offers(const Group& group, const Workshop& workshop) {
  const Routed routed = {*group.anchor};
  const bool streams = !routed.lies_by_depth && routed.columns % kChunk == 0 &&
                       is_streamable(routed.input, routed.weights, workshop.target);
  Offers offers = streams ? streamed_offers(group, workshop) : Offers();
  if (offers.empty()) offers = plain_offers(group, workshop);
  if (routed.sorted_input() != nullptr) {
    std::ranges::move(sorted_input_offers(group, workshop), std::back_inserter(offers));
  }
  return offers;
}

}  // namespace offramp::cuda
