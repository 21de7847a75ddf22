#include <algorithm>

#include "backends/cuda/loops/loops.h"
#include "backends/cuda/lower/operators.h"
#include "support/error.h"

namespace offramp::cuda {
namespace {

constexpr unsigned kThreads = 128;

/// What one thread computes: `chunk` neighbours, in each of `pixels` along the axis before.
struct Tile {
  std::int64_t chunk = 1;
  std::int64_t pixels = 1;
};

Method generate(const Group& group, const Workshop& workshop, const Tile& tile,
                const Value* done = nullptr, const Value* holder = nullptr) {
  const Shape& shape = group.stored[0]->shape();
  const Size count = floor_div(product(shape), tile.chunk * tile.pixels);
  if (count == 0) return {{}, [](Call&) {}};
  Emitter out(group, workshop, tile.chunk);
  if (done != nullptr) out.find_in(done, holder);
  Code& code = out.code();
  const std::string thread = code.fresh();
  code.line(
      fmt::format("const Index {} = Index(blockIdx.x) * {} + threadIdx.x;", thread, kThreads));
  code.line(fmt::format("if ({} >= {}) return;", thread, code.text(count)));

  std::vector<Position> positions;
  const Index number = Index({thread, count});
  for (std::int64_t place = 0; place < tile.chunk * tile.pixels; ++place) {
    if (tile.pixels == 1) {
      positions.push_back(code.unflatten(number * tile.chunk + place, shape));
      continue;
    }
    Shape tiles = shape;
    tiles.back() = floor_div(shape.back(), tile.chunk);
    tiles.end()[-2] = floor_div(shape.end()[-2], tile.pixels);
    Position& position = positions.emplace_back(code.unflatten(number, tiles));
    position.back() = position.back() * tile.chunk + place % tile.chunk;
    position.end()[-2] = position.end()[-2] * tile.pixels + place / tile.chunk;
  }
  out.store_all(positions);
  return one_launch(out.finish({"pointwise", awaiting_body(out), kThreads}),
                    ceil_div(count, kThreads), kThreads);
}

Tile plain_tile(const Group& group) {
  return {power_of_two_in(product(group.stored[0]->shape()), widest_chunk(group))};
}

const Window* find_window(const Group& group) {
  for (const Node* node : group.nodes) {
    if (!is_window(node->op) || node->output()->shape() != group.stored[0]->shape()) continue;
    if (const auto* op = node->op.as<Depthwise>()) return op;
    return node->op.as<ImagePool>();
  }
  return nullptr;
}

/// Larger tiles load less, and smaller ones give more threads.
std::vector<Way> window_ways(const Group& group, const Workshop& workshop, const Window& window) {
  constexpr std::int64_t kMaxTerms = 900;
  const Shape& shape = group.stored[0]->shape();
  const std::int64_t taps = product(window.kernel).constant();
  const std::int64_t widest = power_of_two_in(shape.back(), widest_chunk(group));
  const auto width = static_cast<double>(window.kernel.back().constant());
  std::vector<Way> ways;
  for (std::int64_t chunk = widest; chunk >= std::min<std::int64_t>(widest, 2); chunk /= 2) {
    for (const std::int64_t pixels : {1, 2, 4, 7}) {
      const bool fits =
          exact_quotient(shape.end()[-2], pixels) && taps * chunk * pixels <= kMaxTerms;
      if (pixels > 1 && !fits) continue;
      const double share = (width + static_cast<double>((pixels - 1) * window.strides.back())) /
                           width / static_cast<double>(pixels);
      const double loads = static_cast<double>(taps) * (share + 1.0 / static_cast<double>(pixels));
      const auto lanes = static_cast<double>(chunk);
      // A thread that holds many weights leaves room for few others.
      const double crowding = 1 + static_cast<double>(taps) * lanes / 150;
      const double work = (static_cast<double>(taps) + loads * (1 + 2 / lanes) + 12) * crowding;
      const auto estimate = [=, &shape, &workshop](const Bindings& sizes) {
        const auto elements = static_cast<double>(product(shape).evaluate(sizes));
        const double in_all = elements * work / (workshop.target.multiprocessors * 220e3);
        return std::optional(1.5 + in_all + work * static_cast<double>(chunk * pixels) / 600);
      };
      ways.push_back({fmt::format("{} channels by {} pixels", chunk, pixels),
                      [=, &group, &workshop] { return generate(group, workshop, {chunk, pixels}); },
                      estimate});
    }
  }
  return ways;
}

}  // namespace

std::int64_t widest_chunk(const Group& group) {
  int narrowest = bit_width(group.stored[0]->dtype());
  for (const Node* node : group.nodes) {
    for (const Value* input : node->inputs) {
      if (is_float(input->dtype())) narrowest = std::min(narrowest, bit_width(input->dtype()));
    }
  }
  return 128 / std::max(narrowest, 16);
}

std::string awaiting_body(Emitter& out) {
  return "  release_successor();\n" + out.prefetches() + "  await_inputs();\n" + out.code().body();
}

Method one_launch(const Generated& generated, const Size& blocks, unsigned threads) {
  return {{generated.kernel}, [=](Call& call) {
            const std::int64_t count = blocks.evaluate(call.sizes());
            require(count <= kMaxExtent, "a kernel cannot have {} blocks", count);
            generated.launch(call, {{static_cast<unsigned>(count), 1, 1}, threads});
          }};
}

std::vector<Way> pointwise_ways(const Group& group, const Workshop& workshop) {
  const Window* window = find_window(group);
  if (window != nullptr && is_static(window->kernel)) return window_ways(group, workshop, *window);
  // Each result of a product has a loop of its own, which a chunk would only repeat.
  const Tile tile = group.anchor != nullptr ? Tile() : plain_tile(group);
  return {{"plain", [&group, &workshop, tile] { return generate(group, workshop, tile); }}};
}

Method finish_from(const Group& group, const Workshop& workshop, const Value* done,
                   const Value* holder) {
  return generate(group, workshop, plain_tile(group), done, holder);
}

}  // namespace offramp::cuda
