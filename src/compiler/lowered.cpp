#include "compiler/lowered.h"

#include "support/bytes.h"

namespace offramp {

Lowered::Lowered(std::shared_ptr<const Graph> graph, Choices choices)
    : graph_(std::move(graph)), choices_(std::move(choices)) {
  std::string outline;
  for (const Node& node : graph_->nodes()) {
    outline += to_text(node.op) + '\n';
  }
  key_ = fmt::format("{:016x}", hash_bytes(outline));
}

Lowered Lowered::by(const passes::Choice& wanted, const Graph& graph, const Options& options,
                    Choices earlier) {
  std::string& round = earlier.emplace_back();
  const auto noting = [&](const Node& composite, const Symbols& symbols) {
    round += wanted(composite, symbols) ? '1' : '0';
    return round.back() == '1';
  };
  auto result = std::make_shared<const Graph>(passes::decompose(graph, noting, options));
  return {std::move(result), std::move(earlier)};
}

Lowered Lowered::like(const Choices& choices, const Graph& graph, const Options& options) {
  std::shared_ptr<const Graph> result;
  for (const std::string& round : choices) {
    std::size_t next = 0;
    const auto repeating = [&](const Node&, const Symbols&) {
      const std::size_t place = next++;
      return place < round.size() && round[place] == '1';
    };
    result =
        std::make_shared<Graph>(passes::decompose(result ? *result : graph, repeating, options));
  }
  return {std::move(result), choices};
}

std::string Lowered::key_of(std::span<const Node* const> nodes) const {
  std::string members = key_;
  for (const Node* node : nodes) members += fmt::format(" {}", node->number);
  return fmt::format("{:016x}", hash_bytes(members));
}

}  // namespace offramp
