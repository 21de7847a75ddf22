#include "generation/model.h"

#include <algorithm>

#include "generation/sampling.h"

namespace offramp::generation {
namespace {

Values inputs_counted_by(const Graph& graph, const char* size) {
  Values found;
  for (const Value* input : graph.inputs()) {
    if (input->rank() > 0 && input->shape()[0].as_symbol() == size) found.push_back(input);
  }
  return found;
}

}  // namespace

Model::Model(std::shared_ptr<CompiledModel> compiled_step,
             std::shared_ptr<CompiledModel> compiled_encoder, Facts known)
    : step(std::move(compiled_step)),
      encoder(std::move(compiled_encoder)),
      facts(std::move(known)),
      has_states(!states_of(step->graph()).empty()) {
  const Shape& marks = input_of(step->graph(), port::kMarks).shape();
  require(marks.size() == 2 && is_static(marks), "its marks have the shape {}", marks);
  seats = marks[0].constant() - 1;
  vocabulary = marks[1].constant();
  require(seats >= 1 && facts.max_length >= 1 && facts.max_length <= kMaxExtent,
          "it has room for {} sequences of {} tokens", seats, facts.max_length);
  for (const auto* forced : {&facts.config.forced_first_token, &facts.config.forced_last_token}) {
    require(forced->empty() || (forced->at(0) >= 0 && forced->at(0) < vocabulary),
            "its generation config forces the token {}, but the model's tokens are 0 to {}",
            fmt::join(*forced, ", "), vocabulary - 1);
  }
  require(!caches_of(step->graph()).empty(), "it has no cache");
}

const Value& input_of(const Graph& graph, std::string_view name) {
  const auto found = std::ranges::find(graph.inputs(), name, &Value::name);
  require(found != graph.inputs().end(), "its graph has no input {}", in_quotes(name));
  return **found;
}

Values caches_of(const Graph& graph) { return inputs_counted_by(graph, symbol::kPages); }
Values states_of(const Graph& graph) { return inputs_counted_by(graph, symbol::kAllSeats); }

Dims cache_shape(const Value& cache, std::int64_t count) {
  return evaluate(cache.shape(), {{symbol::kPages, count}, {symbol::kAllSeats, count}});
}

std::int64_t encoded_length(const Graph& encoder, const Dims& source) {
  const Shape& wanted = input_of(encoder, port::kSource).shape();
  Bindings sizes;
  for (std::size_t axis = 0; axis < std::min(wanted.size(), source.size()); ++axis) {
    const std::optional<std::string> name = wanted[axis].as_symbol();
    if (!name) continue;
    const Range& range = encoder.symbols().ranges().at(*name);
    require(source[axis] >= range.min && source[axis] <= range.max,
            "its length is {}, but the encoder takes {} to {}", source[axis], range.min, range.max);
    sizes[*name] = source[axis];
  }
  require(source.size() == wanted.size() && evaluate(wanted, sizes) == source,
          "it has shape {}, but the encoder takes {}", source, wanted);
  encoder.symbols().check(sizes);
  return input_of(encoder, port::kCrossSlots).shape().at(0).evaluate(sizes);
}

}  // namespace offramp::generation
