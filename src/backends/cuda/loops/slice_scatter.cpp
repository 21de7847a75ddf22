// A scatter of whole slices that replace what is there, in a copy of the data.
// Unlike the routine for other scatters, it computes its updates itself.

#include "backends/cuda/codegen/formulas.h"
#include "backends/cuda/loops/loops.h"

namespace offramp::cuda {
namespace {

constexpr unsigned kThreads = 1024;

/// Counts in chunks. Each thread copies one, and has a turn at the updates.
class SliceScatter {
 public:
  SliceScatter(const Group& group, const Workshop& workshop)
      : group_(group),
        workshop_(workshop),
        node_(*group.anchor),
        shape_(node_.output()->shape()),
        indexed_(node_.input(1)->shape().back().constant()),
        slice_(product(std::span(shape_).subspan(indexed_))),
        chunk_(power_of_two_in(slice_, widest_chunk(group))) {}

  Size chunks(std::size_t operand) const {
    return floor_div(product(node_.input(operand)->shape()), chunk_);
  }

  /// Each block looks at every update, and applies those that fall in what it has copied.
  Commands in_one_pass() const {
    Emitter out(group_, workshop_, chunk_);
    copy(out);
    out.code().line("__syncthreads();");
    update(out, out.code().open_loop(chunks(2), thread_in_block(), kThreads), /*only_own=*/true);
    out.code().close();
    return launched(out, chunks(0));
  }

  Commands in_two_passes() const {
    Emitter copying(group_, workshop_, chunk_);
    copy(copying);
    Emitter updating(group_, workshop_, chunk_);
    update(updating, open_own_turn(updating.code(), chunks(2), kThreads), /*only_own=*/false);
    updating.code().close();
    return launched(copying, chunks(0)) + launched(updating, chunks(2));
  }

 private:
  static Commands launched(Emitter& out, const Size& threads) {
    return one_launch(out.finish({"slice_scatter", awaiting_body(out), kThreads}),
                      ceil_div(threads, kThreads));
  }

  void move(Emitter& out, const Value* source, const Index& from, const Index& to) const {
    move_chunk(out, chunk_, source, from, node_.output(), to);
  }

  void copy(Emitter& out) const {
    const Index own = open_own_turn(out.code(), chunks(0), kThreads);
    move(out, node_.input(0), own, own);
    out.code().close();
  }

  void update(Emitter& out, const Index& source, bool only_own) const {
    Code& code = out.code();
    const Shape& indices = node_.input(1)->shape();
    Shape by_slices = indices;
    by_slices.back() = floor_div(slice_, chunk_);
    Position where = code.unflatten(source, by_slices);
    const Index within_slice = where.back();
    Index slice;
    Expr condition = true;
    for (std::int64_t axis = 0; axis < indexed_; ++axis) {
      where.back() = axis;
      const Expr coordinate =
          counted_from_the_end(code, out.element(node_.input(1), where), shape_[axis]);
      condition = condition && coordinate >= 0;
      slice = slice * shape_[axis] + Index({coordinate, shape_[axis]});
    }
    const Index target = slice * by_slices.back() + within_slice;
    if (only_own) condition = condition && equal(code.expr(target) / kThreads, block_in_grid());
    code.open_if(condition);
    move(out, node_.input(2), source, target);
    code.close();
  }

  const Group& group_;
  const Workshop& workshop_;
  const Node& node_;
  const Shape& shape_;
  std::int64_t indexed_;
  Size slice_;
  std::int64_t chunk_;
};

}  // namespace

Offers slice_scatter_offers(const Group& group, const Workshop& workshop) {
  const SliceScatter work(group, workshop);
  const Size waves = ceil_div(work.chunks(0), Size(kThreads) * workshop.target.multiprocessors);
  const Cost by_turns = {{{1.5}, {0.4, {waves, ceil_div(work.chunks(2), kThreads)}}}};
  return {{{"one pass", by_turns}, [work] { return work.in_one_pass(); }},
          {{"two passes", {{{3}}}}, [work] { return work.in_two_passes(); }}};
}

}  // namespace offramp::cuda
