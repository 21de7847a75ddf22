// Operators that go along one axis in order: sorts, searches, and running sums and extremes.

#include "ops/sorting.h"

#include <cmath>

#include "import/torch/operators/pointwise.h"
#include "import/torch/operators/promotion.h"
#include "import/torch/operators/term.h"
#include "ops/indexing.h"
#include "ops/movement.h"

namespace offramp::torch {
namespace {

using ops::ReduceKind;

/// The input as lines along `dim`. A tensor of rank 0 is one line of one element.
struct Lines {
  Lines(Builder& b, Call& call, std::int64_t default_dim = -1)
      : x(call.self()), rank(x->rank()), axis(call.axis("dim", rank, default_dim)) {
    if (rank == 0) x = b.reshape(x, {1});
  }

  /// For an operator that takes all the elements as one line when it is given no `dim`.
  static Lines or_flat(Builder& b, Call& call) {
    Lines lines(b, call, 0);
    if (!call.has("dim")) lines.x = b.reshape(lines.x, {product(lines.x->shape())});
    return lines;
  }

  const Size& length() const { return x->shape()[axis]; }
  const Value* positions(Builder& b) const {
    return b.along_axis(b.iota(length()), axis, x->rank());
  }

  /// Results whose lines are still there.
  Values restored(Builder& b, Values results) const {
    for (const Value*& result : results) {
      if (rank == 0) result = b.reshape(result, {});
    }
    return results;
  }

  /// Results with one element for each line.
  Values reduced(Builder& b, Call& call, Values results) const {
    const bool keeps_axis = call.flag("keepdim") && rank > 0;
    for (const Value*& result : results) {
      result = keeps_axis ? b.with_rank(result, rank) : b.squeeze(result, {axis});
    }
    return results;
  }

  const Value* x;
  std::int64_t rank;
  std::int64_t axis;
};

Values top_k(Builder& b, const Lines& lines, const Size& k, bool largest) {
  const DType dtype = lines.x->dtype();
  const Value* keys = dtype == DType::Bool ? b.cast(lines.x, DType::Int32) : lines.x;
  const Values results = b.apply(ops::TopK{lines.axis, k, largest}, {keys});
  return {b.cast(results[0], dtype), results[1]};
}

Values sort(Builder& b, Call& call, std::int64_t default_dim) {
  call.ignore("stable");  // It always is.
  const Lines lines(b, call, default_dim);
  return lines.restored(b, top_k(b, lines, lines.length(), call.flag("descending")));
}

Values topk(Builder& b, Call& call) {
  call.ignore("sorted");  // It always is.
  const Lines lines(b, call);
  // Of a tensor of rank 0, PyTorch gives its element even if none is asked for.
  const Size k = call.size("k");
  return lines.restored(b, top_k(b, lines, lines.rank == 0 ? 1 : k, call.flag("largest", true)));
}

Values kth_value(Builder& b, Call& call) {
  const Lines lines(b, call);
  const Size k = call.size("k");
  Values results = top_k(b, lines, k, /*largest=*/false);
  for (const Value*& result : results) result = b.slice(result, lines.axis, k - 1, 1);
  return lines.reduced(b, call, results);
}

/// The lower of two middle elements. Unless NaN is skipped, it is the median of any line with one.
Importers::Importer median(bool skips_nan) {
  return [skips_nan](Builder& b, Call& call) {
    const Lines lines = Lines::or_flat(b, call);
    if (lines.length() == 0 && !call.has("dim")) {
      require(is_float(lines.x->dtype()), "the median of no integers is not defined");
      return Values{b.scalar(NAN, lines.x->dtype())};
    }
    // NaN is sorted last, so the count of numbers is also the place of the first NaN.
    const Term count = (~Term(b, lines.x).is_nan()).to(DType::Int64).sum({lines.axis});
    Term place = maximum(count - 1, 0) / 2;
    if (!skips_nan) place = where(count < Term(b, b.size(lines.length())), count, place);
    Values results = top_k(b, lines, lines.length(), /*largest=*/false);
    if (!call.has("dim")) results.pop_back();
    for (const Value*& result : results) {
      result = b.call(ops::GatherElements{lines.axis}, {result, place.value()});
    }
    return lines.reduced(b, call, results);
  };
}

SingleImporter arg_extreme(ReduceKind kind) {
  return [kind](Builder& b, Call& call) {
    const Lines lines = Lines::or_flat(b, call);
    return lines.reduced(b, call, {ops::arg_extreme(b, kind, lines.x, lines.axis)})[0];
  };
}

Importers::Importer extreme_with_index(ReduceKind kind) {
  return [kind](Builder& b, Call& call) {
    const Lines lines(b, call);
    return lines.reduced(
        b, call,
        {b.reduce(kind, lines.x, {lines.axis}), ops::arg_extreme(b, kind, lines.x, lines.axis)});
  };
}

const Value* search(Builder& b, Call& call, const char* sequence_name) {
  call.ignore("out_int32");
  const Promotion in(b, call, {sequence_name, "self"});
  const Value* sequence = in.narrow(0);
  require(sequence->rank() > 0, "it cannot search a tensor of rank 0");
  const std::int64_t axis = sequence->rank() - 1;
  if (const Value* order = call.optional_tensor("sorter")) {
    sequence = b.call(ops::GatherElements{axis}, {sequence, order});
  }
  const std::string side = call.text("side", "left");
  require(side == "left" || side == "right", "the side {} is unknown", in_quotes(side));
  const bool after_equals = call.flag("right") || side == "right";
  return b.cast(ops::search_sorted(b, sequence, in.narrow(1), after_equals), call.result_dtype());
}

SingleImporter cumulative(ReduceKind kind) {
  return [kind](Builder& b, Call& call) {
    call.ignore("dtype");
    const Lines lines(b, call);
    const Value* x = b.cast(lines.x, call.result_dtype());
    return lines.restored(b, {b.call(ops::Cumulative{kind, lines.axis}, {x})})[0];
  };
}

/// For each position, the element `distance` before it, or the first if there is none.
Term earlier(Builder& b, const Lines& lines, const Term& x, std::int64_t distance) {
  Shape before(lines.x->rank(), 0);
  Shape after = before;
  before[lines.axis] = distance;
  after[lines.axis] = -distance;
  return {b, ops::pad(b, x.value(), before, after, ops::PadMode::Edge)};
}

/// The distances of a scan, in which each step doubles the number of elements that every position
/// has taken in. TensorRT's time to build such a chain grows steeply with its length.
Dims scan_distances(Builder& b, const Lines& lines) {
  constexpr std::int64_t kMaxLength = 4096;
  require(b.symbols().known_at_most(lines.length(), kMaxLength),
          "its dim may have at most {} elements, but has {}\n"
          "  hint: if that size is dynamic, give it a maximum",
          kMaxLength, lines.length());
  Dims distances;
  for (std::int64_t reach = 1; reach <= ops::highest_bit(b, lines.length() - 1); reach *= 2) {
    distances.push_back(reach);
  }
  return distances;
}

Importers::Importer running_extreme(ReduceKind kind) {
  return [kind](Builder& b, Call& call) {
    const Lines lines(b, call);
    Term best(b, lines.x);
    Term index(b, b.broadcast(lines.positions(b), lines.x->shape()));
    for (const std::int64_t reach : scan_distances(b, lines)) {
      const Term rival = earlier(b, lines, best, reach);
      const Term stays = best.is_nan() | (kind == ReduceKind::Max ? best >= rival : best <= rival);
      best = where(stays, best, rival);
      index = where(stays, index, earlier(b, lines, index, reach));
    }
    return lines.restored(b, {best.value(), index.value()});
  };
}

const Value* running_log_sum_exp(Builder& b, Call& call) {
  const Lines lines(b, call);
  const Term position(b, lines.positions(b));
  Term total(b, b.widen(lines.x));
  for (const std::int64_t reach : scan_distances(b, lines)) {
    const Term joined = log_add_exp(total, earlier(b, lines, total, reach));
    total = where(position < static_cast<double>(reach), total, joined);
  }
  return lines.restored(b, {total.to(lines.x->dtype()).value()})[0];
}

}  // namespace

void add_sorting(Importers& table) {
  table.add("sort", [](Builder& b, Call& call) { return sort(b, call, -1); });
  table.add("argsort", [](Builder& b, Call& call) { return sort(b, call, -1)[1]; });
  table.add("msort", [](Builder& b, Call& call) { return sort(b, call, 0)[0]; });
  table.add("topk", topk);
  table.add("kthvalue", kth_value);
  table.add("median", median(/*skips_nan=*/false));
  table.add("nanmedian", median(/*skips_nan=*/true));

  table.add("argmax", arg_extreme(ReduceKind::Max));
  table.add("argmin", arg_extreme(ReduceKind::Min));
  table.add("max.dim", extreme_with_index(ReduceKind::Max));
  table.add("min.dim", extreme_with_index(ReduceKind::Min));
  table.add("bucketize", [](Builder& b, Call& call) { return search(b, call, "boundaries"); });
  table.add("searchsorted",
            [](Builder& b, Call& call) { return search(b, call, "sorted_sequence"); });

  table.add("cumsum", cumulative(ReduceKind::Sum));
  table.add("cumprod", cumulative(ReduceKind::Product));
  table.add("cummax", running_extreme(ReduceKind::Max));
  table.add("cummin", running_extreme(ReduceKind::Min));
  add_aliases(table, {"logcumsumexp", "_logcumsumexp"}, running_log_sum_exp);
}

}  // namespace offramp::torch
