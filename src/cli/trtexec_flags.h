#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cli/bench.h"

namespace offramp::cli {

using NamedShapes = std::map<std::string, Dims>;

/// A command line of NVIDIA's trtexec, as it was given.
struct TrtexecFlags {
  std::string onnx;
  std::string load_engine;
  std::string save_engine;
  std::string save_plan;
  NamedShapes shapes;
  NamedShapes min_shapes;
  NamedShapes opt_shapes;
  NamedShapes max_shapes;
  std::map<std::string, std::string> input_files;
  Schedule schedule = {.warm_up_milliseconds = 200, .seconds = 3, .calls = 10};
  Options options;  ///< What the flags that are simply one of ours have set.

  std::set<std::string> given;              ///< Every flag, by its name in the table.
  std::vector<std::string> given_to_build;  ///< Those that mean nothing for a built engine.

  bool has(const std::string& flag) const { return given.contains(flag); }
};

/// Throws OptionError, which names every flag that is not in the table.
TrtexecFlags parse_trtexec_flags(const std::vector<std::string>& arguments);

std::string trtexec_help();

}  // namespace offramp::cli
