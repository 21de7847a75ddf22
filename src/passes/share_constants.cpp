#include <algorithm>
#include <unordered_map>

#include "ir/constants.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "support/bytes.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

constexpr std::size_t kSmallestShared = 4096;

/// Tells nearly all weights apart, and reads little of them.
std::uint64_t sample_hash(std::string_view bytes) {
  constexpr std::size_t kSamples = 16;
  constexpr std::size_t kSampleBytes = 256;
  std::string samples;
  for (std::size_t index = 0; index < kSamples; ++index) {
    samples += bytes.substr(bytes.size() / kSamples * index, kSampleBytes);
  }
  return hash_bytes(samples);
}

/// For each constant that repeats an earlier one, the memory of that.
class Repeats {
 public:
  Repeats(const Graph& graph, const Options& options) {
    std::unordered_map<std::string, std::vector<Tensor>> firsts;
    std::set<Place> seen;
    for_each_constant(graph, [&](const Constant& constant) {
      const Tensor& tensor = constant.tensor;
      if (tensor.byte_count() < kSmallestShared || !seen.insert(place_of(tensor)).second) return;
      std::string key = fmt::format("{} {} {}", tensor.dtype(), tensor.element_count(),
                                    sample_hash(bytes_of(tensor)));
      // Weights that happen to be equal need not stay so.
      if (options.refittable && constant.origin) {
        for (const std::string& name : weights_in(*constant.origin)) key += in_quotes(name);
      }
      std::vector<Tensor>& alike = firsts[key];
      const auto same = std::ranges::find(alike, bytes_of(tensor), bytes_of);
      if (same == alike.end()) {
        alike.push_back(tensor);
      } else {
        originals_[place_of(tensor)] = *same;
      }
    });
  }

  bool empty() const { return originals_.empty(); }

  std::optional<Values> operator()(Builder& b, const Node& node) {
    Node changed = node;
    for (const Value*& input : changed.inputs) {
      if (!input->constant) continue;
      const auto& [tensor, origin] = *input->constant;
      const auto original = originals_.find(place_of(tensor));
      if (original == originals_.end()) continue;
      const Value*& shared = replacements_[input];
      if (shared == nullptr) {
        shared = b.graph().add_constant({original->second.reshaped(tensor.shape()), origin});
      }
      input = shared;
    }
    if (changed.inputs == node.inputs) return std::nullopt;
    return b.graph().add_node(std::move(changed)).outputs;
  }

 private:
  using Place = std::tuple<const void*, DType, std::int64_t>;

  static Place place_of(const Tensor& tensor) {
    return {tensor.data(), tensor.dtype(), tensor.element_count()};
  }

  std::map<Place, Tensor> originals_;
  std::unordered_map<const Value*, const Value*> replacements_;
};

}  // namespace

Graph share_constants(Graph graph, const Options& options) {
  Repeats repeats(graph, options);
  if (repeats.empty()) return graph;
  // The second rewrite lets go of the constants that were replaced.
  return remove_dead_code(rewrite(graph, std::ref(repeats)));
}

}  // namespace offramp::passes
