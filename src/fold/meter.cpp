#include "fold/meter.h"

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace offramp {
namespace {

// Weights of 4 bits that are widened to floats and then scaled and moved grow some 40 times.
constexpr std::size_t kMaxGrowth = 64;
constexpr std::size_t kAlwaysAllowed = 1'000'000'000;

constexpr std::size_t kRounds = 32;
constexpr std::size_t kSmallestRound = 32'000'000;

thread_local FoldingMeter* current = nullptr;

}  // namespace

FoldingMeter::FoldingMeter(std::size_t model_bytes)
    : outer_(std::exchange(current, this)),
      limit_(kAlwaysAllowed + kMaxGrowth * model_bytes),
      round_end_(limit_) {}

FoldingMeter::~FoldingMeter() { current = outer_; }

void FoldingMeter::charge(std::size_t bytes) {
  if (current == nullptr) return;
  if (bytes > current->limit_ - current->spent_) {
    fail("folding the model's constants would take more than {}", byte_size(current->limit_));
  }
  current->spent_ += bytes;
}

bool FoldingMeter::defers() {
  if (current == nullptr || current->spent_ <= current->round_end_) return false;
  return current->has_deferred_ = true;
}

void FoldingMeter::start_round(std::size_t held_bytes) {
  round_end_ = spent_ + std::max(kSmallestRound, held_bytes / kRounds);
  has_deferred_ = false;
}

}  // namespace offramp
