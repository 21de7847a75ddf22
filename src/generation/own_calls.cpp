#include "generation/own_calls.h"

#include <algorithm>

#include "backends/cuda/cuda.h"
#include "backends/onednn/onednn.h"
#include "generation/feed.h"
#include "generation/model.h"
#include "generation/pacer.h"

namespace offramp::generation {
namespace {

constexpr std::int64_t kUsualBatch = 32;
constexpr std::int64_t kUsualLength = 2048;

/// The most pages that no cache has more than `elements` in.
std::int64_t pages_within(const Graph& graph, std::int64_t elements) {
  std::int64_t largest = 1;
  for (const Value* cache : caches_of(graph)) {
    largest = std::max(largest, element_count(cache_shape(*cache, 1)));
  }
  return std::max<std::int64_t>(elements / largest, 1);
}

/// Those sizes alone, as far as the graph has and allows them.
Bindings allowed(const Graph& graph, Bindings sizes) {
  const std::map<std::string, Range>& ranges = graph.symbols().ranges();
  std::erase_if(sizes, [&](const auto& size) { return !ranges.contains(size.first); });
  for (auto& [name, value] : sizes)
    value = std::clamp(value, ranges.at(name).min, ranges.at(name).max);
  return sizes;
}

/// No kernel's time depends on how many pages there are, so the tuner need fill only a few.
std::int64_t pages_for_tuning(const Graph& graph) {
  return std::min<std::int64_t>(pages_within(graph, 1 << 26), 1024);
}

}  // namespace

std::vector<std::string> default_backends(bool with_gpu) {
  std::vector<std::string> names = {std::string(onednn::kName)};
  if (with_gpu) names.emplace(names.begin(), cuda::kName);
  return names;
}

void narrow_to_calls(Decoder& decoder, std::int64_t max_batch) {
  const auto up_to = [](std::int64_t most, std::int64_t usual) {
    return Range{1, most, std::min(usual, most)};
  };
  // Kernels then count in 32 bits.
  const Range pages = up_to(pages_within(decoder.step, kMaxExtent), pages_for_tuning(decoder.step));
  narrow_sizes(decoder.step, {{symbol::kTokens, up_to(Pacer::kMaxTokens, 1)},
                              {symbol::kSequences, up_to(max_batch, 1)},
                              {symbol::kAllSeats, up_to(max_batch, 1)},
                              {symbol::kMaxPages,
                               up_to(widest_table(decoder.max_length), pages_for(kUsualLength))},
                              {symbol::kPages, pages}});
  if (!decoder.encoder) return;
  narrow_sizes(*decoder.encoder, {{symbol::kPages, pages}});
  const Size& encoded = input_of(*decoder.encoder, port::kCrossSlots).shape()[0];
  const double longest =
      std::min<double>(decoder.encoder->symbols().bounds(encoded).max, kMaxExtent);
  narrow_sizes(decoder.step,
               {{symbol::kMaxCrossPages, {1, widest_table(static_cast<std::int64_t>(longest))}}});
}

OwnCalls calls_of_step(const Graph& step) {
  const auto sizes = [&](std::int64_t tokens, std::int64_t sequences, std::int64_t length) {
    return allowed(step, {{symbol::kTokens, tokens},
                          {symbol::kSequences, sequences},
                          {symbol::kAllSeats, sequences},
                          {symbol::kMaxPages, pages_for(length)},
                          {symbol::kMaxCrossPages, pages_for(std::min(length, kUsualLength))},
                          {symbol::kPages, pages_for_tuning(step)}});
  };
  const auto only = [](const Bindings& point) { return Profile{point, point, point}; };
  return {{{sizes(1, 1, 1), sizes(1, 1, kUsualLength),
            sizes(Pacer::kMaxTokens, kMaxExtent, 4 * kUsualLength)},
           only(sizes(kUsualBatch, kUsualBatch, kUsualLength)),
           only(sizes(Pacer::kUsualTokens, kUsualBatch, kUsualLength)),
           only(sizes(Pacer::kMaxTokens, 1, kUsualLength))}};
}

OwnCalls calls_of_encoder(const Graph& encoder) {
  const Bindings pages = allowed(encoder, {{symbol::kPages, pages_for_tuning(encoder)}});
  return {{{pages, pages, pages}}};
}

}  // namespace offramp::generation
