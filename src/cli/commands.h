#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "offramp/offramp.h"

namespace offramp::cli {

struct LayerRow;

/// A parsed command line.
struct Request {
  std::string model;
  std::string action = "list";
  Options options;
  std::vector<std::string> input_files;  ///< Each NAME=FILE.
  std::string input_archive;
  std::string output;
  std::string page;
  std::string expected;
  std::string weights;
  std::optional<double> atol;
  std::optional<double> rtol;
  bool json = false;
  bool profile = false;
  int verbosity = 0;
  std::size_t iterations = 0;
  std::optional<std::string> name;
  std::optional<int> instances;
  std::optional<int> max_batch_size;
};

void run(const Request& request);
void compile(const Request& request);
void explain(const Request& request);
void calibrate(const Request& request);
void verify(const Request& request);
void bench(const Request& request);
void refit(const Request& request);
void inspect(const Request& request);
void export_triton(const Request& request);
void cache(const Request& request);
void doctor(const Request& request);

/// Loads a program, or compiles a model.
std::shared_ptr<CompiledModel> open_model(const Request& request);

/// Fails before a long job, not after it.
void check_output_path(const Request& request);

/// Writes the page that `--html` asks for, if it does.
void write_page(const Request& request, const Report& report, const std::vector<LayerRow>& layers);

NamedTensors read_inputs(const Request& request);

/// Where a call really runs, such as "NVIDIA H100 (tensorrt, reference)".
std::string describe_running(CompiledModel& model);

}  // namespace offramp::cli
