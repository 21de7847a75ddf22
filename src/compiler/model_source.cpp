#include "compiler/model_source.h"

#include "compiler/options/options.h"
#include "compiler/options/profiles.h"
#include "compiler/plan_files.h"
#include "import/random_keys.h"
#include "runtime/file_format.h"
#include "runtime/stretcher.h"
#include "support/files.h"
#include "support/progress.h"

namespace offramp {

Bytes contents_of(const ModelSource& source) {
  if (const auto* path = std::get_if<std::filesystem::path>(&source)) return map_file(*path);
  if (std::holds_alternative<onnx::ParsedModel>(source)) return {};
  const auto* lent = std::get_if<torch::LentArchive>(&source);
  return lent != nullptr ? lent->contents : std::get<Bytes>(source);
}

bool is_archive(const Bytes& contents) { return contents.view().starts_with("PK\x03\x04"); }

Graph import_model(const ModelSource& source, const Options& options, const torch::Hook& hook,
                   std::string* convention, const passes::InputAxes& at_one) {
  validate(options);
  const Progress progress("importing");
  const auto* path = std::get_if<std::filesystem::path>(&source);
  const Bytes contents = contents_of(source);
  std::optional<std::filesystem::path> folder;
  if (path != nullptr) folder = path->parent_path();
  const auto message = [&](std::string_view cause) {
    return fmt::format("cannot import {}: {}", path ? in_quotes(path->string()) : "the model",
                       cause);
  };
  const ShapeRanges shapes = spanning_ranges(options);
  try {
    if (!is_archive(contents)) {
      std::vector<passes::InputAxes> stretchable;
      const auto* parsed = std::get_if<onnx::ParsedModel>(&source);
      Graph graph = parsed != nullptr
                        ? onnx::import_model(*parsed, shapes, at_one, &stretchable)
                        : onnx::import_model(contents.view(), folder, shapes, at_one, &stretchable);
      if (convention != nullptr) *convention = Stretcher::convention_for(stretchable);
      return thread_random_keys(std::move(graph));
    }
    const auto* lent = std::get_if<torch::LentArchive>(&source);
    torch::Imported imported =
        path != nullptr
            ? torch::import_model(*path, shapes, hook)
            : torch::import_model(lent ? *lent : torch::LentArchive{contents}, shapes, hook);
    if (convention != nullptr) *convention = std::move(imported.convention);
    return thread_random_keys(std::move(imported.graph));
  } catch (const OptionError&) {
    throw;
  } catch (const torch::NodeError& error) {
    throw torch::NodeError(message(error.what()), error.nodes);
  } catch (const onnx::NodeError& error) {
    throw onnx::NodeError(message(error.what()), error.outputs);
  } catch (const Error& error) {
    throw Error(message(error.what()));
  }
}

bool is_program_file(const std::filesystem::path& path) {
  if (extension_of(path) == ".ofr" || has_plan_extension(path)) return true;
  const Bytes contents = map_file(path);
  return has_program_magic(contents.view()) || is_plan(path, contents.view());
}

}  // namespace offramp
