// A model sorts its pairs of a token and an expert, so that each expert's rows are neighbours, and
// at the end puts them back. If all that lies between treats each row by itself, the order of the
// rows makes no difference to it, and it can as well be done on rows that were never moved.

#include <algorithm>
#include <map>

#include "ir/kinds.h"
#include "ops/experts.h"
#include "ops/histogram.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/sorting.h"
#include "passes/experts/experts.h"
#include "passes/patterns.h"
#include "passes/replace.h"
#include "passes/rewrite.h"
#include "passes/rows/rules.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)

constexpr std::size_t kMaxValues = 256;

/// Looks through reshapes, and through casts that keep any count or index.
const Value* numbers_of(const Value* x) {
  x = before_reshapes(x);
  const bool is_cast = produced_by<ops::Cast>(x) && bit_width(x->dtype()) >= 32 &&
                       (is_integer(x->producer->input(0)->dtype()) || is_integer(x->dtype()));
  return is_cast ? numbers_of(x->producer->input(0)) : x;
}

/// The node, if `x` is the order that sorts a whole vector of integers.
const Node* sort_behind(const Value* x) {
  const auto* op = produced_by<ops::TopK>(x);
  if (op == nullptr || op->largest || x->rank() != 1 || x != x->producer->output(1)) return nullptr;
  const Value* keys = x->producer->input(0);
  return is_integer(keys->dtype()) && keys->shape() == x->shape() ? x->producer : nullptr;
}

/// Indices that give each sorted row the place that it came from, divided by `run`.
struct Origins {
  const Node* sort = nullptr;
  std::int64_t run = 1;

  static std::optional<Origins> in(const Value* indices) {
    if (indices->rank() == 0) return std::nullopt;
    const Size& rows = indices->shape()[0];
    if (produced_by<ops::Broadcast>(indices)) indices = indices->producer->input(0);
    if (indices->shape()[0] != rows || product(indices->shape()) != rows) return std::nullopt;
    indices = numbers_of(indices);
    double run = 1;
    const Value* dividend = nullptr;
    if (is_integer(indices->dtype()) &&
        (binary(ops::BinaryKind::FloorDiv, any(dividend), number(run)) ||
         binary(ops::BinaryKind::Div, any(dividend), number(run)))(indices)) {
      indices = numbers_of(dividend);
    }
    const Node* sort = sort_behind(indices);
    if (sort == nullptr || run < 1 || run > kMaxExtent) return std::nullopt;
    return Origins{sort, static_cast<std::int64_t>(run)};
  }

  /// Whether each row of `data` stands for one run of `rows`.
  bool span(const Value* data, const Value* rows) const {
    return data->rank() == rows->rank() &&
           end_alike(data->shape(), rows->shape(), data->rank() - 1) &&
           data->shape()[0] * run == rows->shape()[0];
  }

  /// The shape of `data`, with an axis of that extent after its first.
  static Shape with_runs(const Value* data, const Size& extent) {
    Shape shape = data->shape();
    shape.insert(shape.begin() + 1, extent);
    return shape;
  }
};

/// Whether the node is a gather or a scatter of whole rows, or of elements along their axis.
bool picks_rows(const Node& node) {
  const std::optional<Indexing> how = node.op.facts().indexing;
  if (!how || how->operand != 1 || how->axis != 0) return false;
  return !how->has_coordinates || node.input(1)->shape().back() == 1;
}

/// Computes values whose rows are sorted once more, with their rows in the first order.
class Unsorter {
 public:
  Unsorter(Builder& b, const Node& sort)
      : b_(b), sort_(sort), keys_(sort.input(0)), batch_(b.graph(), keys_->shape()[0]) {}

  /// Null if some node may mix rows, or if there is no product of experts among them.
  const Value* unsorted(const Value* x) {
    const Claim claim = {x, RowAxis()};
    return study(claim) && has_experts_ ? rebuilt(claim) : nullptr;
  }

 private:
  struct Step {
    RowAxis rows;
    Claims operands = {};
    const Value* result = nullptr;
  };

  bool study(const Claim& claim) {
    const Value* x = claim.value;
    if (!claim.rows) return true;
    if (const auto known = steps_.find(x); known != steps_.end()) {
      return known->second.rows == claim.rows;
    }
    if (steps_.size() == kMaxValues || !batch_.fits(claim)) return false;
    const std::optional<Claims> operands = premises_of(claim);
    if (!operands) return false;
    steps_[x] = {*claim.rows, *operands};
    return std::ranges::all_of(*operands, [&](const Claim& operand) { return study(operand); });
  }

  /// A claim for each operand, or none at all for a value that rows start from.
  std::optional<Claims> premises_of(const Claim& claim) {
    const Value* x = claim.value;
    const Node* node = x->producer;
    if (x->constant && batch_.has_equal_rows(x->constant->tensor, claim.rows.value()))
      return Claims();
    if (node == nullptr || !node->bodies.empty()) return std::nullopt;
    if (claim.rows == RowAxis() && (x == sort_.output(0) || origins_of(*node))) return Claims();
    if (node->op.as<ops::GroupedLinear>()) {
      has_experts_ = true;
      if (claim.rows != RowAxis() || !are_sorted_groups(node->input(2))) return std::nullopt;
      return Claims{{node->input(0), RowAxis()}, {node->input(1)}};
    }
    const auto is_key = [&](const Value* y) { return numbers_of(y) == sort_.output(0); };
    if (node->op.as<ops::Compare>() && std::ranges::any_of(node->inputs, is_key)) {
      expects_strays_ = true;
    }
    std::optional<Claims> found = premises(claim, batch_);
    const auto has_one_claim = [&](const Value* input) {
      const auto first = std::ranges::find(found.value(), input, &Claim::value);
      const auto agrees = [&](const Claim& other) {
        return other.value != input || other.rows == first->rows;
      };
      return first != found.value().end() && std::ranges::all_of(found.value(), agrees);
    };
    const bool is_clear =
        found && node->outputs.size() == 1 && std::ranges::all_of(node->inputs, has_one_claim);
    return is_clear ? found : std::nullopt;
  }

  /// For the gather that sorts the rows of its data, and perhaps repeats them.
  std::optional<Origins> origins_of(const Node& node) const {
    if (!picks_rows(node) || node.inputs.size() != 2) return std::nullopt;
    const std::optional<Origins> origins = Origins::in(node.input(1));
    const bool fits =
        origins && origins->sort == &sort_ && origins->span(node.input(0), node.output());
    return fits ? origins : std::nullopt;
  }

  /// Whether group i ends after the last key that is i.
  bool are_sorted_groups(const Value* ends) const {
    const Value* sums = numbers_of(ends);
    const auto* running = produced_by<ops::Cumulative>(sums);
    if (running == nullptr || running->kind != ops::ReduceKind::Sum || running->exclusive ||
        running->reverse || sums->rank() != 1) {
      return false;
    }
    const Value* counts = numbers_of(sums->producer->input(0));
    const auto* histogram = produced_by<ops::Histogram>(counts);
    if (histogram == nullptr || histogram->low != 0) return false;
    const auto bins = static_cast<double>(histogram->bins);
    const Value* counted = numbers_of(counts->producer->input(0));
    return (histogram->high == bins || histogram->high == bins - 1) &&
           (counted == sort_.output(0) || counted == numbers_of(keys_));
  }

  const Value* rebuilt(const Claim& claim) {
    if (!claim.rows || claim.value->constant) return claim.value;
    Step& step = steps_.at(claim.value);
    if (step.result == nullptr) step.result = rebuilt(*claim.value->producer, step.operands);
    return step.result;
  }

  const Value* rebuilt(const Node& node, const Claims& claims) {
    if (&node == &sort_) return keys_;
    Values operands;
    for (const Value* input : node.inputs) {
      const auto claim = std::ranges::find(claims, input, &Claim::value);
      operands.push_back(claim != claims.end() ? rebuilt(*claim) : input);
    }
    b_.set_source(node.source);
    if (const std::optional<Origins> origins = origins_of(node); origins && claims.empty()) {
      const Value* runs = b_.unsqueeze(operands[0], {1});
      return b_.reshape(b_.broadcast(runs, Origins::with_runs(operands[0], origins->run)),
                        node.output()->shape());
    }
    if (!node.op.as<ops::GroupedLinear>()) return b_.apply(node.op, operands).at(0);
    return ops::linear_by_row(b_, operands[0], operands[1], keys_, expects_strays_);
  }

  Builder& b_;
  const Node& sort_;
  const Value* keys_;
  Batch batch_;
  std::map<const Value*, Step> steps_;
  bool has_experts_ = false;

  /// Whether the model looks for rows that are for no expert here, which are otherwise a fault.
  bool expects_strays_ = false;
};

/// `data[order] = rows`, or the sum of each token's rows.
struct ScatteredBack : Replacement {
  std::optional<Origins> origins = std::nullopt;
  ops::ScatterKind kind = ops::ScatterKind::Replace;
  const Value* data = nullptr;
  const Value* rows = nullptr;

  Pattern pattern() {
    const auto is_scatter = [this](const Value* x) {
      if (const auto* op = produced_by<ops::ScatterNd>(x)) kind = op->kind;
      if (const auto* op = produced_by<ops::ScatterElements>(x)) kind = op->kind;
      return is_one_of<ops::ScatterNd, ops::ScatterElements>(*x->producer) &&
             picks_rows(*x->producer);
    };
    const auto goes_back = [this](const Value* x) {
      return (origins = Origins::in(x)).has_value();
    };
    return where(is_scatter) && made_from({any(data), where(goes_back), any(rows)});
  }

  const Value* replace(Builder& b, const Value* matched) const {
    const auto& [sort, run] = origins.value();
    const bool adds = kind == ops::ScatterKind::Add;
    const bool replaces = kind == ops::ScatterKind::Replace && run == 1;
    if (!(adds || replaces) || !origins.value().span(data, rows)) return nullptr;
    const Value* unsorted = Unsorter(b, *sort).unsorted(rows);
    if (unsorted == nullptr || replaces) return unsorted;
    b.set_source(matched->producer->source);
    const Value* runs = b.reshape(unsorted, Origins::with_runs(data, run));
    return b.add(data, b.squeeze(b.reduce(ops::ReduceKind::Sum, runs, {1}), {1}));
  }
};

/// The sort whose order the vector `x` undoes.
const Node* sort_undone_by(const Value* x) {
  if (const Node* second = sort_behind(x)) return sort_behind(numbers_of(second->input(0)));
  const auto* nd = produced_by<ops::ScatterNd>(x);
  const auto* each = produced_by<ops::ScatterElements>(x);
  if (x->rank() != 1 || (!nd && !each) ||
      (nd ? nd->kind : each->kind) != ops::ScatterKind::Replace) {
    return nullptr;
  }
  const Node* sort = sort_behind(numbers_of(x->producer->input(1)));
  const bool is_inverse = sort != nullptr && sort->input(0)->shape() == x->shape() &&
                          is_range(numbers_of(x->producer->input(2)));
  return is_inverse ? sort : nullptr;
}

/// `rows[inverse of the order]`
struct GatheredBack : Replacement {
  const ops::Gather* gather = nullptr;
  const Node* sort = nullptr;
  const Value* rows = nullptr;

  Pattern pattern() {
    const auto undoes = [this](const Value* x) {
      return (sort = sort_undone_by(numbers_of(x))) != nullptr;
    };
    return op(gather, any(rows), where(undoes));
  }

  const Value* replace(Builder& b, const Value* matched) const {
    if (gather->axis != 0 || rows->shape()[0] != sort->input(0)->shape()[0]) return nullptr;
    const Value* unsorted = Unsorter(b, *sort).unsorted(rows);
    return unsorted != nullptr ? b.reshape(unsorted, matched->shape()) : nullptr;
  }
};

}  // namespace

Graph remove_sorts_by_expert(const Graph& graph, const Options& options) {
  const auto is_grouped = [](const Node& node) { return is_one_of<ops::GroupedLinear>(node); };
  if (!any_node(graph, is_grouped)) return graph.share();
  return replace_matches<ScatteredBack, GatheredBack>(graph, options);
}

}  // namespace offramp::passes
