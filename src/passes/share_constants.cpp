#include <algorithm>
#include <unordered_map>

#include "ir/constants.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "support/bytes.h"
#include "support/fork.h"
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

/// The large constants of all the graphs that live in this process.
class Pool {
 public:
  static Pool& shared() {
    static Pool& pool = *new Pool;
    return pool;
  }

  /// A tensor with the contents of this one, which is the first of those with `key` to have them.
  Tensor first_like(const Tensor& tensor, const std::string& key) {
    for (const std::shared_ptr<const Tensor>& known : find(key)) {
      if (known->data() == tensor.data() || bytes_of(*known) == bytes_of(tensor))
        return held(known);
    }
    const auto first = std::make_shared<const Tensor>(tensor);
    const std::scoped_lock lock(mutex_);
    known_.emplace(key, first);
    return held(first);
  }

  void forget_the_dead() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
  }

 private:
  /// The pool knows it for as long as the result lives.
  static Tensor held(const std::shared_ptr<const Tensor>& tensor) {
    return {tensor->dtype(), tensor->shape(), tensor->data(), Device::Host, tensor};
  }

  std::vector<std::shared_ptr<const Tensor>> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    std::vector<std::shared_ptr<const Tensor>> found;
    for (auto [entry, end] = known_.equal_range(key); entry != end; ++entry) {
      if (auto tensor = entry->second.lock()) found.push_back(std::move(tensor));
    }
    return found;
  }

  ForkSafeMutex mutex_;
  std::unordered_multimap<std::string, std::weak_ptr<const Tensor>> known_;
};

/// Puts the pool's tensors in place of a graph's large constants.
class Sharer {
 public:
  Sharer(const Graph& graph, const Options& options) {
    Pool::shared().forget_the_dead();
    for_each_constant(graph, [&](const Constant& constant) {
      const Tensor& tensor = constant.tensor;
      if (tensor.byte_count() < kSmallestShared || originals_.contains(place_of(tensor))) return;
      std::string key = fmt::format("{} {} {}", tensor.dtype(), tensor.element_count(),
                                    sample_hash(bytes_of(tensor)));
      // Weights that happen to be equal need not stay so.
      if (options.refittable && constant.origin) {
        for (const std::string& name : weights_in(*constant.origin)) key += in_quotes(name);
      }
      originals_[place_of(tensor)] = Pool::shared().first_like(tensor, key);
    });
  }

  bool has_work() const { return !originals_.empty(); }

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
  Sharer sharer(graph, options);
  if (!sharer.has_work()) return graph;
  // The second rewrite lets go of the constants that were replaced.
  return remove_dead_code(rewrite(graph, std::ref(sharer)));
}

}  // namespace offramp::passes
