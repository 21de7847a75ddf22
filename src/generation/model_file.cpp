// A Model's file is that of its step, with the rest among the artifacts. So a weight that the
// encoder shares is stored once.

#include "backends/cuda/cuda.h"
#include "compiler/options/options.h"
#include "generation/model.h"
#include "generation/own_calls.h"
#include "support/files.h"
#include "support/json.h"
#include "support/nesting.h"
#include "support/progress.h"

namespace offramp::generation {
namespace {

constexpr const char* kEncoder = "encoder";  // Its options, its graph and then its constants.

Model::Facts take_facts(Artifacts& artifacts) {
  const auto entry = artifacts.extract(kGeneratorKey);
  require(!entry.empty(), "it holds a plain program, and no generator\n  hint: open it with load");
  try {
    return Json::parse(shallow_json(entry.mapped().at(0).view())).get<Model::Facts>();
  } catch (const std::exception& error) {
    fail("it is damaged: {}", error.what());
  }
}

}  // namespace

void save_model(const Model& model, const std::filesystem::path& path) {
  ProgramFile file = model.step->to_file(/*with_graph=*/true);
  file.artifacts[kGeneratorKey] = {Bytes(dump(model.facts))};
  if (model.encoder)
    add_inner_file(file.artifacts, kEncoder, model.encoder->to_file(/*with_graph=*/true));
  write_program_file(path, file);
}

std::shared_ptr<const Model> load_model(const std::filesystem::path& path, const Options& given,
                                        std::optional<std::int64_t> max_length) {
  const Progress progress("loading");
  validate_for_generating(for_loading({}, given));
  const Bytes contents = read_file(path);
  try {
    ProgramFile file = parse_program_file(contents);
    Model::Facts facts = take_facts(file.artifacts);
    facts.max_length = std::min(facts.max_length, max_length.value_or(facts.max_length));
    const auto restore = [&](ProgramFile part, OwnCalls (*calls_of)(const Graph&)) {
      CompiledModel::Stored stored = CompiledModel::Stored::read(std::move(part), given);
      if (facts.has_default_backends) {
        stored.options.backends = default_backends(
            builders_of(stored.file.artifacts).contains(std::string(cuda::kName)) ||
            find_gpu(static_cast<int>(given.device)) != nullptr);
      }
      const OwnCalls calls = calls_of(stored.graph);
      return CompiledModel::restore(std::move(stored), path, calls);
    };
    std::shared_ptr<CompiledModel> encoder;
    if (std::optional<ProgramFile> part = take_inner_file(file.artifacts, kEncoder)) {
      encoder = restore(std::move(*part), calls_of_encoder);
    }
    return std::make_shared<Model>(restore(std::move(file), calls_of_step), encoder, facts);
  } catch (const OptionError&) {
    throw;
  } catch (const Error& error) {
    fail("cannot load {}: {}", in_quotes(path.string()), error.what());
  }
}

}  // namespace offramp::generation
