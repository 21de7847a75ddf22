#include "support/digest.h"

#include <fmt/format.h>

#include <vector>

#include "support/parallel.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace offramp {
namespace {

constexpr std::size_t kBlockBytes = 1 << 20;

using Block = std::vector<std::string_view>;

std::vector<Block> cut_into_blocks(std::span<const std::string_view> parts) {
  std::vector<Block> blocks;
  std::size_t room = 0;
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      if (room == 0) {
        blocks.emplace_back();
        room = kBlockBytes;
      }
      const std::size_t taken = blocks.back().emplace_back(rest.substr(0, room)).size();
      rest.remove_prefix(taken);
      room -= taken;
    }
  }
  return blocks;
}

XXH128_hash_t hash_of(const Block& block) {
  XXH3_state_t state = {};
  XXH3_128bits_reset(&state);
  for (const std::string_view part : block) XXH3_128bits_update(&state, part.data(), part.size());
  return XXH3_128bits_digest(&state);
}

}  // namespace

struct Digest::State : XXH3_state_t {};

Digest::Digest() : state_(std::make_unique<State>()) { XXH3_128bits_reset(state_.get()); }
Digest::~Digest() = default;

Digest& Digest::add(std::string_view field) { return add_joined({&field, 1}); }

Digest& Digest::add_joined(std::span<const std::string_view> parts) {
  const std::vector<Block> blocks = cut_into_blocks(parts);
  const std::size_t count = blocks.size();
  std::vector<XXH128_hash_t> hashes(count);
  constexpr std::int64_t kCost = 1 << 13;  // So that a thread has a few blocks at least.
  parallel_for(std::ssize(blocks), kCost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) hashes[index] = hash_of(blocks[index]);
  });
  XXH3_128bits_update(state_.get(), &count, sizeof count);
  for (const XXH128_hash_t& hash : hashes) XXH3_128bits_update(state_.get(), &hash, sizeof hash);
  return *this;
}

std::string Digest::text() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace offramp
