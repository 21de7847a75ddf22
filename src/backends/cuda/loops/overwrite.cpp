// Writes rows of a state where it lies, and keeps those that were there. The kernel computes the
// rows' numbers and the updates itself.

#include "backends/cuda/loops/loops.h"

namespace offramp::cuda {
namespace {

constexpr unsigned kThreads = 512;

/// Counts in chunks of the updates. A row may be named twice, so all are saved before any is
/// written.
class Overwrite {
 public:
  Overwrite(const Group& group, const Workshop& workshop)
      : group_(group),
        workshop_(workshop),
        node_(*group.anchor),
        length_(node_.input(2)->shape()[1].constant()),
        chunk_(power_of_two_in(length_, widest_chunk(group))) {}

  Size chunks() const { return node_.input(2)->shape()[0] * (length_ / chunk_); }

  Commands in_one_block() const {
    Emitter out(group_, workshop_, chunk_);
    // One pointer both reads and writes, since the result's promises that no other reaches there.
    out.find_in(node_.input(0), node_.output(0));
    save(out, out.code().open_loop(chunks(), thread_in_block(), kThreads));
    out.code().close();
    out.code().line("__syncthreads();");
    write(out, out.code().open_loop(chunks(), thread_in_block(), kThreads));
    out.code().close();
    return launched(out, 1);
  }

  Commands in_one_pass() const { return pass(&Overwrite::write); }
  Commands in_two_passes() const { return pass(&Overwrite::save) + pass(&Overwrite::write); }

 private:
  /// Where a chunk of the updates belongs.
  struct Target {
    Position source;  // Its row among the updates, and its number in that.
    Expr row;         // Of the state, or -1.
    Index chunk;      // In the state.
  };

  static Commands launched(Emitter& out, const Size& blocks) {
    return one_launch(out.finish({"overwrite", awaiting_body(out), kThreads}), blocks);
  }

  Commands pass(void (Overwrite::*work)(Emitter&, const Index&) const) const {
    Emitter out(group_, workshop_, chunk_);
    (this->*work)(out, open_own_turn(out.code(), chunks(), kThreads));
    out.code().close();
    return launched(out, max(ceil_div(chunks(), kThreads), 1));
  }

  Target target_of(Emitter& out, const Index& own) const {
    Code& code = out.code();
    const Size rows = floor_div(product(node_.input(0)->shape()), length_);
    const Position source = code.unflatten(own, {node_.input(1)->shape()[0], length_ / chunk_});
    const Expr given = out.element(node_.input(1), {source[0]});
    const Expr row =
        code.number(choose(given >= 0 && given < code.expr(rows), as(CType::Index, given), -1));
    return {source, row, Index({row, rows}) * (length_ / chunk_) + source[1]};
  }

  void save(Emitter& out, const Index& own) const {
    const Target target = target_of(out, own);
    const Expr is_first = equal(out.code().expr(target.source[1]), 0);
    const Emitter::Element place = {target.source[0], as(CType::Int64, target.row), is_first};
    out.store(node_.output(2), {&place, 1});
    move(out, target, node_.input(0), target.chunk, node_.output(1), own);
  }

  void write(Emitter& out, const Index& own) const {
    const Target target = target_of(out, own);
    move(out, target, node_.input(2), own, node_.output(0), target.chunk);
  }

  void move(Emitter& out, const Target& target, const Value* source, const Index& from,
            const Value* destination, const Index& to) const {
    out.code().open_if(target.row >= 0);
    move_chunk(out, chunk_, source, from, destination, to);
    out.code().close();
  }

  const Group& group_;
  const Workshop& workshop_;
  const Node& node_;
  std::int64_t length_;
  std::int64_t chunk_;
};

}  // namespace

Offers overwrite_offers(const Group& group, const Workshop& workshop) {
  const Overwrite work(group, workshop);
  if (group.anchor->outputs.size() == 1) {
    return {{{"one pass", {{{1}}}}, [work] { return work.in_one_pass(); }}};
  }
  const Cost by_turns = {{{1}, {0.8, {ceil_div(work.chunks(), kThreads)}}}};
  return {{{"one block", by_turns}, [work] { return work.in_one_block(); }},
          {{"two passes", {{{3}}}}, [work] { return work.in_two_passes(); }}};
}

}  // namespace offramp::cuda
