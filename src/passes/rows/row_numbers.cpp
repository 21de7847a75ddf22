#include "passes/rows/row_numbers.h"

#include <algorithm>

#include "ops/movement.h"
#include "ops/sizes.h"
#include "passes/patterns.h"
#include "passes/rows/rules.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

constexpr int kMaxValues = 64;

/// Integers that are `step` times the number of their row, plus offsets that all rows share.
struct Numbering {
  Size step;
  Size least;
  Size greatest;
};

std::optional<Numbering> numbering_in(const Tensor& tensor, const std::optional<RowAxis>& rows,
                                      const Batch& batch) {
  std::vector<std::int64_t> offsets = elements<std::int64_t>(tensor);
  const auto is_small = [](std::int64_t n) { return n >= -kMaxExtent && n <= kMaxExtent; };
  if (offsets.empty() || !std::ranges::all_of(offsets, is_small)) return std::nullopt;
  std::int64_t step = 0;
  if (rows) {
    const Dims after(tensor.shape().begin() + rows->axis + 1, tensor.shape().end());
    const std::int64_t run = rows->inner.constant() * element_count(after);
    const std::int64_t count = batch.rows().constant();
    step = offsets[run] - offsets[0];
    for (std::int64_t at = 0; at < std::ssize(offsets); ++at)
      offsets[at] -= at / run % count * step;
    if (!batch.has_equal_rows(make_tensor(DType::Int64, tensor.shape(), offsets), *rows)) {
      return std::nullopt;
    }
  }
  return Numbering{step, std::ranges::min(offsets), std::ranges::max(offsets)};
}

class Numberings {
 public:
  explicit Numberings(const Batch& batch) : batch_(batch) {}

  std::optional<Numbering> of(const Claim& claim) {
    const Value* x = claim.value;
    const bool is_wide = x->dtype() == DType::Int64 || x->dtype() == DType::Int32;
    if (++visited_ > kMaxValues || !is_wide || !batch_.fits(claim)) return std::nullopt;
    if (x->constant) return numbering_in(x->constant->tensor, claim.rows, batch_);
    if (const auto* op = produced_by<ops::Iota>(x)) {
      if (!claim.rows) return Numbering{0, 0, op->count - 1};
      const Size& inner = claim.rows->inner;
      if (op->count == batch_.rows() * inner) return Numbering{inner, 0, inner - 1};
    }
    const std::optional<Claims> operands = x->producer ? premises(claim, batch_) : std::nullopt;
    return operands ? computed(*x->producer, *operands) : std::nullopt;
  }

 private:
  std::optional<Numbering> computed(const Node& node, const Claims& operands) {
    if (const auto* op = node.op.as<ops::Sizes>(); op != nullptr && op->values.size() == 1) {
      return Numbering{0, op->values[0], op->values[0]};
    }
    if (shows_all(node.op) || node.op.as<ops::Cast>()) {
      return of(operands[0]);
    }
    const bool adds = is<ops::Binary>(node, ops::BinaryKind::Add);
    if (!adds && !is<ops::Binary>(node, ops::BinaryKind::Mul)) return std::nullopt;
    std::optional<Numbering> x = of(operands[0]);
    std::optional<Numbering> y = of(operands[1]);
    if (!x || !y) return std::nullopt;
    if (adds) return Numbering{x->step + y->step, x->least + y->least, x->greatest + y->greatest};
    const auto is_factor = [&](const Numbering& n) {
      return n.step == 0 && n.least == n.greatest && batch_.symbols().known_at_most(0, n.least);
    };
    if (is_factor(*x)) std::swap(*x, *y);
    if (!is_factor(*y)) return std::nullopt;
    return Numbering{x->step * y->least, x->least * y->least, x->greatest * y->least};
  }

  const Batch& batch_;
  int visited_ = 0;
};

/// How much of an axis of that `extent` each row has, if `numbering` stays within it.
std::optional<Size> own_length(const std::optional<Numbering>& numbering, const Size& extent,
                               const Batch& batch) {
  if (!numbering) return std::nullopt;
  const auto& [step, least, greatest] = *numbering;
  const bool is_within = extent == batch.rows() * step && batch.symbols().known_at_most(0, least) &&
                         batch.symbols().known_at_most(greatest + 1, step);
  return is_within ? std::optional(step) : std::nullopt;
}

Tensor column_of(const Tensor& coordinates, std::int64_t column) {
  const std::vector<std::int64_t> all = elements<std::int64_t>(coordinates);
  Dims shape = coordinates.shape();
  const std::int64_t depth = std::exchange(shape.back(), 1);
  std::vector<std::int64_t> picked;
  for (std::int64_t at = column; at < std::ssize(all); at += depth) picked.push_back(all[at]);
  return make_tensor(DType::Int64, shape, picked);
}

std::optional<OwnCoordinate> among_constants(const Claim& indices, std::span<const Size> extents,
                                             const Batch& batch) {
  const Tensor& coordinates = indices.value->constant.value().tensor;
  std::optional<OwnCoordinate> found;
  for (std::int64_t axis = 0; axis < coordinates.shape().back(); ++axis) {
    const auto numbering = numbering_in(column_of(coordinates, axis), indices.rows, batch);
    if (numbering && numbering->step == 0) continue;
    const std::optional<Size> length = own_length(numbering, extents[axis], batch);
    if (found || !length) return std::nullopt;
    found = {{axis, *length}, {}};
  }
  return found;
}

}  // namespace

std::optional<OwnCoordinate> find_own_coordinate(const Claim& indices, bool has_coordinates,
                                                 std::span<const Size> extents,
                                                 const Batch& batch) {
  const Value* x = indices.value;
  if (!batch.fits(indices)) return std::nullopt;
  Values parts = {x};
  if (has_coordinates) {
    if (x->constant) return among_constants(indices, extents, batch);
    const auto* concat = produced_by<ops::Concat>(x);
    if (concat != nullptr && concat->axis == x->rank() - 1) parts = x->producer->inputs;
  }
  std::int64_t axis = 0;
  for (auto part = parts.begin(); part != parts.end(); ++part) {
    const std::int64_t width = has_coordinates ? (*part)->shape().back().constant() : 1;
    const auto numbering = width == 1 ? Numberings(batch).of({*part, indices.rows}) : std::nullopt;
    if (const auto length =
            numbering ? own_length(numbering, extents[axis], batch) : std::nullopt) {
      parts.erase(part);
      OwnCoordinate found = {{axis, *length}, {}};
      for (const Value* other : parts) found.others.push_back({other, indices.rows});
      return found;
    }
    axis += width;
  }
  return std::nullopt;
}

}  // namespace offramp::passes
