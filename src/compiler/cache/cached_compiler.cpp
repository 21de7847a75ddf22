#include "compiler/cache/cached_compiler.h"

#include "compiler/extensions.h"
#include "ir/text/text.h"
#include "ops/operators.h"
#include "support/digest.h"
#include "support/log.h"

namespace offramp {
namespace {

std::string name_of(const ModelSource& source) {
  const auto* path = std::get_if<std::filesystem::path>(&source);
  return path != nullptr ? path->filename().string() : "a model in memory";
}

/// It also knows of weights that left no trace in the graph.
std::string digest_of(const std::optional<Blueprint>& blueprint) {
  return blueprint ? Digest().add_joined(views_of(blueprint->to_blobs())).text() : "";
}

}  // namespace

CachedCompiler::CachedCompiler(const Options& options, const Lineup& lineup)
    : options_(options), lineup_(lineup), cache_(options, lineup) {}

std::shared_ptr<CompiledModel> CachedCompiler::restore(const std::string& key,
                                                       const ModelSource& source) const {
  std::optional<ProgramFile> file = cache_.find(key);
  if (!file) return nullptr;
  Graph graph;
  std::optional<Blueprint> blueprint;
  try {
    blueprint = Blueprint::take_from(file->artifacts);
    graph = parse_graph(file->graph.view(), operators(), file->constants);
  } catch (const Error& error) {
    log(LogLevel::Info, "its graph cannot be read, so it is compiled again: {}", error.what());
    return nullptr;
  }
  // The stages that a hit skips are run for their dumps alone.
  if (!options_.dump_after.empty()) {
    prepare(import_model(source, options_, find_extension), options_, lineup_);
  }
  auto model = std::make_shared<CompiledModel>(
      std::move(graph), options_, lineup_, file->artifacts, file->convention,
      PrecisionNotes::read(file->artifacts), std::move(blueprint));
  model->is_from_cache_ = true;
  return model;
}

std::shared_ptr<CompiledModel> CachedCompiler::compile(const ModelSource& source) const {
  std::string key = cache_.key_of_file(source);
  if (auto model = restore(key, source)) return model;

  std::string convention;
  std::optional<Blueprint> blueprint;
  if (options_.refittable) blueprint = Blueprint::of(source, options_, &convention);
  Graph imported =
      blueprint ? blueprint->graph() : import_model(source, options_, find_extension, &convention);
  // The file may have been replaced since its key was made.
  if (key.empty() || !is_whole_model(source) || cache_.key_of_file(source) != key) {
    key = cache_.is_quicker_to_prepare(imported)
              ? ""
              : cache_.key_of_imported(imported, convention + digest_of(blueprint));
    if (auto model = restore(key, source)) return model;
  }

  return build(prepare(std::move(imported), options_, lineup_), key, name_of(source),
               std::move(convention), std::move(blueprint));
}

std::shared_ptr<CompiledModel> CachedCompiler::compile(Prepared prepared,
                                                       std::string_view name) const {
  return build(std::move(prepared), "", name, "", std::nullopt);
}

std::shared_ptr<CompiledModel> CachedCompiler::build(Prepared prepared, std::string key,
                                                     std::string_view name, std::string convention,
                                                     std::optional<Blueprint> blueprint) const {
  const bool keeps_graph = !key.empty();
  auto& [graph, notes] = prepared;
  if (!keeps_graph) key = cache_.key_of_prepared(graph);
  const std::optional<ProgramFile> built = keeps_graph ? std::nullopt : cache_.find(key);
  auto model = std::make_shared<CompiledModel>(
      std::move(graph), options_, lineup_, built ? built->artifacts : Artifacts(),
      std::move(convention), std::move(notes), std::move(blueprint));
  model->is_from_cache_ = built.has_value();
  if (!built) {
    cache_.keep(key, name, *model->generation()->compiled,
                [&] { return model->to_file(keeps_graph); });
  }
  return model;
}

}  // namespace offramp
