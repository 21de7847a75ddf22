// A squeeze drops an axis that is 1, so that the rest of the model is another graph there.

#include <algorithm>

#include "compiler/compiled_model.h"
#include "compiler/extensions.h"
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

bool have_same_ports(const std::vector<Port>& one, const std::vector<Port>& other) {
  return std::ranges::equal(one, other, [](const Port& left, const Port& right) {
    return left.name == right.name && left.dtype == right.dtype;
  });
}

}  // namespace

void CompiledModel::add_alternative(const ModelSource& source, const passes::InputAxes& at_one,
                                    functions::Functions functions) {
  const std::optional<Options> options = with_axes_at_one(options_, inputs(), at_one);
  if (!options) return;
  try {
    require(!options_.refittable && graph().states().empty(), "it has state, or can be refitted");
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

void CompiledModel::take_alternative(std::shared_ptr<CompiledModel> other) {
  require(have_same_ports(inputs(), other->inputs()) &&
              have_same_ports(outputs(), other->outputs()) && other->graph().states().empty(),
          "it has other inputs, outputs or state where an extent is 1");
  other->prepared_.reset();
  alternatives_.push_back(std::move(other));
  if (prepared_) prepared_ = prepared_executor();
}

}  // namespace offramp
