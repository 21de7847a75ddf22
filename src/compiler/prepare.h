#pragma once

#include "compiler/backends.h"
#include "precision/calibration.h"
#include "runtime/file_format.h"

namespace offramp {

/// What a lower precision has to say in the report. A saved program keeps it.
struct PrecisionNotes {
  std::vector<Report::Node> kept_in_fp32 = {};
  std::vector<Report::Node> kept_in_float = {};

  /// A calibration table of what a refit must keep in float32, since the example is gone by then.
  std::string findings = {};

  static PrecisionNotes read(const Artifacts& saved);
  void write(Artifacts& saved) const;
  void add_to(Report& report, const Options& options) const;
};

/// A graph that is ready to be placed, on any machine.
struct Prepared {
  Graph graph;
  PrecisionNotes notes;
};

/// Runs the passes, and lowers the precision. Samples run on the GPU, if there is one and the
/// options allow it. `earlier` are the notes of the same model with other weights.
Prepared prepare(Graph imported, const Options& options, const Lineup& lineup,
                 const PrecisionNotes& earlier = {});

/// The options that `calibrate` takes. Throws OptionError if they do not suit it.
Options for_calibrating(Options options);

precision::Calibration calibrate(Graph imported, const Options& options,
                                 const functions::Functions& functions = {});

}  // namespace offramp
