// The small kernels that send tokens to experts.

#include "backends/cuda/lower/routing.h"

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/loops/loops.h"

namespace offramp::cuda {
namespace {

/// A kernel that is one call of a function in `file`.
Commands calling(Emitter& out, std::string_view file, const std::string& function, Exprs arguments,
                 unsigned threads, const Size& blocks) {
  out.code().perform(call(CType::Other, function, std::move(arguments)));
  return one_launch(
      out.finish({file, out.code().body(), threads, fmt::format("#include \"{}.cuh\"", file)}),
      blocks);
}

Commands top_of_row(const Group& group, const Workshop& workshop) {
  constexpr unsigned kThreads = 128;
  const Node& node = *group.anchor;
  const auto& op = *node.op.as<TopOfRow>();
  const Value* x = node.input(0);
  const Size rows = product(std::span(x->shape()).first(x->rank() - 1));
  Emitter out(group, workshop, 1);
  Exprs arguments = {out.pointer(x), out.code().wide_expr(rows)};
  for (const Value* result : node.outputs) arguments.push_back(out.pointer(result));
  return calling(out, op.name,
                 instance(op.name, element_type(x->dtype()), element_type(op.to), x->shape().back(),
                          op.k, op.takes_softmax),
                 arguments, kThreads, ceil_div(rows, kThreads / 32));
}

Commands sort_pairs(const Group& group, const Workshop& workshop) {
  constexpr unsigned kThreads = 512;
  const Node& node = *group.anchor;
  const auto& op = *node.op.as<SortedPairs>();
  if (op.pairs == 0) return {};
  Emitter out(group, workshop, 1);
  return calling(
      out, "sort_pairs", instance("sort_pairs", op.experts, kThreads),
      {out.pointer(node.input(0)), out.code().expr(op.pairs), out.pointer(node.output(0)),
       out.pointer(node.output(1)), out.code().expr(op.table_length)},
      kThreads, 1);
}

}  // namespace

Offers routing_offers(const Group& group, const Workshop& workshop) {
  const auto generate = group.anchor->op.as<TopOfRow>() ? top_of_row : sort_pairs;
  return {{{"plain", {{{2}}}}, [=, &group, &workshop] { return generate(group, workshop); }}};
}

}  // namespace offramp::cuda
