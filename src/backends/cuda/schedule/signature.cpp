#include "backends/cuda/schedule/signature.h"

#include <unordered_map>

#include "backends/cuda/codegen/views.h"
#include "support/digest.h"

namespace offramp::cuda {

std::set<std::string> symbols_of(const Group& group) {
  std::set<std::string> names;
  for (const Node* node : group.nodes) node->collect_symbols(names);
  for (const Value* operand : group.operands) {
    for (const Size& extent : operand->shape()) extent.collect_symbols(names);
  }
  return names;
}

std::string signature_of(const Group& group, const Workshop& workshop) {
  const Target& target = workshop.target;
  std::string text = fmt::format("sm{} {} {} {} {}\n", target.capability, target.generation,
                                 target.allows_tf32, target.multiplies_bytes, group.is_setup);
  for (const std::string& name : symbols_of(group)) {
    const Range& range = workshop.symbols.ranges().at(name);
    text += fmt::format("{} in {}..{}\n", name, range.min, range.max);
  }

  std::unordered_map<const Value*, std::size_t> numbers;
  const auto name = [&](const Value* value) {
    const auto [entry, is_new] = numbers.try_emplace(value, numbers.size());
    text += fmt::format(" %{}", entry->second);
    if (is_new) text += fmt::format(":{}", value->type);
  };
  for (const Value* operand : group.operands) {
    name(operand);
    if (workshop.constants.contains(operand)) text += operand->constant ? " given" : " made";
    if (!operand->constant || operand->constant->tensor.element_count() != 1) continue;
    const Tensor& scalar = operand->constant->tensor;
    text += fmt::format(" {}", std::span(scalar.data<std::uint8_t>(), scalar.byte_count()));
  }
  text += fmt::format("\nreads {}, stores {}", group.reads, group.stored.size());
  if (group.starts_early) text += ", starts early";
  for (const Node* node : group.nodes) {
    text += fmt::format("\n{}{}", node == group.anchor ? "anchor " : "", to_text(node->op));
    for (const Value* input : node->inputs) {
      name(input);
      name(home_of(input));
    }
    text += " ->";
    std::ranges::for_each(node->outputs, name);
  }
  return Digest().add(text).text();
}

}  // namespace offramp::cuda
