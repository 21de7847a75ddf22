#pragma once

#include <exception>
#include <map>

#include "device/gpu.h"
#include "provider/division.h"
#include "provider/kernel.h"
#include "provider/settings.h"

namespace offramp::provider {

/// One session's provider.
///
/// ONNX Runtime asks which nodes it takes, and then has it compile them. But a failure then would
/// be the session's. So a part is compiled before it is claimed.
class Provider : public OrtEp {
 public:
  /// The session keeps its tensors on `gpu`, or on the host if that is null.
  Provider(Settings settings, Gpu* gpu, const OrtLogger* logger);

 private:
  using Nodes = std::vector<Ort::ConstNode>;

  void get_capability(const OrtGraph* offered, OrtEpGraphSupportInfo* claims);
  void compile(const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** kernels, OrtNode** context_nodes);
  void create_stream(const OrtMemoryDevice* device, OrtSyncStreamImpl** stream);

  bool looks_within(Ort::ConstGraph graph) const;
  std::vector<Nodes> make_parts(Ort::ConstGraph graph);
  std::optional<Part> compile_piece(const Piece& piece, const Offer& offer) const;
  void report_refusals(const Offer& offer) const;
  void log(OrtLoggingLevel level, const std::string& message) const;

  Settings settings_;
  Gpu* gpu_;
  Ort::Logger logger_;
  std::map<std::size_t, Part> claimed_;  // Of the graph last offered, by the least id of its nodes.
  std::exception_ptr failure_;
};

}  // namespace offramp::provider
