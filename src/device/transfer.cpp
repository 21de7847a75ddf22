#include "device/transfer.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>

#include "device/machine.h"
#include "support/interrupt.h"
#include "support/pages.h"
#include "support/parallel.h"
#include "tensor/repeats.h"

// The driver passes the host's ordinary memory through a pinned buffer, on one thread. Several
// threads with a buffer each come near the speed of the bus.

namespace offramp {
namespace {

constexpr std::size_t kPieceBytes = 2 << 20;
constexpr std::size_t kMaxLanes = 8;

/// A lane saves more than its stream and its buffer cost only if it moves this much.
constexpr std::size_t kBytesPerLane = 32 << 20;

struct Piece {
  std::byte* to;
  const std::byte* from;
  std::size_t size;
};

class Pieces {
 public:
  explicit Pieces(std::span<const Transfer> transfers) {
    for (const auto& [to, from] : transfers) {
      const std::size_t size = from.byte_count();
      for (std::size_t at = 0; at < size; at += kPieceBytes) {
        pieces_.push_back({to.data() + at, from.data() + at, std::min(kPieceBytes, size - at)});
      }
      bytes_ += size;
    }
  }

  std::size_t lanes() const {
    return std::clamp<std::size_t>(bytes_ / kBytesPerLane, 1, kMaxLanes);
  }

  /// One that no thread has taken, or null.
  const Piece* take() {
    check_interrupt();
    const std::size_t index = next_++;
    return index < pieces_.size() ? &pieces_[index] : nullptr;
  }

  /// Calls `work` on each of several threads.
  void share_out(const std::function<void()>& work) const {
    parallel_for(static_cast<std::int64_t>(lanes()), kBytesPerLane,
                 [&](std::int64_t, std::int64_t) {
                   if (next_ < pieces_.size()) work();
                 });
  }

 private:
  std::vector<Piece> pieces_;
  std::size_t bytes_ = 0;
  std::atomic<std::size_t> next_ = 0;
};

/// One thread's way to the GPU.
class Lane {
 public:
  explicit Lane(Gpu& gpu) : gpu_(gpu) {}

  void upload(const Piece& piece) {
    std::memcpy(buffer_.get(), piece.from, piece.size);
    copy(piece.to, buffer_.get(), piece.size);
  }

  void download(const Piece& piece) {
    copy(buffer_.get(), piece.from, piece.size);
    copy_over_zeros(piece.to, buffer_.get(), piece.size);
  }

 private:
  void copy(void* to, const void* from, std::size_t bytes) {
    gpu_.copy(to, from, bytes, stream_.get());
    gpu_.synchronize(stream_.get());
  }

  Gpu& gpu_;
  std::shared_ptr<void> stream_ = gpu_.create_stream();
  std::shared_ptr<void> buffer_ = gpu_.allocate_pinned(kPieceBytes);
};

void move_all(Gpu& gpu, Pieces& pieces, void (Lane::*move)(const Piece&)) {
  if (pieces.lanes() > 1) {
    return pieces.share_out([&] {
      Lane lane(gpu);
      while (const Piece* piece = pieces.take()) (lane.*move)(*piece);
    });
  }
  const std::shared_ptr<void> stream = gpu.create_stream();
  while (const Piece* piece = pieces.take()) {
    gpu.copy(piece->to, piece->from, piece->size, stream.get());
  }
  gpu.synchronize(stream.get());
}

}  // namespace

void upload(Gpu& gpu, std::span<const Transfer> transfers) {
  Pieces pieces(transfers);
  move_all(gpu, pieces, &Lane::upload);
}

std::vector<Tensor> snapshots_of(std::span<const Tensor> tensors) {
  std::vector<Tensor> copies;
  std::map<Gpu*, std::vector<Transfer>> by_holder;
  for (const Tensor& tensor : tensors) {
    const bool is_on_host = tensor.device() == Device::Host;
    Gpu* holder = is_on_host ? nullptr : &chosen_gpu(gpu_holding(tensor).value_or(0));
    by_holder[holder].push_back(
        {copies.emplace_back(zeros(tensor.dtype(), tensor.shape())), tensor});
  }
  for (const auto& [holder, transfers] : by_holder) {
    Pieces pieces(transfers);
    if (holder != nullptr) {
      move_all(*holder, pieces, &Lane::download);
      continue;
    }
    pieces.share_out([&] {
      while (const Piece* piece = pieces.take())
        copy_over_zeros(piece->to, piece->from, piece->size);
    });
  }
  return copies;
}

}  // namespace offramp
