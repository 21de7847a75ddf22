#include "ops/attention.h"

#include <cmath>
#include <limits>

#include "backends/reference/kernels.h"
#include "backends/reference/strides.h"
#include "support/parallel.h"

// Unlike the decomposition, this holds one row of scores at a time and never rounds it to 16 bits.

namespace offramp::reference {
namespace {

template <Number T>
constexpr T kHidden = -std::numeric_limits<T>::infinity();

template <Number T>
T dot(const T* left, const T* right, std::int64_t count) {
  T sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::int64_t index = 0; index < count; ++index) sum += left[index] * right[index];
  return sum;
}

/// Adds the mean of the rows of `values`, weighted by the softmax of `scores`, to `result`.
template <Number T>
void add_weighted_mean(std::span<T> scores, const T* values, std::span<T> result) {
  const T largest = std::ranges::max(scores);
  double sum = 0;
  for (T& score : scores) sum += score = std::exp(score - largest);
  for (const T score : scores) {
    const T weight = score / static_cast<T>(sum);
    for (T& element : result) element += weight * *values++;
  }
}

/// The operands of one call, whose rows of results can be computed in any order.
template <Number T>
class Rows {
 public:
  Rows(const ops::Attention& op, Call& call)
      : op_(op),
        heads_(call.shape(0)[1]),
        key_heads_(call.shape(1)[1]),
        queries_(call.shape(0)[2]),
        keys_(call.shape(1)[2]),
        depth_(call.shape(0)[3]),
        value_depth_(call.shape(2)[3]),
        offset_(op.offset.evaluate(call.sizes())),
        query_(call.read<T>(0)),
        key_(call.read<T>(1)),
        value_(call.read<T>(2)),
        result_(call.write<T>()) {
    if (call.inputs().size() < 4) return;
    mask_ = call.read<T>(3);
    mask_is_bool_ = call.dtype(3) == DType::Bool;
    mask_strides_ = strides_of(call.shape(3));
  }

  /// `scores` is room to work in.
  void compute(std::int64_t row, std::vector<T>& scores) const {
    const std::int64_t query = row % queries_;
    const std::int64_t head = row / queries_ % heads_;
    const std::int64_t batch = row / queries_ / heads_;
    const std::int64_t first_key = (batch * key_heads_ + head / (heads_ / key_heads_)) * keys_;
    const auto [begin, end] = window(offset_ + query);

    scores.clear();
    bool sees_a_key = false;
    for (std::int64_t key = begin; key < end; ++key) {
      T score = dot(query_ + row * depth_, key_ + (first_key + key) * depth_, depth_) * op_.scale;
      if (op_.softcap > 0) score = std::tanh(score / op_.softcap) * op_.softcap;
      const T added = bias(batch, head, query, key);
      sees_a_key = sees_a_key || added != kHidden<T>;
      scores.push_back(score + added);
    }
    const std::span<T> result(result_ + row * value_depth_, value_depth_);
    std::ranges::fill(result, 0);
    if (!sees_a_key) return;
    add_weighted_mean<T>(scores, value_ + (first_key + begin) * value_depth_, result);
  }

 private:
  std::pair<std::int64_t, std::int64_t> window(std::int64_t position) const {
    constexpr std::int64_t kUnbounded = ops::Attention::kUnbounded;
    const std::int64_t begin = op_.look_back == kUnbounded ? 0 : position - op_.look_back;
    const std::int64_t end = op_.look_ahead == kUnbounded ? keys_ : position + op_.look_ahead + 1;
    return {std::max<std::int64_t>(begin, 0), std::min(end, keys_)};
  }

  T bias(std::int64_t batch, std::int64_t head, std::int64_t query, std::int64_t key) const {
    if (mask_ == nullptr) return 0;
    const Dims& step = mask_strides_;
    const T element = mask_[batch * step[0] + head * step[1] + query * step[2] + key * step[3]];
    if (!mask_is_bool_) return element;
    return element != 0 ? 0 : kHidden<T>;
  }

  const ops::Attention& op_;
  std::int64_t heads_, key_heads_, queries_, keys_, depth_, value_depth_, offset_;
  const T* query_;
  const T* key_;
  const T* value_;
  T* result_;
  const T* mask_ = nullptr;
  bool mask_is_bool_ = false;
  Dims mask_strides_;
};

void run(const ops::Attention& op, Call& call) {
  const std::int64_t count = element_count(std::span(call.shape(0)).first(3));
  const std::int64_t cost = call.shape(1)[2] * (call.shape(1)[3] + call.shape(2)[3]);
  with_float_type(call.dtype(), [&]<Number T>() {
    const Rows<T> rows(op, call);
    parallel_for(count, cost, [&](std::int64_t begin, std::int64_t end) {
      std::vector<T> scores;
      for (std::int64_t row = begin; row < end; ++row) rows.compute(row, scores);
    });
  });
}

}  // namespace

void add_attention(Kernels& kernels) { kernels.add<ops::Attention>(run); }

}  // namespace offramp::reference
