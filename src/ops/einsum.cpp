#include "ops/einsum.h"

#include <algorithm>
#include <string>

namespace offramp::ops {
namespace {

/// One character for each axis: a letter, or a smaller code for an axis of the ellipsis.
using Labels = std::string;

constexpr std::string_view kEllipsis = "...";
constexpr std::int64_t kMaxEllipsisRank = 'A';

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels common(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return has(others, label); });
  return labels;
}

/// The codes count from the end, so that ellipses of different ranks align as in broadcasting.
Labels ellipsis_labels(std::int64_t rank) {
  require(rank <= kMaxEllipsisRank, "an ellipsis stands for too many axes");
  Labels labels;
  while (rank > 0) labels += static_cast<char>(--rank);
  return labels;
}

Labels parse_term(std::string text, std::int64_t ellipsis_rank) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const std::size_t dots = text.find(kEllipsis);
  if (dots != std::string::npos) text.erase(dots, kEllipsis.size());
  require(std::ranges::all_of(text, is_letter),
          "a term of the equation may hold only letters and one ellipsis");
  return dots != std::string::npos ? text.insert(dots, ellipsis_labels(ellipsis_rank)) : text;
}

struct Term {
  const Value* value;
  Labels labels;

  std::int64_t axis(char label) const { return static_cast<std::int64_t>(labels.find(label)); }

  Shape extents(const Labels& wanted) const {
    Shape shape;
    for (const char label : wanted) {
      shape.push_back(has(labels, label) ? value->shape()[axis(label)] : 1);
    }
    return shape;
  }
};

struct Equation {
  std::vector<Term> inputs;
  Labels output;
};

Equation parse(std::string text, const Values& operands) {
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow) + ',';
  const std::size_t count = std::ranges::count(left, ',');
  require(count == operands.size(), "the equation has {} for {}", counted(count, "term"),
          counted(operands.size(), "operand"));

  Equation equation;
  Labels all;
  std::int64_t ellipsis_rank = 0;
  std::size_t start = 0;
  for (const Value* operand : operands) {
    const std::string term = left.substr(start, left.find(',', start) - start);
    start += term.size() + 1;
    const std::int64_t unnamed = operand->rank() - std::ssize(parse_term(term, 0));
    const Labels labels = parse_term(term, unnamed);
    require(std::ssize(labels) == operand->rank(), "the term {} does not fit {}", in_quotes(term),
            operand->type);
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    all += labels;
    equation.inputs.push_back({operand, labels});
  }

  Labels& output = equation.output;
  if (arrow == std::string::npos) {
    output = ellipsis_labels(ellipsis_rank);
    for (char label = 'A'; label <= 'z'; ++label) {
      if (std::ranges::count(all, label) == 1) output += label;
    }
    return equation;
  }
  output = parse_term(text.substr(arrow + 2), ellipsis_rank);
  for (const char label : output) {
    require(has(all, label) && std::ranges::count(output, label) == 1,
            "the result's label {} is repeated, or is in no operand", in_quotes({&label, 1}));
  }
  return equation;
}

/// The term's axes in the order of `labels`, which must name them all.
const Value* arranged(Builder& b, const Term& term, const Labels& labels) {
  Axes order;
  for (const char label : common(labels, term.labels)) order.push_back(term.axis(label));
  return b.transpose(term.value, order);
}

/// Takes diagonals until no label is repeated.
Term diagonal(Builder& b, const Term& term) {
  const Labels& labels = term.labels;
  for (std::size_t second = 0; second < labels.size(); ++second) {
    const std::int64_t first = term.axis(labels[second]);
    if (std::cmp_equal(first, second)) continue;
    const Size extent = b.symbols().unify(term.value->shape()[first], term.value->shape()[second],
                                          "the extents of axes with one label");
    Axes order;
    Labels rest;
    Shape flat;
    for (std::int64_t axis = 0; axis < std::ssize(labels); ++axis) {
      if (axis == first || std::cmp_equal(axis, second)) continue;
      order.push_back(axis);
      rest += labels[axis];
      flat.push_back(term.value->shape()[axis]);
    }
    order.insert(order.end(), {first, static_cast<std::int64_t>(second)});
    flat.push_back(extent * extent);
    const Value* squares = b.reshape(b.transpose(term.value, order), flat);
    return diagonal(
        b, {b.slice(squares, std::ssize(rest), 0, extent, extent + 1), rest + labels[second]});
  }
  return term;
}

/// Sums over every label that is not `needed`.
Term summed(Builder& b, const Term& term, const Labels& needed) {
  Axes axes;
  for (const char label : without(term.labels, needed)) {
    if (term.extents({label})[0] != 1) axes.push_back(term.axis(label));
  }
  const Labels kept = common(term.labels, needed);
  return {b.reshape(b.reduce(ReduceKind::Sum, term.value, axes), term.extents(kept)), kept};
}

/// The labels of `term`, less those on which one of the two stretches to meet the other.
Labels matched(Builder& b, const Term& term, const Term& other) {
  Labels labels;
  for (const char label : common(term.labels, other.labels)) {
    const Size own = term.extents({label})[0];
    const Size theirs = other.extents({label})[0];
    if (own != theirs && (own == 1 || theirs == 1)) continue;
    b.symbols().unify(own, theirs, "the extents of axes with one label");
    labels += label;
  }
  return labels;
}

Term contract(Builder& b, Term left, Term right, const Labels& needed) {
  const Labels inner = without(matched(b, left, right), needed);
  left = summed(b, left, needed + inner);
  right = summed(b, right, needed + inner);
  const Labels batch = without(common(left.labels, right.labels), inner);
  const Labels rows = without(left.labels, right.labels);
  const Labels columns = without(right.labels, left.labels);
  const Labels labels = batch + rows + columns;
  if (inner.empty()) {
    const Value* x = b.reshape(arranged(b, left, labels), left.extents(labels));
    return {b.mul(x, b.reshape(arranged(b, right, labels), right.extents(labels))), labels};
  }

  const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    Shape shape = term.extents(batch);
    shape.insert(shape.end(), {product(term.extents(down)), product(term.extents(across))});
    return b.reshape(arranged(b, term, batch + down + across), shape);
  };
  const Value* x = matrices(left, rows, inner);
  const Value* result = b.matmul(x, matrices(right, inner, columns));
  Shape shape(result->shape().begin(), result->shape().end() - 2);
  for (const Shape& part : {left.extents(rows), right.extents(columns)}) {
    shape.insert(shape.end(), part.begin(), part.end());
  }
  return {b.reshape(result, shape), labels};
}

}  // namespace

const Value* einsum(Builder& b, std::string_view equation, const Values& operands) {
  const auto [inputs, output] = parse(std::string(equation), operands);
  Term result = diagonal(b, inputs[0]);
  for (std::size_t next = 1; next < inputs.size(); ++next) {
    Labels needed = output;
    for (const Term& later : std::span(inputs).subspan(next + 1)) needed += later.labels;
    result = contract(b, result, diagonal(b, inputs[next]), needed);
  }
  return arranged(b, summed(b, result, output), output);
}

}  // namespace offramp::ops
