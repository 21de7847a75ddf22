// An ONNX input that has an initializer is a constant, which keeps the usual call fast. So the
// calls that give one need another graph.

#include "compiler/cache/cached_compiler.h"
#include "import/onnx/ports.h"
#include "ir/text/text.h"
#include "runtime/optional_inputs.h"
#include "support/log.h"

namespace offramp {
namespace {

constexpr const char* kGraphKey = "with defaults";
constexpr const char* kValuesKey = "defaults";

bool gives_a_shape(const Options& options, const std::string& name) {
  return options.shapes.contains(name) ||
         (!options.profiles.empty() && options.profiles[0].contains(name));
}

/// The `usual` convention, with the sets of axes in `other` that hold one of a default. A call that
/// has only the usual `inputs` passes those over.
std::string with_stretchable_defaults(const std::string& usual, const std::string& other,
                                      std::size_t inputs) {
  onnx::Convention convention = onnx::Convention::parse(usual);
  const onnx::Convention further = onnx::Convention::parse(other);
  const auto is_of_default = [&](const passes::InputAxis& axis) { return axis.input >= inputs; };
  for (const passes::InputAxes& axes : further.stretchable) {
    if (std::ranges::any_of(axes, is_of_default)) convention.stretchable.push_back(axes);
  }
  return convention.text();
}

}  // namespace

void CompiledModel::add_defaults(const ModelSource& source, const Lineup& lineup) {
  const std::vector<std::string> all = onnx::Convention::parse(convention_).defaults;
  if (all.empty()) return;
  const auto is_named = [&](const std::string& name) { return gives_a_shape(options_, name); };
  const onnx::ParsedModel parsed = parsed_onnx(source);
  const auto attempt = [&](const std::vector<std::string>& names) {
    require(!options_.refittable && !had_samples_, "it is refittable, or was given samples");
    const auto model = std::make_shared<onnx::Model>(*parsed.model);
    NamedTensors values = onnx::turn_into_inputs(*model, names);
    Options options = options_;
    options.dump_dir.clear();
    options.dump_after.clear();
    const auto other =
        CachedCompiler(options, lineup).compile(onnx::ParsedModel{model, parsed.bytes});
    expect_to_stand_in(*other, values.size());
    convention_ = with_stretchable_defaults(convention_, other->convention_, inputs().size());
    take_defaults(other, std::move(values));
  };

  // Integers may be axes and the like, which must be constants.
  std::vector<std::string> fewer = all;
  for (const auto& [name, value] : parsed.model->graph.initializers) {
    if (is_integer(value.dtype()) && !is_named(name)) std::erase(fewer, name);
  }
  std::string cause;
  for (const std::vector<std::string>& names : {all, fewer}) {
    if (names.empty() || (!cause.empty() && names == all)) break;
    try {
      attempt(names);
      return;
    } catch (const Error& error) {
      cause = fmt::format("a call cannot give {}: {}", names, error.what());
      log(LogLevel::Info, "{}", cause);
    }
  }
  require(std::ranges::none_of(all, is_named), "{}", cause);
}

void CompiledModel::take_defaults(std::shared_ptr<CompiledModel> other, NamedTensors values) {
  expect_to_stand_in(*other, values.size());
  other->prepared_.reset();
  with_defaults_ = std::move(other);
  defaults_ = std::move(values);
  find_optional_inputs();
  if (prepared_) prepared_ = prepared_executor();
}

void CompiledModel::find_optional_inputs() {
  const onnx::Convention convention = onnx::Convention::parse(convention_);
  if (!OptionalInputs::are_in(convention)) return;
  optional_inputs_ = std::make_shared<OptionalInputs>(graph(), convention, defaults_);
}

// The values are kept as a graph that gives them.
void CompiledModel::save_defaults(Artifacts& artifacts) const {
  if (!with_defaults_) return;
  add_inner_file(artifacts, kGraphKey, with_defaults_->to_file(/*with_graph=*/true));
  Graph values;
  for (const auto& [name, value] : defaults_) values.add_output(name, values.add_constant({value}));
  ProgramFile file;
  file.graph = Bytes(print_graph(values, operators(), {.blobs = &file.constants}));
  add_inner_file(artifacts, kValuesKey, std::move(file));
}

std::optional<CompiledModel::StoredDefaults> CompiledModel::StoredDefaults::take_from(
    Artifacts& artifacts, const Options& given) {
  std::optional<ProgramFile> graph = take_inner_file(artifacts, kGraphKey);
  const std::optional<ProgramFile> file = take_inner_file(artifacts, kValuesKey);
  if (!graph || !file) return std::nullopt;
  const Graph held = parse_graph(file->graph.view(), operators(), file->constants);
  NamedTensors values;
  for (const auto& [name, value] : held.outputs()) {
    if (!value->constant) fail("it is damaged: input {} has no default", in_quotes(name));
    values.emplace_back(name, value->constant->tensor);
  }
  return StoredDefaults{Stored::read(std::move(*graph), given), std::move(values)};
}

}  // namespace offramp
