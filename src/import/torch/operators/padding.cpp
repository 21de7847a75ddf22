#include "import/torch/operators/padding.h"

#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"

namespace offramp::torch {
namespace {

using ops::PadMode;

/// `amounts` holds a pair for each of the last axes, from the last one backwards.
const Value* padded(Builder& b, Call& call, const Shape& amounts, PadMode mode) {
  const Value* x = call.self();
  require(amounts.size() % 2 == 0 && std::ssize(amounts) <= 2 * x->rank(),
          "{} cannot be padded by {}", x->type, amounts);
  Shape before(x->rank(), 0);
  Shape after(x->rank(), 0);
  for (std::int64_t pair = 0; pair < std::ssize(amounts) / 2; ++pair) {
    const std::int64_t axis = x->rank() - 1 - pair;
    before[axis] = amounts[2 * pair];
    after[axis] = amounts[2 * pair + 1];
    if (mode != PadMode::Wrap) continue;
    // What is cropped does not come round again, though it would be mirrored.
    const Size start = b.symbols().simplify(max(-before[axis], 0));
    const Size lost = b.symbols().simplify(max(-after[axis], 0));
    x = b.slice(x, axis, start, x->shape()[axis] - start - lost);
    before[axis] = before[axis] + start;
    after[axis] = after[axis] + lost;
  }
  return ops::pad(b, x, before, after, mode, call.scalar("value", 0).tensor(b, x->dtype()));
}

const Value* pad(Builder& b, Call& call) {
  return padded(b, call, call.sizes("pad"), pad_mode(call.text("mode", "constant")));
}

auto pad_with(PadMode mode, const std::string& amounts) {
  return [=](Builder& b, Call& call) { return padded(b, call, call.sizes(amounts), mode); };
}

}  // namespace

ops::PadMode pad_mode(const std::string& name) {
  static const std::map<std::string, PadMode> modes = {{"circular", PadMode::Wrap},
                                                       {"constant", PadMode::Constant},
                                                       {"reflect", PadMode::Reflect},
                                                       {"replicate", PadMode::Edge}};
  require(modes.contains(name), "there is no mode {}", in_quotes(name));
  return modes.at(name);
}

void add_padding(Importers& table) {
  for (const int count : {1, 2, 3}) {
    table.add(fmt::format("reflection_pad{}d", count), pad_with(PadMode::Reflect, "padding"));
    table.add(fmt::format("replication_pad{}d", count), pad_with(PadMode::Edge, "padding"));
  }
  table.add("_pad_circular", pad_with(PadMode::Wrap, "pad"));
  table.add("constant_pad_nd", pad_with(PadMode::Constant, "pad"));
  table.add("pad", pad);
}

}  // namespace offramp::torch
