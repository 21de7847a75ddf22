#include "backends/cuda/loops/loops.h"

namespace offramp::cuda {

Expr thread_in_grid(unsigned threads) {
  return as(CType::Index, block_in_grid()) * threads + thread_in_block();
}

Index open_own_turn(Code& code, const Size& count, unsigned threads) {
  const Expr own = code.number(thread_in_grid(threads));
  code.open_if(own < code.expr(count));
  return Index({own, count});
}

void move_chunk(Emitter& out, std::int64_t chunk, const Value* source, const Index& from,
                const Value* destination, const Index& to) {
  std::vector<Emitter::Element> elements;
  for (std::int64_t place = 0; place < chunk; ++place) {
    const Position position = out.code().unflatten(from * chunk + place, source->shape());
    elements.push_back({to * chunk + place, out.element(source, position)});
  }
  out.store(destination, elements);
}

}  // namespace offramp::cuda
