#include "compiler/refit/derivations.h"

#include "ir/constants.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

/// A smaller constant takes less room than its derivation would.
constexpr std::size_t kSmallestDerived = 512;

bool are_equal(std::string_view one, std::string_view other) {
  return one.size() == other.size() && (one.data() == other.data() || one == other);
}

std::optional<Derivation> derivation_of(const Constant& constant, const WeightTable& table) {
  const Tensor& tensor = constant.tensor;
  Derivation derivation = {.to = tensor.dtype()};
  std::int64_t count = 0;
  std::int64_t rows = tensor.element_count() / tensor.shape().back();
  for (const std::string& name : weights_in(*constant.origin)) {
    const auto found = table.values.find(name);
    if (found == table.values.end()) return std::nullopt;
    const Tensor& weight = found->second;
    if (count == 0) derivation.from = weight.dtype();
    if (weight.dtype() != derivation.from || bit_width(weight.dtype()) < 8 ||
        weight.element_count() == 0) {
      return std::nullopt;
    }
    count += weight.element_count();
    if (weight.element_count() % rows != 0) rows = 1;
    derivation.parts.emplace_back(bytes_of(weight), std::make_shared<Tensor>(weight));
  }
  if (count != tensor.element_count()) return std::nullopt;
  if (derivation.parts.size() == 1 && derivation.from == derivation.to) return std::nullopt;

  // Weights are merged along their first axis or along their last.
  if (are_equal(derivation.carry_out().view(), bytes_of(tensor))) return derivation;
  if (rows == 1 || derivation.parts.size() == 1) return std::nullopt;
  derivation.rows = rows;
  if (are_equal(derivation.carry_out().view(), bytes_of(tensor))) return derivation;
  return std::nullopt;
}

}  // namespace

Derivations find_derivations(const Graph& graph, const WeightTable& table) {
  Derivations found;
  std::set<const void*> seen;
  for_each_constant(graph, [&](const Constant& constant) {
    const std::string_view bytes = bytes_of(constant.tensor);
    if (!constant.origin || bit_width(constant.tensor.dtype()) < 8 ||
        bytes.size() < kSmallestDerived || !seen.insert(bytes.data()).second) {
      return;
    }
    if (std::optional<Derivation> derivation = derivation_of(constant, table)) {
      found[{bytes.data(), bytes.size()}] = *std::move(derivation);
    }
  });
  return found;
}

void point_into_constants(WeightTable& table, const Graph& graph) {
  for_each_constant(graph, [&](const Constant& constant) {
    std::string_view rest = bytes_of(constant.tensor);
    if (!constant.origin || rest.size() < kSmallestDerived) return;
    for (const std::string& name : weights_in(*constant.origin)) {
      const auto found = table.values.find(name);
      if (found == table.values.end()) return;
      Tensor& weight = found->second;
      if (weight.dtype() != constant.tensor.dtype() ||
          !are_equal(rest.substr(0, weight.byte_count()), bytes_of(weight))) {
        return;
      }
      if (weight.data<char>() != rest.data()) {
        weight = {weight.dtype(), weight.shape(), const_cast<char*>(rest.data()), Device::Host,
                  std::make_shared<Tensor>(constant.tensor)};
      }
      rest.remove_prefix(weight.byte_count());
    }
  });
}

}  // namespace offramp
