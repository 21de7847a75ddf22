#include "backends/cuda/run/weights.h"

#include <algorithm>

#include "support/digest.h"

namespace offramp::cuda {
namespace {

void add_nodes(Digest& digest, const Graph& graph) {
  std::string text;
  for (const auto& [name, range] : graph.symbols().ranges()) {
    text += fmt::format("{} in {}..{}\n", name, range.min, range.max);
  }
  std::unordered_map<const Value*, std::size_t> numbers;
  const auto name = [&](const Value* value) {
    const auto [entry, is_new] = numbers.try_emplace(value, numbers.size());
    text += is_new ? to_text(value->type) : fmt::format("%{} ", entry->second);
  };
  std::ranges::for_each(graph.inputs(), name);
  for (const Node& node : graph.nodes()) {
    text += '\n' + to_text(node.op);
    std::ranges::for_each(node.inputs, name);
    std::ranges::for_each(node.outputs, name);
    for (const auto& body : node.bodies) add_nodes(digest, *body);
  }
  std::ranges::for_each(graph.outputs(), name, &Output::value);
  digest.add(text);
}

void mark_uploaded(const Schedule& schedule, std::set<std::size_t>& uploaded) {
  for (const Upload& upload : schedule.uploads) {
    if (upload.weight) uploaded.insert(*upload.weight);
  }
  for (const Schedule* body : schedule.bodies()) mark_uploaded(*body, uploaded);
}

bool is_matrix(const Tensor& tensor) {
  return std::ranges::count_if(tensor.shape(), [](std::int64_t extent) { return extent > 1; }) > 1;
}

}  // namespace

Weights::Weights(const Graph& region) : region_(region) { number(region); }

void Weights::number(const Graph& graph) {
  const auto add = [&](const Value* value) {
    if (value->constant && numbers_.try_emplace(value, values_.size()).second)
      values_.push_back(value);
  };
  for (const Node& node : graph.nodes()) {
    std::ranges::for_each(node.inputs, add);
    for (const auto& body : node.bodies) number(*body);
  }
  std::ranges::for_each(graph.outputs(), add, &Output::value);
}

std::optional<std::size_t> Weights::find(const Value* constant) const {
  const auto found = numbers_.find(constant);
  return found != numbers_.end() ? std::optional(found->second) : std::nullopt;
}

const Tensor* Weights::at(std::size_t number) const {
  return number < values_.size() ? &values_[number]->constant.value().tensor : nullptr;
}

std::string Weights::fingerprint(const Schedule& schedule) const {
  Digest digest;
  add_nodes(digest, region_);
  std::set<std::size_t> uploaded;
  mark_uploaded(schedule, uploaded);
  for (std::size_t number = 0; number < values_.size(); ++number) {
    const Tensor& tensor = *at(number);
    if (!uploaded.contains(number) || !is_matrix(tensor))
      digest.add({tensor.data<char>(), tensor.byte_count()});
  }
  return digest.text();
}

}  // namespace offramp::cuda
