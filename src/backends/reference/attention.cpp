#include "ops/attention.h"

#include <cmath>

#include "backends/reference/kernels.h"
#include "backends/reference/scores.h"
#include "backends/reference/strides.h"
#include "support/parallel.h"

// Unlike the decomposition, this holds one row of scores at a time and never rounds it to 16 bits.

namespace offramp::reference {
namespace {

template <Number T>
struct Mask {
  const T* elements = nullptr;
  Dims strides;

  T at(std::int64_t batch, std::int64_t head, std::int64_t query, std::int64_t key) const {
    return elements[batch * strides[0] + head * strides[1] + query * strides[2] + key * strides[3]];
  }
};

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
        result_(call.write<T>()) {
    if (op.has_ranges) {
      const Dims& shape = call.shape(ops::Attention::kRanges);
      ranges_ = {call.read<std::int64_t>(ops::Attention::kRanges),
                 strides_of({shape[0], 1, shape[1], 2})};
    }
    key_ = live_rows(call.input(1));
    value_ = live_rows(call.input(2));
    if (op.has_sinks) sinks_ = call.read<T>(op.sinks_index());
    for (std::size_t index = op.first_mask(); index < call.inputs().size(); ++index) {
      Mask<T>& mask = call.dtype(index) == DType::Bool ? shown_ : bias_;
      mask = {call.read<T>(index), strides_of(call.shape(index))};
    }
  }

  /// `scores` is room to work in.
  void compute(std::int64_t row, std::vector<T>& scores) const {
    const std::int64_t query = row % queries_;
    const std::int64_t head = row / queries_ % heads_;
    const std::int64_t batch = row / queries_ / heads_;
    const std::int64_t first_key = (batch * key_heads_ + head / (heads_ / key_heads_)) * keys_;
    const auto [first_seen, end_of_seen] = window(offset_ + query);
    const bool skips = op_.hiding == ops::Hiding::Skip;
    std::int64_t begin = skips ? first_seen : 0;
    std::int64_t end = skips ? end_of_seen : keys_;
    if (op_.has_ranges) {
      begin = std::max(begin, ranges_.at(batch, 0, query, 0));
      end = std::min(end, ranges_.at(batch, 0, query, 1));
    }

    scores.clear();
    for (std::int64_t key = begin; key < end; ++key) {
      T score = dot(query_ + row * depth_, key_.data<T>() + (first_key + key) * depth_, depth_) *
                op_.scale;
      if (op_.softcap > 0) score = std::tanh(score / op_.softcap) * op_.softcap;
      const bool is_shown = !shown_.elements || shown_.at(batch, head, query, key) != 0;
      if (!is_shown || key < first_seen || key >= end_of_seen) score = op_.hidden(score);
      scores.push_back(bias_.elements ? score + bias_.at(batch, head, query, key) : score);
    }
    if (op_.has_sinks) scores.push_back(sinks_[head]);
    const bool is_nan =
        scores.empty() && op_.guard == ops::Guard::None && op_.has_ranges && keys_ > 0;
    softmax<T>(scores, op_.guard);
    if (op_.has_sinks) scores.pop_back();
    const std::span<T> result(result_ + row * value_depth_, value_depth_);
    std::ranges::fill(result, is_nan ? NAN : 0);
    const T* values = value_.data<T>();
    std::int64_t at = (first_key + begin) * value_depth_;
    for (const T weight : scores) {
      for (T& element : result) element += weight * values[at++];
    }
  }

 private:
  /// The keys or the values as T. Of another type, only those within the ranges are converted.
  Tensor live_rows(const Tensor& all) const {
    if (!op_.has_ranges || all.dtype() == dtype_of<T>()) return converted(all, dtype_of<T>());
    Tensor result(dtype_of<T>(), all.shape());
    const std::int64_t depth = all.shape()[3];
    for (std::int64_t head = 0; head < all.shape()[0] * key_heads_; ++head) {
      std::int64_t begin = keys_;
      std::int64_t end = 0;
      for (std::int64_t query = 0; query < queries_; ++query) {
        begin = std::clamp<std::int64_t>(ranges_.at(head / key_heads_, 0, query, 0), 0, begin);
        end = std::clamp(ranges_.at(head / key_heads_, 0, query, 1), end, keys_);
      }
      const auto part = [&](const Tensor& x) {
        const std::int64_t start = (head * keys_ + begin) * depth * bit_width(x.dtype()) / 8;
        return Tensor(x.dtype(), {(end - begin) * depth}, x.data<char>() + start);
      };
      if (begin < end) convert_elements(part(all), part(result));
    }
    return result;
  }

  std::pair<std::int64_t, std::int64_t> window(std::int64_t position) const {
    constexpr std::int64_t kUnbounded = ops::Attention::kUnbounded;
    const std::int64_t begin = op_.look_back == kUnbounded ? 0 : position - op_.look_back;
    const std::int64_t end = op_.look_ahead == kUnbounded ? keys_ : position + op_.look_ahead + 1;
    return {std::max<std::int64_t>(begin, 0), std::min(end, keys_)};
  }

  const ops::Attention& op_;
  std::int64_t heads_, key_heads_, queries_, keys_, depth_, value_depth_, offset_;
  const T* query_;
  Tensor key_;
  Tensor value_;
  T* result_;
  const T* sinks_ = nullptr;
  Mask<std::int64_t> ranges_;
  Mask<T> shown_;
  Mask<T> bias_;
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
