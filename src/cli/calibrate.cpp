// offramp calibrate: measures a model on samples, and writes the table.

#include "cli/commands.h"
#include "compiler/extensions.h"
#include "compiler/model_source.h"
#include "compiler/prepare.h"

namespace offramp::cli {

void calibrate(const Request& request) {
  check_output_path(request);
  const Options options = for_calibrating(request.options);
  const precision::Calibration calibration =
      offramp::calibrate(import_model(request.model, options, find_extension), options);
  save(calibration, request.output);
  fmt::print("{} calibrated by {}, on {} {}\n", counted(calibration.layers.size(), "layer"),
             calibration.method, calibration.batches,
             calibration.batches == 1 ? "batch" : "batches");
}

}  // namespace offramp::cli
