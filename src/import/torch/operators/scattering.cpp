#include <algorithm>

#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "import/torch/operators/subscript.h"

namespace offramp::torch {
namespace {

using ops::ScatterKind;

/// Writes updates into a target, at places that it knows. The updates stretch.
using Writer = std::function<const Value*(const Value* target, const Value* updates, ScatterKind)>;

ScatterKind adds_if(bool accumulates) {
  return accumulates ? ScatterKind::Add : ScatterKind::Replace;
}

/// `x[mask] = values` as a select, if the values do not vary along what the mask picks. That keeps
/// the number of true elements out of the graph. Null if they do.
const Value* filled_by_mask(Builder& b, const Value* x, const Values& indices, const Value* values,
                            ScatterKind kind) {
  const auto is_given = [](const Value* index) { return index != nullptr; };
  const auto mask = std::ranges::find_if(indices, is_given);
  if (std::ranges::count_if(indices, is_given) != 1 || !is_mask(*mask)) return nullptr;
  const std::int64_t axis = mask - indices.begin();
  const Value* chosen = mask_along(b, *mask, x, axis);
  const std::int64_t rank = x->rank() - (*mask)->rank() + 1;
  if (values->rank() > rank) return nullptr;
  Shape shape = b.with_rank(values, rank)->shape();
  if (shape[axis] != 1) return nullptr;
  shape.insert(shape.begin() + axis, (*mask)->rank() - 1, 1);
  values = b.reshape(values, shape);
  if (kind == ScatterKind::Add) {
    const bool is_logical = x->dtype() == DType::Bool;
    values = b.binary(is_logical ? ops::BinaryKind::Or : ops::BinaryKind::Add, x, values);
  }
  return b.select(chosen, values, x);
}

const Value* index_put(Builder& b, Call& call) {
  call.ignore("unsafe");
  const Value* x = call.self();
  const Values indices = call.optional_tensors("indices");
  const Value* values = typed(b, call, "values");
  const ScatterKind kind = adds_if(call.flag("accumulate"));
  if (x->rank() == 0 && indices.size() == 1 && indices[0] != nullptr) {
    const Values mask = {at_least_1d(b, indices[0])};
    const Value* filled = filled_by_mask(b, at_least_1d(b, x), mask, values, kind);
    if (filled != nullptr) return b.reshape(filled, {});
  }
  const Value* filled = filled_by_mask(b, x, indices, values, kind);
  return filled != nullptr ? filled : Subscript(b, x, indices).write(x, values, kind);
}

const Value* put(Builder& b, Call& call) {
  const Value* flat = flattened(b, call.self());
  const Subscript places(b, flat, {flattened(b, call.tensor("index"))});
  const Value* source = flattened(b, call.tensor("source"));
  return b.reshape(places.write(flat, source, adds_if(call.flag("accumulate"))),
                   call.self()->shape());
}

/// Writes the slices along `dim` that `index` names.
Writer slice_writer(Builder& b, Call& call, bool wraps = false) {
  const Value* x = at_least_1d(b, call.self());
  Values indices(call.axis("dim", x->rank()) + 1);
  indices.back() = flattened(b, call.tensor("index"));
  return [&b, places = Subscript(b, x, indices, wraps)](const Value* target, const Value* updates,
                                                        ScatterKind kind) {
    return b.reshape(places.write(at_least_1d(b, target), updates, kind), target->shape());
  };
}

/// Writes the elements that `index` names along `dim`.
Writer element_writer(Builder& b, Call& call) {
  const std::int64_t axis = call.axis("dim", call.self()->rank());
  const Value* indices = at_least_1d(b, call.tensor("index"));
  return [&b, axis, indices](const Value* target, const Value* updates, ScatterKind kind) {
    // Empty indices may have any rank.
    if (product(indices->shape()) == 0) return target;
    if (updates->rank() == 0) updates = b.broadcast(updates, indices->shape());
    of_rank(updates, indices->rank(), "the source");
    for (std::int64_t other = 0; other < indices->rank(); ++other) {
      updates = b.slice(updates, other, 0, indices->shape()[other]);
    }
    const Values operands = {at_least_1d(b, target), indices, updates};
    return b.reshape(b.call(ops::ScatterElements{axis, kind, /*wraps=*/false}, operands),
                     target->shape());
  };
}

const Value* written(Builder& b, Call& call, const std::string& name) {
  if (call.is_tensor(name)) return typed(b, call, name);
  return call.scalar(name).tensor(b, call.result_dtype());
}

const Value* index_copy(Builder& b, Call& call) {
  return slice_writer(b, call)(call.self(), call.tensor("source"), ScatterKind::Replace);
}

const Value* index_fill(Builder& b, Call& call) {
  return slice_writer(b, call, /*wraps=*/true)(call.self(), written(b, call, "value"),
                                               ScatterKind::Replace);
}

const Value* index_add(Builder& b, Call& call) {
  const Value* source = call.tensor("source");
  if (call.has("alpha")) {
    const bool is_logical = source->dtype() == DType::Bool;
    source = b.binary(is_logical ? ops::BinaryKind::And : ops::BinaryKind::Mul, source,
                      call.scalar("alpha").tensor(b, source->dtype()));
  }
  return slice_writer(b, call)(call.self(), source, ScatterKind::Add);
}

const Value* scatter(Builder& b, Call& call) {
  ScatterKind kind = ScatterKind::Replace;
  if (call.has("reduce")) {
    const std::string name = call.text("reduce");
    require(name == "add" || name == "multiply", "there is no reduction {}", in_quotes(name));
    kind = name == "add" ? ScatterKind::Add : ScatterKind::Mul;
  }
  const Value* updates = written(b, call, call.has("src") ? "src" : "value");
  return element_writer(b, call)(call.self(), updates, kind);
}

const Value* scatter_add(Builder& b, Call& call) {
  return element_writer(b, call)(call.self(), call.tensor("src"), ScatterKind::Add);
}

const Value* reduced_into(Builder& b, Call& call, const Writer& write, const Value* updates) {
  static const std::map<std::string, ScatterKind> kinds = {{"amax", ScatterKind::Max},
                                                           {"amin", ScatterKind::Min},
                                                           {"mean", ScatterKind::Add},
                                                           {"prod", ScatterKind::Mul},
                                                           {"sum", ScatterKind::Add}};
  const std::string name = call.text("reduce");
  require(kinds.contains(name), "there is no reduction {}", in_quotes(name));
  const ScatterKind kind = kinds.at(name);
  const bool includes_self = call.flag("include_self", true);
  const Value* x = call.self();
  const DType dtype = x->dtype();
  if (!includes_self) {
    // Any of the updates of an element is as good as an identity for their minimum or maximum.
    const bool picks = kind == ScatterKind::Min || kind == ScatterKind::Max;
    const Value* identity = b.scalar(kind == ScatterKind::Mul ? 1 : 0, dtype);
    x = write(x, picks ? updates : identity, ScatterKind::Replace);
  }
  x = write(x, updates, kind);
  if (name != "mean") return x;
  const Value* counts = b.full(x->shape(), includes_self ? 1 : 0, dtype);
  counts = b.max(write(counts, b.scalar(1, dtype), ScatterKind::Add), 1);
  return b.binary(is_float(dtype) ? ops::BinaryKind::Div : ops::BinaryKind::FloorDiv, x, counts);
}

const Value* index_reduce(Builder& b, Call& call) {
  return reduced_into(b, call, slice_writer(b, call), call.tensor("source"));
}

const Value* scatter_reduce(Builder& b, Call& call) {
  return reduced_into(b, call, element_writer(b, call), call.tensor("src"));
}

}  // namespace

void add_scattering(Importers& table) {
  for (const char* name : {"index_put", "_index_put_impl", "_unsafe_index_put"}) {
    table.add(name, index_put);
  }
  table.add("index_add", index_add);
  table.add("index_copy", index_copy);
  table.add("index_fill", index_fill);
  table.add("index_reduce", index_reduce);
  table.add("put", put);
  table.add("scatter", scatter);
  table.add("scatter_add", scatter_add);
  table.add("scatter_reduce", scatter_reduce);
}

}  // namespace offramp::torch
