// The engine, on a model whose next token is the sum of all so far. So a wrong page shows.

#include "offramp/generator.h"

#include <numeric>
#include <thread>

#include "../helpers.h"
#include "generation/model.h"
#include "generation/page_pool.h"
#include "ops/builder.h"
#include "ops/indexing.h"
#include "ops/paged_attention.h"

namespace offramp::generation {
namespace {

constexpr std::int64_t kVocabulary = 53;
constexpr std::int64_t kMaxLength = 1000;

Decoder summing_decoder() {
  Graph graph;
  Builder b(graph);
  const auto size = [&](const char* name) { return graph.symbols().declare(name, {.min = 1}); };
  const auto integers = [&](const char* name, const Shape& shape) {
    return graph.add_input(name, {DType::Int32, shape});
  };
  const Size tokens = size(symbol::kTokens);
  const Size sequences = size(symbol::kSequences);
  const Size pages = size(symbol::kPages);
  const Value* ids = b.cast(integers(port::kTokens, {tokens}), DType::Float32);
  const Value* lengths = b.reshape(b.add(integers(port::kPositions, {tokens}), 1), {tokens, 1});
  const Value* slots = b.reshape(integers(port::kSlots, {tokens}), {tokens, 1});
  const Value* table = integers(port::kPageTable, {sequences, size(symbol::kMaxPages)});
  const Value* starts = integers(port::kStarts, {sequences + 1});
  const Value* cache =
      graph.add_input(port::cache(0), {DType::Float32, {pages, 2, 1, kPageLength, 1}});

  // The keys and the values are the ids, and a query of zeros takes their mean.
  const Value* key_rows = b.add(slots, b.mul(b.div(slots, kPageLength), kPageLength));
  const Value* rows = b.concat({key_rows, b.add(key_rows, kPageLength)}, 0);
  const Value* flat = b.reshape(cache, {pages * 2 * kPageLength});
  cache =
      b.reshape(b.call(ops::ScatterNd{}, {flat, rows, b.concat({ids, ids}, 0)}), cache->shape());
  const Value* mean =
      b.call(ops::PagedAttention{}, {b.full({tokens, 1, 1}, 0, DType::Float32), cache, table,
                                     starts, b.concat({b.mul(lengths, 0), lengths}, 1)});
  const Value* sums = b.mul(b.reshape(mean, {tokens, 1}), b.cast(lengths, DType::Float32));
  sums = b.call(ops::Gather{}, {sums, b.sub(b.slice(starts, 0, 1, sequences), 1)});
  const Value* next =
      b.binary(ops::BinaryKind::Mod, b.unary(ops::UnaryKind::Round, sums), kVocabulary);
  const Value* distance = b.sub(b.cast(b.iota(kVocabulary), DType::Float32), next);
  graph.add_output(port::kLogits, b.mul(b.mul(distance, distance), -1));
  graph.add_output(port::next_cache(0), cache);
  return {.step = std::move(graph), .vocabulary = kVocabulary, .max_length = kMaxLength};
}

Generator summing_generator(std::optional<std::int64_t> cache_tokens, std::int64_t max_batch = 4) {
  const Options options = {.backends = {"reference"}, .threads = 1, .no_cache = true};
  return {compile_model(summing_decoder(), options, max_batch), cache_tokens};
}

TokenIds prompt_of(std::int64_t length, std::int64_t last) {
  TokenIds prompt(length);
  for (std::int64_t index = 0; index < length; ++index) prompt[index] = index * index % kVocabulary;
  prompt.back() = last % kVocabulary;
  return prompt;
}

TokenIds continuation(const TokenIds& prompt, std::int64_t count) {
  std::int64_t sum = std::accumulate(prompt.begin(), prompt.end(), std::int64_t{0});
  TokenIds tokens;
  while (std::ssize(tokens) < count) sum += tokens.emplace_back(sum % kVocabulary);
  return tokens;
}

TokenIds ids_of(const std::vector<Token>& tokens) {
  TokenIds ids;
  std::ranges::transform(tokens, std::back_inserter(ids), &Token::id);
  return ids;
}

TEST(Generator, ThreadsJoinAndLeaveThoughTheCacheIsFull) {
  const Generator generator = summing_generator(/*cache_tokens=*/6 * kPageLength);
  const auto use = [&](std::int64_t thread) {
    for (std::int64_t round = 0; round < 8; ++round) {
      const TokenIds prompt = prompt_of(1 + (thread * 67 + round * 31) % 200, thread);
      TokenStream dropped = generator.stream(prompt, {.max_new_tokens = 100});
      EXPECT_EQ(dropped.next().value_or(Token{-1}).id, continuation(prompt, 1)[0]);
      dropped.close();
      EXPECT_EQ(ids_of(generator.generate({prompt}, {.max_new_tokens = 20})[0]),
                continuation(prompt, 20));
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(6);
    for (std::int64_t thread = 0; thread < 6; ++thread) threads.emplace_back(use, thread);
  }
  EXPECT_EQ(generator.usage().used_tokens, 0);
  EXPECT_GT(generator.usage().reused_tokens, 0);
}

TEST(Generator, TheCacheGrowsUnderRunningRequests) {
  const Generator generator = summing_generator(std::nullopt, /*max_batch=*/16);
  const TokenIds first = prompt_of(100, 1);
  TokenStream stream = generator.stream(first, {.max_new_tokens = 900});
  std::vector<Token> tokens = {stream.next().value_or(Token())};
  const std::int64_t before = generator.usage().cache_tokens;
  const TokenIds other = prompt_of(2, 7);
  EXPECT_EQ(ids_of(generator.generate(std::vector<Prompt>(12, other), {.max_new_tokens = 700})[11]),
            continuation(other, 700));
  while (const std::optional<Token> token = stream.next()) tokens.push_back(*token);
  EXPECT_GT(generator.usage().cache_tokens, before);
  EXPECT_EQ(ids_of(tokens), continuation(first, 900));
}

TEST(Generator, ASavedOneGoesOnAlike) {
  const std::string path = testing::TempDir() + "summing.ofr";
  summing_generator(std::nullopt).save(path);
  const TokenIds prompt = prompt_of(700, 5);
  EXPECT_EQ(ids_of(Generator(path).generate({prompt})[0]), continuation(prompt, 64));
  EXPECT_THAT(error_of([&] { load(path); }), HasSubstr("open it with Generator"));
  std::filesystem::remove(path);
}

TEST(PagePool, APageIsFoundOnlyAfterItsOwnPrefix) {
  PagePool pool;
  pool.grow_to(4);
  const auto reused_for = [&](std::int32_t first, std::int32_t second) {
    Ids tokens(2 * kPageLength, second);
    std::fill_n(tokens.begin(), kPageLength, first);
    PagePool::Lease lease = pool.lease(2, tokens).value_or(PagePool::Lease());
    const std::int64_t reused = lease.known;
    pool.publish(lease, tokens);
    pool.release(lease);
    return reused;
  };
  EXPECT_EQ(reused_for(1, 2), 0);
  EXPECT_EQ(reused_for(3, 2), 0);
  EXPECT_EQ(reused_for(1, 2), 2);
  EXPECT_EQ(reused_for(1, 4), 1);
  EXPECT_EQ(reused_for(3, 2), 1);
}

}  // namespace
}  // namespace offramp::generation
