// A squeeze drops an axis that is 1, so that the rest of the model is another graph there.

#include <algorithm>

#include "compiler/compiled_model.h"
#include "compiler/extensions.h"
#include "ops/random.h"
#include "support/log.h"

namespace offramp {
namespace {

/// Nothing if the ranges that the user gave leave out 1.
std::optional<Options> with_axes_at_one(Options options, const std::vector<Port>& inputs,
                                        const passes::InputAxes& at_one) {
  const auto narrow = [&](ShapeRanges& ranges) {
    for (const auto [input, axis] : at_one) {
      const auto found = ranges.find(inputs.at(input).name);
      if (found == ranges.end()) continue;
      auto& [least, usual, most] = found->second;
      if (!least.empty() && (least.at(axis) > 1 || most.at(axis) < 1)) return false;
      for (Dims* shape : {&least, &usual, &most}) {
        if (!shape->empty()) shape->at(axis) = 1;
      }
    }
    return true;
  };
  const bool has_profiles = !options.profiles.empty();
  std::vector<ShapeRanges> profiles;
  for (ShapeRanges& profile : options.profiles) {
    if (narrow(profile)) profiles.push_back(std::move(profile));
  }
  options.profiles = std::move(profiles);
  if (!narrow(options.shapes) || (has_profiles && options.profiles.empty())) return std::nullopt;
  return options;
}

bool have_same_ports(std::span<const Port> one, std::span<const Port> other) {
  return std::ranges::equal(one, other, [](const Port& left, const Port& right) {
    return left.name == right.name && left.dtype == right.dtype;
  });
}

/// Whether its only state, if it has any, is the key of its random numbers.
bool is_stateless(const Graph& graph) {
  return std::ranges::all_of(graph.states(), [&](const State& state) {
    return graph.inputs()[state.input]->name == ops::kRandomState &&
           state.input + 1 == graph.inputs().size();
  });
}

}  // namespace

void CompiledModel::add_alternative(const ModelSource& source, const passes::InputAxes& at_one,
                                    functions::Functions functions) {
  const std::optional<Options> options = with_axes_at_one(options_, inputs(), at_one);
  if (!options) return;
  try {
    require(!options_.refittable && is_stateless(graph()), "it has state, or can be refitted");
    require(!had_samples_, "its samples have other shapes");
    std::string convention;
    Graph imported = import_model(source, *options, find_extension, &convention, at_one);
    const auto other = compile(std::move(imported), *options, std::move(functions));
    require(convention == convention_ || !is_archive(contents_of(source)),
            "it is called in another way");
    take_alternative(other);
  } catch (const torch::NodeError&) {
    throw;
  } catch (const Error& error) {
    log(LogLevel::Info, "a squeezed extent cannot be 1: {}", error.what());
  }
}

void CompiledModel::expect_to_stand_in(const CompiledModel& other,
                                       std::size_t further_inputs) const {
  std::vector<Port> common = other.inputs();
  const bool has_further = common.size() >= further_inputs;
  if (has_further) common.resize(common.size() - further_inputs);
  require(has_further && have_same_ports(inputs(), common) &&
              have_same_ports(outputs(), other.outputs()),
          "it then has other inputs or outputs");
  const auto is_on_gpu = [](const CompiledModel& model) {
    return model.generation()->compiled->plan->uses_gpu();
  };
  require(is_stateless(graph()) && is_stateless(other.graph()) &&
              graph().states().size() == other.graph().states().size() &&
              (graph().states().empty() || is_on_gpu(*this) == is_on_gpu(other)),
          "it then has other state");
}

void CompiledModel::take_alternative(std::shared_ptr<CompiledModel> other) {
  expect_to_stand_in(*other, 0);
  other->prepared_.reset();
  alternatives_.push_back(std::move(other));
  if (prepared_) prepared_ = prepared_executor();
}

}  // namespace offramp
