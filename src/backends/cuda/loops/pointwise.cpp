#include <algorithm>

#include "backends/cuda/loops/loops.h"
#include "backends/cuda/lower/operators.h"

namespace offramp::cuda {
namespace {

constexpr unsigned kThreads = 128;

/// What one thread computes: `chunk` neighbours, in each of `pixels` along the axis before.
struct Tile {
  std::int64_t chunk = 1;
  std::int64_t pixels = 1;
};

/// A last tile that would not be whole moves back, and repeats some of the work before it.
Index first_pixel(Code& code, const Index& tile, std::int64_t pixels, const Size& width) {
  if (exact_quotient(width, pixels)) return tile * pixels;
  const Expr start = call(CType::Index, instance("smaller", CType::Index),
                          {code.expr(tile * pixels), code.expr(width - pixels)});
  return code.variable(start, width - pixels + 1);
}

Commands generate(const Group& group, const Workshop& workshop, const Tile& tile,
                  const Value* done = nullptr, const Value* holder = nullptr) {
  const Shape& shape = group.stored[0]->shape();
  Shape tiles = shape;
  if (tile.pixels > 1) {
    tiles.back() = floor_div(shape.back(), tile.chunk);
    tiles.end()[-2] = ceil_div(shape.end()[-2], tile.pixels);
  }
  const Size count = tile.pixels > 1 ? product(tiles) : floor_div(product(shape), tile.chunk);
  if (count == 0) return {};
  Emitter out(group, workshop, tile.chunk);
  if (done != nullptr) out.find_in(done, holder);
  Code& code = out.code();
  const Expr thread = code.number(thread_in_grid(kThreads));
  code.line("return;", thread >= code.expr(count));

  std::vector<Position> positions;
  const Index number = Index({thread, count});
  for (std::int64_t place = 0; place < tile.chunk * tile.pixels; ++place) {
    if (tile.pixels == 1) {
      positions.push_back(code.unflatten(number * tile.chunk + place, shape));
      continue;
    }
    Position& position = positions.emplace_back(code.unflatten(number, tiles));
    position.back() = position.back() * tile.chunk + place % tile.chunk;
    position.end()[-2] =
        first_pixel(code, position.end()[-2], tile.pixels, shape.end()[-2]) + place / tile.chunk;
  }
  out.store_all(positions);
  return one_launch(out.finish({"pointwise", awaiting_body(out), kThreads}),
                    ceil_div(count, kThreads));
}

Tile plain_tile(const Group& group) {
  // Many short results would keep a few threads busy for long.
  constexpr std::int64_t kShort = 4096;
  const Size count = product(group.stored[0]->shape());
  if (group.stored.size() > 2 && count.is_constant() && count.constant() <= kShort) return {};
  return {power_of_two_in(count, widest_chunk(group))};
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
Offers window_offers(const Group& group, const Workshop& workshop, const Window& window) {
  constexpr std::int64_t kMaxTerms = 900;
  const Shape& shape = group.stored[0]->shape();
  const std::int64_t taps = product(window.kernel).constant();
  const std::int64_t widest = power_of_two_in(shape.back(), widest_chunk(group));
  const auto width = static_cast<double>(window.kernel.back().constant());
  Offers offers;
  for (std::int64_t chunk = widest; chunk >= std::min<std::int64_t>(widest, 2); chunk /= 2) {
    for (const std::int64_t pixels : {1, 2, 4, 7}) {
      const Size& across = shape.end()[-2];
      const bool divides = !across.is_constant() || across.constant() % pixels == 0;
      if (pixels > 1 && (!divides || taps * chunk * pixels > kMaxTerms)) continue;
      Shape covered = shape;
      covered.end()[-2] = ceil_div(across, pixels) * pixels;
      const double share = (width + static_cast<double>((pixels - 1) * window.strides.back())) /
                           width / static_cast<double>(pixels);
      const double loads = static_cast<double>(taps) * (share + 1.0 / static_cast<double>(pixels));
      const auto lanes = static_cast<double>(chunk);
      // A thread that holds many weights leaves room for few others.
      const double crowding = 1 + static_cast<double>(taps) * lanes / 150;
      const double work = (static_cast<double>(taps) + loads * (1 + 2 / lanes) + 12) * crowding;
      const Cost cost = {{{1.5 + work * static_cast<double>(chunk * pixels) / 600},
                          {work / (workshop.target.multiprocessors * 220e3), covered}}};
      offers.push_back(
          {{fmt::format("{} channels by {} pixels", chunk, pixels), cost,
            pixels > 1 ? Shape{across - pixels} : Shape()},
           [=, &group, &workshop] { return generate(group, workshop, {chunk, pixels}); }});
    }
  }
  return offers;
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

Commands one_launch(Launch launch, const Size& blocks) {
  launch.clusters = blocks;
  return {std::move(launch)};
}

Offers pointwise_offers(const Group& group, const Workshop& workshop) {
  const Window* window = find_window(group);
  if (window != nullptr && is_static(window->kernel))
    return window_offers(group, workshop, *window);
  // Each result of a product has a loop of its own, which a chunk would only repeat.
  const Tile tile = group.anchor != nullptr ? Tile() : plain_tile(group);
  return {{{"plain"}, [&group, &workshop, tile] { return generate(group, workshop, tile); }}};
}

Commands finish_from(const Group& group, const Workshop& workshop, const Value* done,
                     const Value* holder) {
  return generate(group, workshop, plain_tile(group), done, holder);
}

}  // namespace offramp::cuda
