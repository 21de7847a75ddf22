#include "backends/cuda/gemm/sm90.h"

#include <algorithm>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/gemm/epilogue.h"
#include "backends/cuda/gemm/tiling.h"
#include "backends/cuda/gemm/wgmma.h"
#include "backends/cuda/lower/routing.h"

namespace offramp::cuda {
namespace {

constexpr std::uint32_t kStepDepth = Sm90::kRowBytes / 2;

/// A product's operands, as the kernel sees them.
struct Operands {
  const Value* left;
  const Value* right;
  const Value* result;
  const ImageConvolution* window;
  const BatchedProduct* batched;
  const RoutedProduct* routed;

  explicit Operands(const Node& node)
      : left(node.input(node.op.as<RoutedProduct>() ? RoutedProduct::kSortedInput : 0)),
        right(node.input(1)),
        result(node.output()),
        window(node.op.as<ImageConvolution>()),
        batched(node.op.as<BatchedProduct>()),
        routed(node.op.as<RoutedProduct>()) {}

  RightLayout layout() const {
    if (routed != nullptr && routed->lies_by_depth) return RightLayout::ByDepth;
    if (batched == nullptr) return RightLayout::Shuffled;
    return batched->transposed ? RightLayout::ByColumns : RightLayout::ByDepth;
  }

  /// A batch that shares its right operand is one matrix.
  bool has_matrices() const { return batched != nullptr && right->shape()[0] != 1; }
  Size matrices() const { return has_matrices() ? result->shape()[0] : 1; }
  Size rows() const { return has_matrices() ? result->shape()[1] : rows_of(result); }
  std::int64_t columns() const { return result->shape().back().constant(); }
  bool are_bytes() const { return bit_width(left->dtype()) == 8; }

  /// In units of 16 bits. Only the instruction that multiplies them knows if they are two bytes.
  std::int64_t channels() const { return left->shape().back().constant() / (are_bytes() ? 2 : 1); }
  std::int64_t taps() const { return window != nullptr ? product(window->kernel).constant() : 1; }
  std::int64_t steps() const { return taps() * ceil_div(channels(), kStepDepth).constant(); }
  Extents extents() const {
    const double fill =
        static_cast<double>(std::min<std::int64_t>(channels() + 16, kStepDepth)) / kStepDepth;
    return {matrices(), rows(), columns(), steps(), fill};
  }
};

bool is_suitable(const Node& node) {
  const Operands operands(node);
  const DType dtype = operands.result->dtype();
  const bool sums_codes = operands.are_bytes() && bit_width(dtype) == 32;
  const Shape& right = operands.right->shape();
  const std::span matrix = std::span(right).subspan(operands.batched != nullptr ? 1 : 0);
  if (!(is_half(dtype) || sums_codes) || !std::ranges::all_of(matrix, &Size::is_constant) ||
      product(right) == 0 || !operands.left->shape().back().is_constant()) {
    return false;
  }
  if (operands.batched != nullptr) {
    return is_half(operands.left->dtype()) && operands.channels() % kChunk == 0 &&
           operands.columns() % kChunk == 0;
  }
  return operands.channels() % kChunk == 0 &&
         (operands.window == nullptr ||
          (operands.window->groups == 1 && operands.window->suits_the_copy_engine()));
}

Tiles left_tiles(const Group& group, const Operands& operands, const Tiling& tiling) {
  const Shape& shape = operands.left->shape();
  const std::int64_t channels = operands.channels();
  Tiles tiles = {group.operand_of(operands.left),
                 {channels, product(std::span(shape).first(shape.size() - 1))},
                 {2 * channels},
                 {kStepDepth, static_cast<std::uint32_t>(tiling.tile_rows())}};
  if (const ImageConvolution* op = operands.window) {
    tiles.extents.assign(shape.rbegin(), shape.rend());
    tiles.extents[0] = channels;
    for (const std::size_t axis : {1, 0}) {
      tiles.strides.push_back(tiles.strides.back() * shape[axis + 1]);
      const Size reach = (op->kernel[axis] - 1) * op->dilations[axis];
      tiles.first_windows.push_back(static_cast<int>(-op->pads_before[axis].constant()));
      tiles.last_windows.push_back(static_cast<int>((op->pads_after[axis] - reach).constant()));
      tiles.window_steps.push_back(op->strides[axis]);
    }
  }
  return tiles;
}

/// The matrix unit gives a thread columns 0, 1, 8, 9, 16, 17, 24 and 25 of each 32. The rows of the
/// weights are fetched in the order that makes those neighbours.
Tiles right_tiles(const Group& group, const Operands& operands, const Tiling& tiling) {
  const std::int64_t depth = operands.taps() * operands.channels();
  if (operands.layout() != RightLayout::Shuffled) {
    const Shape& shape = operands.right->shape();
    const auto lines = static_cast<std::uint32_t>(
        operands.layout() == RightLayout::ByColumns ? tiling.columns : 64);
    return {group.operand_of(operands.right),
            {shape.rbegin(), shape.rend()},
            {2 * shape[2], 2 * shape[2] * shape[1]},
            {kStepDepth, lines, 1}};
  }
  const std::int64_t groups = operands.right->shape()[0].constant() / kColumnGroup;
  const std::uint32_t groups_at_once = tiling.columns / kColumnGroup / tiling.boxes();
  return {group.operand_of(operands.right),
          {depth, 2, 4, 4, groups},
          {2 * depth, 16 * depth, 4 * depth, 64 * depth},
          {kStepDepth, 2, 4, 4, groups_at_once}};
}

std::string definitions(const Operands& operands, const Tiling& tiling, const Workshop& workshop) {
  const auto& [rows, columns, groups, take_turns, residents, split, paired, halves, outboxes] =
      tiling;
  const auto instruction = [&](int width) {
    return Wgmma{.dtype = operands.left->dtype(),
                 .columns = width,
                 .right_is_transposed = operands.layout() == RightLayout::ByDepth};
  };
  return fmt::format(
      "#include \"product_layout.h\"\nconstexpr offramp::cuda::Tiling kTiling = {};\n"
      "constexpr auto kRight = offramp::cuda::RightLayout({});\n"
      "constexpr int kStages = {}, kSlices = {}, kAhead = {}, kBand = {};\n"
      "constexpr bool kConvolves = {}, kConstantWeights = {};\nusing Sum = {};\n"
      "{}{}",
      braced({rows, columns, groups, take_turns, residents, split, paired, halves, outboxes}),
      static_cast<int>(operands.layout()), stages_of(tiling, operands.steps()),
      min(ceil_div(operands.channels(), 16), 4), units_ahead(tiling, operands.are_bytes()),
      band_of(tiling, operands.extents()), operands.window != nullptr,
      operands.routed == nullptr && workshop.constants.contains(home_of(operands.right)),
      number_type(operands.result->dtype()), define("multiply_add", instruction(columns)),
      define("multiply_add_half", instruction(columns / 2)));
}

Expr problem(const Operands& operands, Code& code) {
  const bool has_lefts = operands.has_matrices() && operands.left->shape()[0] != 1;
  Shape fields = {operands.rows(), operands.columns(), operands.channels(), operands.matrices(),
                  has_lefts ? operands.rows() : 0};
  if (const ImageConvolution* op = operands.window) {
    for (const Shape& pair : {{op->shape[1], op->shape[2]},
                              op->kernel,
                              to_shape(op->strides),
                              to_shape(op->dilations),
                              op->pads_before}) {
      fields.insert(fields.end(), pair.begin(), pair.end());
    }
  }
  Exprs numbers;
  for (const Size& field : fields) numbers.push_back(as(CType::Int32, code.expr(field)));
  return braced(numbers);
}

/// The first result as the copy engine stores it. Nothing if that cannot be in whole boxes.
std::optional<Tiles> result_tiles(const Group& group, const Operands& operands,
                                  const Tiling& tiling) {
  const std::int64_t terms = group.alternates[0] != nullptr ? 2 : 1;
  const std::int64_t width = operands.columns() / terms;
  const std::int64_t narrowest = tiling.columns / terms / (tiling.halves ? 2 : 1);
  if (tiling.outboxes == 0 || !is_half(group.stored[0]->dtype()) || width % kChunk != 0 ||
      narrowest % kStepDepth != 0) {
    return std::nullopt;
  }
  return Tiles{
      group.operand_of(group.stored[0]), {width, operands.rows()}, {2 * width}, {kStepDepth, 16}};
}

Commands generate(const Group& group, const Workshop& workshop, const Tiling& tiling) {
  Emitter out(group, workshop, kChunk);
  Launch launch = wgmma_launch(out, workshop, tiling);
  spread(launch, tiling, Operands(*group.anchor).extents());
  return {std::move(launch)};
}

}  // namespace

Launch wgmma_launch(Emitter& out, const Workshop& workshop, Tiling tiling,
                    const TileSource& source) {
  const Group& group = out.group();
  const Operands operands(*group.anchor);
  const std::optional<Tiles> result = result_tiles(group, operands, tiling);
  if (!result) tiling.outboxes = 0;
  std::string rest = epilogue(out, rows_of(operands.result), operands.columns(),
                              {.gives_result = result.has_value()});
  for (const Expr& argument : source.arguments) rest += fmt::format(", {}", argument);
  if (operands.routed == nullptr && prefetches_weights(tiling, operands.extents())) {
    out.pointer(operands.right);
  }
  Launch launch = out.finish(
      {operands.window != nullptr ? "convolution" : "product",
       fmt::format("{}  multiply<{}>(left, right, {}, {}, {});\n", out.prefetches(), source.type,
                   result ? "result" : "left", problem(operands, out.code()), rest),
       static_cast<unsigned>(tiling.threads()),
       fmt::format("{}#include \"{}\"", definitions(operands, tiling, workshop), source.file),
       map_parameter("left") + map_parameter("right") + (result ? map_parameter("result") : ""),
       static_cast<unsigned>(tiling.shared_bytes(stages_of(tiling, operands.steps()))),
       tiling.residents});
  launch.tiles = {left_tiles(group, operands, tiling), right_tiles(group, operands, tiling)};
  if (result) launch.tiles.push_back(*result);
  return launch;
}

Offers wgmma_offers(const Group& group, const Workshop& workshop) {
  if (!workshop.target.arch().has_wgmma || !is_suitable(*group.anchor)) return {};
  const Operands operands(*group.anchor);
  Offers offers;
  for (const Tiling& tiling : operands.batched != nullptr ? tilings_for_batches() : tilings()) {
    Variant variant = variant_of(tiling, operands.extents(), workshop.target);
    variant.conditions.push_back(kMaxExtent / 2 - rows_of(operands.result));
    // A window may lie wholly in the padding of an empty image, for which there is no map.
    if (operands.window != nullptr)
      variant.conditions.push_back(product(operands.left->shape()) - 1);
    offers.push_back(
        {variant, [=, &group, &workshop] { return generate(group, workshop, tiling); }});
  }
  return offers;
}

}  // namespace offramp::cuda
