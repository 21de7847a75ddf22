// Operators that line tensors up for pointwise work.

#include "import/torch/operators/pointwise.h"

namespace offramp::torch {
namespace {

Importers::Importer at_least(std::int64_t rank) {
  return [rank](Builder& b, Call& call) {
    Values results = call.has("self") ? Values{call.self()} : call.tensors("tensors");
    for (const Value*& x : results) {
      // The third axis goes last, and the others first.
      if (x->rank() < std::min<std::int64_t>(rank, 2)) x = b.with_rank(x, rank == 1 ? 1 : 2);
      if (x->rank() < rank) x = b.unsqueeze(x, {2});
    }
    return results;
  };
}

Values broadcast_tensors(Builder& b, Call& call) {
  Values results = call.tensors("tensors");
  for (const Value*& x : results) x = b.broadcast(x, call.result_shape());
  return results;
}

}  // namespace

void add_broadcasts(Importers& table) {
  table.add("atleast_1d", at_least(1));
  table.add("atleast_2d", at_least(2));
  table.add("atleast_3d", at_least(3));
  table.add("broadcast_tensors", broadcast_tensors);
}

}  // namespace offramp::torch
