#include "generation/sampling.h"

#include <algorithm>
#include <cmath>

#include "generation/decoder/decoder.h"
#include "ir/bodies.h"
#include "ops/builder.h"
#include "ops/indexing.h"
#include "ops/random.h"

namespace offramp::generation {
namespace {

constexpr ops::Gather kRows = {.axis = 0, .wraps = false};
constexpr ops::ScatterNd kReplace = {.wraps = false};

const Value* is(Builder& b, const Value* marks, Mark mark) {
  return b.equal(marks, static_cast<double>(mark));
}

/// The penalty is that of transformers: it divides a positive logit, and multiplies a negative one.
const Value* restricted(Builder& b, const Value* logits, const Value* marks, const Value* penalty) {
  const Value* lowered =
      b.select(b.less(logits, 0), b.mul(logits, penalty), b.div(logits, penalty));
  return b.select(is(b, marks, Mark::Banned), -INFINITY,
                  b.select(is(b, marks, Mark::Seen), lowered, logits));
}

}  // namespace

Graph with_sampling(const Graph& step, std::int64_t seats) {
  const auto logits_port = std::ranges::find(step.outputs(), port::kLogits, &Output::name);
  invariant(logits_port != step.outputs().end(), "a step gives logits");
  const Size sequences = logits_port->value->shape()[0];
  const Size vocabulary = logits_port->value->shape()[1];

  Graph graph(step.symbols());
  Builder b(graph);
  b.set_source(Source{.name = "sampling"});
  const auto column = [&](const Value* x) { return b.reshape(x, {sequences, 1}); };
  const auto setting = [&](const char* name, DType dtype) {
    return graph.add_input(name, {dtype, {sequences}});
  };

  const Value* before = graph.add_input(port::kDrawnBefore, {DType::Int32, {seats}});
  const Value* marks = graph.add_input(port::kMarks, {DType::UInt8, {seats + 1, vocabulary}});
  Values arguments;
  for (const Value* input : step.inputs()) {
    const Value* given = graph.add_input(input->name, input->type);
    if (input->name == port::kTokens) {
      const Value* row = b.max(b.sub(-1, given), 0);
      given = b.select(b.less(given, 0), b.call(kRows, {before, row}), given);
    }
    arguments.push_back(given);
  }
  const Values results = inline_body(graph, step, arguments);
  const Value* logits = nullptr;
  for (std::size_t index = 0; index < results.size(); ++index) {
    const std::string& name = step.outputs()[index].name;
    name == port::kLogits ? void(logits = results[index]) : graph.add_output(name, results[index]);
  }

  const Value* mark_rows = setting(port::kMarkRows, DType::Int32);
  logits = restricted(b, b.cast(logits, DType::Float32), b.call(kRows, {marks, mark_rows}),
                      column(setting(port::kPenalty, DType::Float32)));
  const Values drawn = b.apply(
      ops::DrawToken{}, {logits, setting(port::kTemperature, DType::Float32),
                         setting(port::kTopK, DType::Int32), setting(port::kTopP, DType::Float32),
                         graph.add_input(port::kKey, {DType::Int64, {sequences, 2}})});
  graph.add_output(port::kDrawn, drawn[0]);
  graph.add_output(port::kLogProbability, drawn[1]);

  const Value* places =
      column(b.add(b.mul(mark_rows, b.sizes({vocabulary}, {}, DType::Int32)), drawn[0]));
  const Value* seen = b.full({sequences}, static_cast<double>(Mark::Seen), DType::UInt8);
  const Value* marked =
      b.call(kReplace, {b.reshape(marks, {product(marks->shape())}), places, seen});
  graph.add_output(fmt::format("{}{}", port::kMarks, port::kNextSuffix),
                   b.reshape(marked, marks->shape()));
  return graph;
}

}  // namespace offramp::generation
