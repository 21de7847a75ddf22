#include "compiler/model_source.h"

#include "compiler/options/options.h"
#include "compiler/options/profiles.h"
#include "compiler/plan_files.h"
#include "import/onnx/model.h"
#include "import/random_keys.h"
#include "runtime/file_format.h"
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

onnx::ParsedModel parsed_onnx(const ModelSource& source) {
  if (const auto* parsed = std::get_if<onnx::ParsedModel>(&source)) return *parsed;
  const auto* path = std::get_if<std::filesystem::path>(&source);
  const Bytes contents = contents_of(source);
  const auto folder = path != nullptr ? std::optional(path->parent_path()) : std::nullopt;
  return {std::make_shared<const onnx::Model>(onnx::parse_model(contents.view(), folder)),
          contents.size()};
}

Graph import_model(const ModelSource& source, const Options& options, const torch::Hook& hook,
                   std::string* convention, const passes::InputAxes& at_one) {
  validate(options);
  const Progress progress("importing");
  const auto* path = std::get_if<std::filesystem::path>(&source);
  const Bytes contents = contents_of(source);
  const auto message = [&](std::string_view cause) {
    return fmt::format("cannot import {}: {}", path ? in_quotes(path->string()) : "the model",
                       cause);
  };
  const ShapeRanges shapes = spanning_ranges(options);
  try {
    if (!is_archive(contents)) {
      onnx::Convention own;
      Graph graph = onnx::import_model(parsed_onnx(source), shapes, at_one, &own);
      if (convention != nullptr) *convention = own.text();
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
