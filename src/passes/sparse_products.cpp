#include "passes/sparse_products.h"

#include <algorithm>

#include "fold/constants.h"
#include "ir/kinds.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

struct SparseMatrix {
  const Node* scatter;
  std::int64_t kept;  ///< The axis of the scatter's result that a product does not sum over.

  const Value* coordinates() const { return scatter->input(1); }
  const Value* values() const { return scatter->input(2); }
  const Shape& shape() const { return scatter->output()->shape(); }
  ops::ScatterNd op() const { return *scatter->op.as<ops::ScatterNd>(); }
};

/// What `x` is, but for leading extents of 1, if that is sparse. `kept` is 0 for its rows.
std::optional<SparseMatrix> find_sparse(const Value* x, std::int64_t kept) {
  for (; x->producer != nullptr && varies_only_in_last(x, 2); x = x->producer->input(0)) {
    const Node& node = *x->producer;
    if (node.op.as<ops::ScatterNd>()) {
      const bool fits = x->rank() == 2 && is_float(x->dtype()) && node.input(2)->rank() == 1 &&
                        node.input(1)->rank() == 2 &&
                        number_in(before_broadcasts(node.input(0))) == 0;
      return fits ? std::optional(SparseMatrix{&node, kept}) : std::nullopt;
    }
    const auto* transpose = node.op.as<ops::Transpose>();
    if (transpose != nullptr && x->rank() == 2 && transpose->order[0] == 1) {
      kept = 1 - kept;
    } else if (!keeps_matrices(x)) {
      break;
    }
  }
  return std::nullopt;
}

struct Entry {
  std::int64_t column;
  std::int64_t place;  ///< Among the values.
};

using Rows = std::vector<std::vector<Entry>>;

/// Nothing unless the coordinates are known, and mean that their values add up.
std::optional<Rows> rows_of(const SparseMatrix& matrix) {
  if (!matrix.coordinates()->constant || !is_static(matrix.shape())) return std::nullopt;
  const Dims shape = evaluate(matrix.shape());
  const Dims coordinates = elements<std::int64_t>(matrix.coordinates()->constant->tensor);
  if (coordinates.empty() || shape[matrix.kept] > kMaxExtent / 32) return std::nullopt;
  Rows rows(shape[matrix.kept]);
  for (std::int64_t place = 0; place < std::ssize(coordinates) / 2; ++place) {
    const std::span at(&coordinates[2 * place], 2);
    if (std::min(at[0], at[1]) < 0 || at[0] >= shape[0] || at[1] >= shape[1]) return std::nullopt;
    rows[at[matrix.kept]].push_back({at[1 - matrix.kept], place});
  }
  if (matrix.op().kind == ops::ScatterKind::Add) return rows;
  for (std::vector<Entry>& row : rows) {
    std::ranges::sort(row, {}, &Entry::column);
    if (std::ranges::adjacent_find(row, {}, &Entry::column) != row.end()) return std::nullopt;
  }
  return matrix.op().kind == ops::ScatterKind::Replace ? std::optional(rows) : std::nullopt;
}

/// The sums of a sparse matrix's rows with the slices of `x` along `axis`.
class Product {
 public:
  Product(Builder& b, const SparseMatrix& matrix, const Value* x, std::int64_t axis)
      : b_(b), matrix_(matrix), x_(x), axis_(axis) {}

  /// Rows of about one length form a dense table of columns. So each sum is a reduction of a
  /// gather, which needs no atomics and always gives the same bits.
  const Value* by_tables(const Rows& rows) const {
    constexpr std::size_t kFreePadding = 1 << 14;
    Dims order = axes_between(0, std::ssize(rows));
    std::ranges::stable_sort(order, std::greater(), [&](auto row) { return rows[row].size(); });
    std::erase_if(order, [&](std::int64_t row) { return rows[row].empty(); });
    Values sums;
    for (auto first = order.begin(), last = first; first != order.end(); first = last) {
      const std::size_t width = rows[*first].size();
      for (std::size_t entries = 0, padding = 0; last != order.end(); ++last) {
        entries += rows[*last].size();
        padding += width - rows[*last].size();
        if (padding > entries / 4 + kFreePadding) break;
      }
      sums.push_back(table_sums(rows, {first, last}, static_cast<std::int64_t>(width)));
    }
    Dims places(rows.size(), std::ssize(order));
    for (std::int64_t place = 0; place < std::ssize(order); ++place) places[order[place]] = place;
    if (order.size() < rows.size()) sums.push_back(zeros(1));
    return picked(b_.concat(sums, axis_), integers({std::ssize(rows)}, places));
  }

  const Value* by_scatter() const {
    const auto coordinate = [&](std::int64_t index) {
      return b_.slice(matrix_.coordinates(), 1, index, 1);
    };
    const Value* columns = b_.squeeze(coordinate(1 - matrix_.kept), {1});
    const Value* terms = b_.call(ops::Gather{axis_, matrix_.op().wraps}, {x_, columns});
    terms = b_.swap_axes(b_.mul(terms, stretching(matrix_.values())), 0, axis_);
    const Value* empty = b_.swap_axes(zeros(matrix_.shape()[matrix_.kept]), 0, axis_);
    return b_.swap_axes(b_.call(matrix_.op(), {empty, coordinate(matrix_.kept), terms}), 0, axis_);
  }

 private:
  const Value* table_sums(const Rows& rows, std::span<const std::int64_t> chosen,
                          std::int64_t width) const {
    Dims columns;
    Dims places;
    Dims is_entry;
    for (const std::int64_t row : chosen) {
      for (std::int64_t slot = 0; slot < width; ++slot) {
        const Entry& entry = rows[row][std::min(slot, std::ssize(rows[row]) - 1)];
        columns.push_back(entry.column);
        places.push_back(entry.place);
        is_entry.push_back(slot < std::ssize(rows[row]) ? 1 : 0);
      }
    }
    const Dims shape = {std::ssize(chosen), width};
    const Value* weights = b_.call(ops::Gather(), {matrix_.values(), integers(shape, places)});
    const Value* terms = b_.mul(picked(x_, integers(shape, columns)), stretching(weights));
    if (std::ranges::count(is_entry, 0) > 0) {
      terms =
          b_.select(stretching(b_.constant(make_tensor(DType::Bool, shape, is_entry))), terms, 0);
    }
    return b_.squeeze(b_.reduce(ops::ReduceKind::Sum, terms, {axis_ + 1}), {axis_ + 1});
  }

  const Value* integers(const Dims& shape, const Dims& values) const {
    return b_.constant(make_tensor(DType::Int32, shape, values));
  }

  const Value* picked(const Value* x, const Value* indices) const {
    return b_.call(ops::Gather{axis_, false}, {x, indices});
  }

  /// With an extent of 1 for each axis of `x` after the one that is summed over.
  const Value* stretching(const Value* factors) const {
    const std::int64_t rank = factors->rank();
    return b_.unsqueeze(factors, axes_between(rank, rank + x_->rank() - 1 - axis_));
  }

  const Value* zeros(const Size& rows) const {
    Shape shape = x_->shape();
    shape[axis_] = rows;
    return b_.full(shape, 0, x_->dtype());
  }

  Builder& b_;
  const SparseMatrix& matrix_;
  const Value* x_;
  std::int64_t axis_;
};

std::optional<Values> multiply(Builder& plain, const Node& node) {
  if (!is_one_of<ops::MatMul, ops::Linear>(node)) return std::nullopt;
  Builder b(plain.graph(), fold_constants);
  b.set_source(plain.source());
  const bool is_linear = node.op.as<ops::Linear>() != nullptr;
  std::optional<SparseMatrix> matrix = find_sparse(node.input(1), is_linear ? 0 : 1);
  const Value* x = node.input(0);
  std::int64_t axis = x->rank() - 1;
  if (!matrix) {
    matrix = find_sparse(node.input(0), 0);
    x = is_linear ? b.with_rank(b.swap_axes(node.input(1), 0, 1), x->rank()) : node.input(1);
    axis = x->rank() - 2;
  }
  if (!matrix) return std::nullopt;
  const Size entries = matrix->values()->shape()[0];
  if (b.symbols().known_at_most(product(matrix->shape()), entries * 4)) return std::nullopt;
  const Product sums(b, *matrix, x, axis);
  if (const std::optional<Rows> rows = rows_of(*matrix)) return Values{sums.by_tables(*rows)};
  if (matrix->op().kind != ops::ScatterKind::Add) return std::nullopt;
  return Values{sums.by_scatter()};
}

}  // namespace

bool has_sparse_operand(const Node& node) {
  return is_one_of<ops::MatMul, ops::Linear>(node) &&
         (find_sparse(node.input(0), 0) || find_sparse(node.input(1), 0));
}

Graph multiply_sparsely(const Graph& graph) { return rewrite(graph, multiply); }

}  // namespace offramp::passes
