#include "cli/commands.h"
#include "compiler/compiled_model.h"
#include "compiler/plan_files.h"
#include "compiler/refit/lora.h"
#include "support/error.h"

namespace offramp::cli {

void refit(const Request& request) {
  if (!is_program_file(request.model)) {
    fail<OptionError>("refit takes a compiled program\n  hint: offramp compile {} --refittable",
                      in_quotes(request.model));
  }
  // The program may be replaced, since a file is written in one step. The weights may not.
  Request reading;
  reading.model = lora_file_in(request.weights).string();
  reading.output = request.output;
  check_output_path(reading);
  const std::shared_ptr<CompiledModel> model = open_model(request);
  model->refit(std::filesystem::path(request.weights));
  if (has_plan_extension(request.output)) {
    model->export_plan(request.output);
  } else {
    model->save(request.output);
  }
  fmt::print("{}", model->report().summary());
}

}  // namespace offramp::cli
