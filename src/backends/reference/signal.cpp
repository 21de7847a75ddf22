#include "ops/signal.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>

#include "backends/reference/kernels.h"
#include "support/parallel.h"

namespace offramp::reference {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

/// The forward transform of one length. Any but a power of two becomes a convolution with a chirp,
/// which transforms of a larger power of two compute (Bluestein's algorithm).
class Transform {
 public:
  explicit Transform(std::size_t length)
      : size_(std::has_single_bit(length) ? length : std::bit_ceil(2 * length)) {
    const auto root = [](std::size_t power, std::size_t order) {
      const double turns = static_cast<double>(power % order) / static_cast<double>(order);
      return std::polar(1.0, -2 * std::numbers::pi * turns);
    };
    for (std::size_t k = 0; k < size_ / 2; ++k) roots_.push_back(root(k, size_));
    if (size_ == length) return;
    filter_.resize(size_);
    for (std::size_t k = 0; k < length; ++k) {
      chirp_.push_back(root(k * k, 2 * length));
      filter_[k] = filter_[(size_ - k) % size_] = std::conj(chirp_[k]) / static_cast<double>(size_);
    }
    butterflies(filter_);
  }

  /// How many elements `apply` needs: the signal and then zeros.
  std::size_t size() const { return size_; }

  void apply(Signal& x) const {
    for (std::size_t k = 0; k < chirp_.size(); ++k) x[k] *= chirp_[k];
    butterflies(x);
    if (chirp_.empty()) return;
    // Between two conjugations, the forward transform is the inverse one.
    for (std::size_t k = 0; k < size_; ++k) x[k] = std::conj(x[k] * filter_[k]);
    butterflies(x);
    for (std::size_t k = 0; k < chirp_.size(); ++k) x[k] = std::conj(x[k]) * chirp_[k];
  }

 private:
  void butterflies(Signal& x) const {
    for (std::size_t index = 1, mirror = 0; index < size_; ++index) {
      std::size_t bit = size_;
      do {
        bit /= 2;
        mirror ^= bit;
      } while ((mirror & bit) == 0);
      if (index < mirror) std::swap(x[index], x[mirror]);
    }
    for (std::size_t half = 1, step = size_ / 2; half < size_; half *= 2, step /= 2) {
      for (std::size_t first = 0; first < size_; first += 2 * half) {
        for (std::size_t k = 0; k < half; ++k) {
          const Complex odd = x[first + half + k] * roots_[k * step];
          x[first + half + k] = x[first + k] - odd;
          x[first + k] += odd;
        }
      }
    }
  }

  std::size_t size_;
  Signal roots_;
  Signal chirp_;
  Signal filter_;
};

void run(const ops::Dft& op, Call& call) {
  const Dims& shape = call.shape();
  const std::int64_t samples = shape.end()[-2];
  const std::int64_t parts = shape.back();
  const std::int64_t bins = op.bins.evaluate(call.sizes());
  const std::int64_t signals = element_count(std::span(shape).first(shape.size() - 2));
  const double* x = call.read<double>(0);
  double* out = call.write<double>();
  if (signals == 0) return;

  const std::int64_t length = op.length.evaluate(call.sizes());
  const Transform transform(length);
  const double sign = op.inverse ? -1 : 1;
  parallel_for(signals, 32 * transform.size(), [&](std::int64_t begin, std::int64_t end) {
    Signal signal;
    for (std::int64_t index = begin; index < end; ++index) {
      signal.assign(transform.size(), 0);
      const double* from = x + index * samples * parts;
      for (std::int64_t k = 0; k < samples; ++k, from += parts) {
        signal[k] = {from[0], parts == 2 ? sign * from[1] : 0};
      }
      transform.apply(signal);
      double* to = out + index * bins * 2;
      for (std::int64_t k = 0; k < bins; ++k) {
        *to++ = signal[k].real();
        *to++ = parts == 1 && (k == 0 || 2 * k == length) ? 0 : sign * signal[k].imag();
      }
    }
  });
}

}  // namespace

void add_signal(Kernels& kernels) { kernels.add<ops::Dft>(run); }

}  // namespace offramp::reference
