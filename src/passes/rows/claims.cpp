#include "passes/rows/claims.h"

#include <algorithm>

#include "tensor/elements.h"

namespace offramp::passes {

Batch::Batch(const Graph& graph, Size rows) : symbols_(graph.symbols()), rows_(std::move(rows)) {
  for (const Value* input : graph.inputs()) {
    for (const Size& extent : input->shape()) extent.collect_symbols(fixed_);
  }
  std::set<std::string> varying;
  rows_.collect_symbols(varying);
  for (const std::string& name : varying) fixed_.erase(name);
}

bool Batch::is_fixed(const Size& size) const {
  std::set<std::string> names;
  size.collect_symbols(names);
  return std::ranges::includes(fixed_, names);
}

std::optional<Size> Batch::quotient(const Size& size, const Size& part) const {
  if (part == 0) return std::nullopt;
  const Size whole = floor_div(size, part);
  return is_fixed(whole) && whole * part == size ? std::optional(whole) : std::nullopt;
}

bool Batch::fits(const Claim& claim) const {
  Shape others = claim.value->shape();
  if (const auto& rows = claim.rows) {
    if (rows->axis < 0 || rows->axis >= claim.value->rank()) return false;
    if (!quotient(others[rows->axis], rows_ * rows->inner)) return false;
    others[rows->axis] = rows->inner;
  }
  return std::ranges::all_of(others, [&](const Size& extent) { return is_fixed(extent); });
}

bool Batch::has_equal_rows(const Tensor& tensor, const RowAxis& rows) const {
  const Tensor whole = bit_width(tensor.dtype()) < 8 ? unpacked(tensor) : tensor;
  const std::string_view bytes = bytes_of(whole);
  if (bytes.empty()) return true;
  const Dims after(whole.shape().begin() + rows.axis + 1, whole.shape().end());
  const std::size_t run = byte_count(whole.dtype(), after) * rows.inner.constant();
  for (std::size_t index = 1; index < bytes.size() / run; ++index) {
    const bool follows_a_row = index % rows_.constant() != 0;
    if (follows_a_row && bytes.substr(index * run, run) != bytes.substr((index - 1) * run, run)) {
      return false;
    }
  }
  return true;
}

}  // namespace offramp::passes
