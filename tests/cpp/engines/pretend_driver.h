#pragma once

#include "backends/tensorrt/driver.h"
#include "backends/tensorrt/messages.h"
#include "support/json.h"

namespace offramp::tensorrt {

/// The step at which the pretended GPU has no memory left, if any.
inline std::string exhausted_at;

inline void allocate_for(const std::string& step) {
  if (step != exhausted_at) return;
  receive_message(2, "Requested amount of GPU memory (1024 bytes) could not be allocated.");
  receive_message(1, "Error Code 1: Internal Error");
  fail("TensorRT cannot {}: {}", step, take_errors());
}

/// An engine of one input and one output. It writes the largest extent that it was built for, so a
/// result shows which engine gave it.
class PretendEngine final : public Engine, public Execution {
 public:
  explicit PretendEngine(float largest, Kernels kernels = {})
      : largest_(largest), kernels_(kernels) {}

  std::unique_ptr<Execution> create_execution(Kernels kernels) override {
    allocate_for("create a context");
    ++executions;
    return std::make_unique<PretendEngine>(largest_, kernels);
  }
  Bytes kernel_cache() override { return Bytes(std::string("compiled kernels")); }
  std::string describe_tensors() override { return "[]"; }

  Needs set_shapes(const std::vector<Dims>& shapes, bool /*for_any_shape*/) override {
    if (kernels_ == Kernels::ForEachShape) specialized.insert(shapes.at(0).at(0));
    return {0, shapes};
  }
  void enqueue(const std::vector<void*>& addresses, const Tensor& /*scratch*/,
               Stream /*stream*/) override {
    allocate_for("run an engine");
    *static_cast<float*>(addresses.at(1)) = largest_;
  }
  bool can_capture(Stream /*stream*/) override { return false; }
  void start_profiling() override {}
  std::vector<std::pair<std::string, double>> take_layer_times() override { return {}; }
  std::string describe_layers() override { return "{}"; }

  static inline int executions = 0;
  static inline std::set<std::int64_t>
      specialized;  ///< The extents that kernels were compiled for.

 private:
  float largest_;
  Kernels kernels_;
};

/// Stands in for any TensorRT. Its plans are JSON that repeats what the builder was given.
class PretendDriver final : public Driver {
 public:
  static constexpr const char* kUnsuited = "11.99.0";  ///< A version that builds nothing.
  static constexpr const char* kCrowded = "11.98.0";   ///< One that has to pass over a tactic.
  static constexpr const char* kFull = "11.97.0";      ///< One that finds no room for any.

  explicit PretendDriver(const std::string& version = "10.16.0", bool is_rtx = false)
      : info_{"pretend", is_rtx, version, {"/proc/self/exe", "--builder", version}} {}

  const Info& info() const override { return info_; }

  BuildResult build(const BuildRequest& request) override {
    require(info_.version != kUnsuited, "CUDA did not start");
    if (info_.version == kCrowded || info_.version == kFull) {
      receive_message(2, "Available: 1MB. Device memory is insufficient to use tactic.");
    }
    if (info_.version == kFull) fail("TensorRT cannot build it: {}", take_errors());
    ++builds;
    const std::string timings(request.timing_cache.view());
    Json plan = {{"largest", request.profile.empty() ? 0 : request.profile[0].max.at(0)},
                 {"timings", timings},
                 {"settings", Json::object()}};
    BuildResult result = {.outputs = {{DType::Float32, request.network.outputs.at(0).shape}},
                          .timing_cache = Bytes(timings + "t")};
    for (const auto& [option, name, value] : request.settings) {
      plan["settings"][name] = value;
      const bool is_absent_core = name == "DLA_core" && value > 1;
      result.settings.push_back(is_absent_core ? -1 : value);
    }
    result.plan = Bytes(dump(plan));
    return result;
  }

  std::unique_ptr<Engine> load(const LoadRequest& request) override {
    allocate_for("load an engine");
    loads.push_back(request);
    return std::make_unique<PretendEngine>(plan(loads.size() - 1).at("largest"));
  }

  bool register_plugins(const std::string& /*path*/) override { return true; }

  Json plan(std::size_t load) const { return Json::parse(loads.at(load).plan.view()); }

  std::vector<LoadRequest> loads;
  int builds = 0;  ///< Those in this process.

 private:
  Info info_;
};

}  // namespace offramp::tensorrt
