#include "ops/paged_attention.h"

#include <unordered_map>

#include "backends/reference/kernels.h"
#include "backends/reference/scores.h"
#include "backends/reference/strides.h"
#include "support/parallel.h"

// Unlike the decomposition, this touches only the pages that hold live keys.

namespace offramp::reference {
namespace {

using ops::PagedAttention;

constexpr std::int64_t kPageKeys = PagedAttention::kPageKeys;

template <Number T>
class Tokens {
 public:
  Tokens(const PagedAttention& op, Call& call)
      : op_(op),
        heads_(call.shape(0)[1]),
        key_heads_(call.shape(PagedAttention::kCache)[2]),
        depth_(call.shape(0)[2]),
        query_(call.read<T>(0)),
        sinks_(op.has_sinks ? call.read<T>(PagedAttention::kSinks) : nullptr),
        result_(call.write<T>()) {
    for (std::size_t index = op.first_mask(); index < call.inputs().size(); ++index) {
      masks_.push_back(
          {call.read<T>(index), strides_of(call.shape(index)), call.dtype(index) == DType::Bool});
    }
    const auto* starts = call.read<std::int64_t>(PagedAttention::kStarts);
    const auto* ranges = call.read<std::int64_t>(PagedAttention::kRanges);
    const auto* table = call.read<std::int64_t>(PagedAttention::kPageTable);
    const Dims& places = call.shape(PagedAttention::kPageTable);
    for (std::int64_t token = 0, sequence = 0; token < call.shape(0)[0]; ++token) {
      while (sequence + 1 < places[0] && starts[sequence + 1] <= token) ++sequence;
      Token& own = tokens_.emplace_back(std::max<std::int64_t>(ranges[2 * token], 0),
                                        std::min(ranges[2 * token + 1], places[1] * kPageKeys));
      for (std::int64_t place = own.first / kPageKeys; place * kPageKeys < own.end; ++place) {
        own.pages.push_back(
            page(call.input(PagedAttention::kCache), table[sequence * places[1] + place]));
      }
    }
  }

  /// `scores` is room to work in.
  void compute(std::int64_t token, std::int64_t head, std::vector<T>& scores) const {
    const Token& own = tokens_[token];
    const auto row = [&](std::int64_t part, std::int64_t key) {
      const std::int64_t rows = (part * key_heads_ + head / (heads_ / key_heads_)) * kPageKeys;
      return own.pages[key / kPageKeys - own.first / kPageKeys] + (rows + key % kPageKeys) * depth_;
    };
    const std::int64_t start = (token * heads_ + head) * depth_;
    scores.clear();
    for (std::int64_t key = own.first; key < own.end; ++key) {
      T score = dot(query_ + start, row(0, key), depth_) * op_.scale;
      if (op_.softcap > 0) score = std::tanh(score / op_.softcap) * op_.softcap;
      for (const auto& [elements, strides, is_bool] : masks_) {
        const T given = elements[token * strides[0] + head * strides[1] + key * strides[2]];
        score += !is_bool ? given : given != 0 ? 0 : kHidden<T>;
      }
      scores.push_back(score);
    }
    if (sinks_ != nullptr) scores.push_back(sinks_[head]);
    softmax<T>(scores, ops::Guard::BlindRows);
    const std::span<T> result(result_ + start, depth_);
    std::ranges::fill(result, 0);
    for (std::int64_t key = own.first; key < own.end; ++key) {
      const T* value = row(1, key);
      for (T& element : result) element += scores[key - own.first] * *value++;
    }
  }

 private:
  struct Token {
    std::int64_t first = 0;
    std::int64_t end = 0;
    std::vector<const T*> pages = {};  // From that of the first key on.
  };

  struct Mask {
    const T* elements = nullptr;
    Dims strides;
    bool is_bool = false;
  };

  const T* page(const Tensor& cache, std::int64_t number) {
    const std::int64_t count = cache.shape()[0];
    const auto [entry, is_new] = pages_.try_emplace(std::clamp<std::int64_t>(number, 0, count - 1));
    if (is_new) {
      char* start = cache.data<char>() + entry->first * (cache.byte_count() / count);
      entry->second =
          converted({cache.dtype(), {cache.element_count() / count}, start}, dtype_of<T>());
    }
    return entry->second.template data<T>();
  }

  const PagedAttention& op_;
  std::int64_t heads_, key_heads_, depth_;
  const T* query_;
  const T* sinks_;
  T* result_;
  std::vector<Mask> masks_;
  std::unordered_map<std::int64_t, Tensor> pages_;
  std::vector<Token> tokens_;
};

void run(const PagedAttention& op, Call& call) {
  const Dims& shape = call.shape(0);
  const std::int64_t cost = call.shape(PagedAttention::kPageTable)[1] * kPageKeys * shape[2];
  with_float_type(call.dtype(), [&]<Number T>() {
    const Tokens<T> tokens(op, call);
    parallel_for(shape[0] * shape[1], cost, [&](std::int64_t begin, std::int64_t end) {
      std::vector<T> scores;
      for (std::int64_t item = begin; item < end; ++item)
        tokens.compute(item % shape[0], item / shape[0], scores);
    });
  });
}

}  // namespace

void add_paged_attention(Kernels& kernels) { kernels.add<PagedAttention>(run); }

}  // namespace offramp::reference
