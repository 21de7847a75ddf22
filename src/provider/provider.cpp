#include "provider/provider.h"

#include <algorithm>
#include <ranges>

#include "compiler/compiled_model.h"
#include "compiler/options/profiles.h"
#include "provider/context_nodes.h"
#include "provider/graph_reader.h"
#include "provider/streams.h"
#include "support/interpreter.h"

namespace offramp::provider {
namespace {

std::size_t least_id(const std::vector<Ort::ConstNode>& nodes) {
  return std::ranges::min(nodes, {}, &Ort::ConstNode::GetId).GetId();
}

void claim(OrtEpGraphSupportInfo* claims, const std::vector<Ort::ConstNode>& nodes) {
  const std::vector<const OrtNode*> handles(nodes.begin(), nodes.end());
  const OrtNodeFusionOptions fusion = {.ort_version_supported = kApiVersion,
                                       .drop_constant_initializers = true};
  Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, handles.data(),
                                                                      handles.size(), &fusion));
}

void expect_shapes_of_inputs(const Options& options, Ort::ConstGraph graph) {
  const std::vector<std::string> inputs = names_of(graph.GetInputs());
  for (const auto& [name, range] : spanning_ranges(options)) {
    if (std::ranges::count(inputs, name) > 0) continue;
    fail<OptionError>("a shape is given for {}, but the model's inputs are {}", in_quotes(name),
                      fmt::join(inputs | std::views::transform(in_quotes), ", "));
  }
}

}  // namespace

Provider::Provider(Settings settings, Gpu* gpu, const OrtLogger* logger)
    : OrtEp{.ort_version_supported = kApiVersion},
      settings_(std::move(settings)),
      gpu_(gpu),
      logger_(logger) {
  if (settings_.stream && gpu == nullptr) {
    fail<OptionError>("user_compute_stream needs a session that keeps its tensors on a GPU");
  }
  if (gpu != nullptr) {
    const std::int64_t named = std::exchange(settings_.options.device, gpu->properties().index);
    if (named != 0 && named != settings_.options.device) {
      fail<OptionError>("device is {}, but the session was given GPU {}", named,
                        settings_.options.device);
    }
  }
  GetName = [](const OrtEp*) noexcept { return kName; };
  GetCapability = Guarded<&Provider::get_capability>::call;
  Compile = Guarded<&Provider::compile>::call;
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, std::size_t count) noexcept {
    for (OrtNodeComputeInfo* kernel : std::span(kernels, count)) release<Kernel>(kernel);
  };
  CreateSyncStreamForDevice = Guarded<&Provider::create_stream>::call;
}

void Provider::get_capability(const OrtGraph* offered, OrtEpGraphSupportInfo* claims) {
  const Ort::ConstGraph graph(offered);
  claimed_.clear();
  failure_ = nullptr;
  if (graph.GetNodes().empty() || !looks_within(graph)) return;
  std::vector<Nodes> parts;
  try {
    const std::shared_ptr<void> released = release_interpreter();
    parts = make_parts(graph);
  } catch (...) {
    // ONNX Runtime would only log an error from here, and carry on without the provider.
    failure_ = std::current_exception();
    parts = {{graph.GetNodes().back()}};
  }
  for (const Nodes& nodes : parts) claim(claims, nodes);
}

// The graphs of an If or a Loop are offered first. They are spared if the whole node may be ours,
// and in a context model, where ONNX Runtime replaces only the outermost nodes.
bool Provider::looks_within(Ort::ConstGraph graph) const {
  const Ort::ConstNode parent = graph.GetParentNode();
  return parent == nullptr || !(settings_.context_model.is_wanted || is_known(parent));
}

std::vector<Provider::Nodes> Provider::make_parts(Ort::ConstGraph graph) {
  if (graph.GetParentNode() == nullptr) expect_shapes_of_inputs(settings_.options, graph);
  const Nodes nodes = graph.GetNodes();
  Offer offer = read_offer(graph);
  std::vector<Nodes> parts;
  const auto add = [&](const Nodes& members, Part part) {
    claimed_.emplace(least_id(members), std::move(part));
    parts.push_back(members);
  };
  for (auto& [position, reason] : offer.refusals) {
    if (reason.empty() || !is_context_node(nodes[position])) continue;
    add({nodes[position]}, read_context_node(nodes[position], graph.GetModelPath(), settings_));
    reason.clear();
  }
  const std::vector<Piece> pieces = divide(offer, settings_.options);
  report_refusals(offer);
  for (const Piece& piece : pieces) {
    Nodes members;
    for (const std::size_t position : piece.nodes) members.push_back(nodes[position]);
    if (std::optional<Part> part = compile_piece(piece, offer)) add(members, std::move(*part));
  }
  return parts;
}

std::optional<Part> Provider::compile_piece(const Piece& piece, const Offer& offer) const {
  const std::string what = fmt::format("{} from {} on", counted(piece.nodes.size(), "node"),
                                       offer.nodes[piece.nodes[0]].source);
  try {
    const auto model =
        CompiledModel::compile(model_of(piece, offer), options_for(piece, settings_.options));
    log(ORT_LOGGING_LEVEL_INFO,
        fmt::format("Offramp takes {}:\n{}", what, model->report().summary()));
    return Part{model, piece.inputs, piece.outputs};
  } catch (const OptionError&) {
    throw;
  } catch (const std::exception& error) {
    if (settings_.options.require_full) throw;
    log(ORT_LOGGING_LEVEL_WARNING,
        fmt::format("Offramp leaves {} to ONNX Runtime, since it could not compile that part: {}",
                    what, error.what()));
    return std::nullopt;
  }
}

void Provider::report_refusals(const Offer& offer) const {
  // A reason may stand for all the nodes of a piece.
  std::vector<std::string> reasons;
  for (const auto& [position, reason] : offer.refusals) {
    if (!reason.empty() && (reasons.empty() || reasons.back() != reason)) reasons.push_back(reason);
  }
  if (reasons.empty()) return;
  const std::string list = fmt::format("\n  {}", fmt::join(reasons, "\n  "));
  require(!settings_.options.require_full, "require_full is set, but Offramp cannot take:{}", list);
  log(ORT_LOGGING_LEVEL_INFO, "Offramp leaves these to ONNX Runtime:" + list);
}

void Provider::compile(const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
                       OrtNodeComputeInfo** kernels, OrtNode** context_nodes) {
  if (failure_) std::rethrow_exception(failure_);
  const std::shared_ptr<void> released = release_interpreter();
  for (std::size_t index = 0; index < count; ++index) {
    const Ort::ConstGraph graph(graphs[index]);
    const Ort::ConstNode node(fused[index]);
    const Part& part = claimed_.at(least_id(graph.GetNodes()));
    kernels[index] = new Kernel(part, node);
    if (!settings_.context_model.is_wanted) continue;
    context_nodes[index] =
        write_context_node(part, node.GetName(), graph.GetModelPath(), settings_).release();
  }
  claimed_.clear();
}

void Provider::create_stream(const OrtMemoryDevice* /*device*/, OrtSyncStreamImpl** stream) {
  *stream = gpu_ != nullptr ? new_stream(*gpu_, settings_.stream) : nullptr;
}

void Provider::log(OrtLoggingLevel level, const std::string& message) const {
  ORT_CXX_LOG_NOEXCEPT(logger_, level, message.c_str());
}

}  // namespace offramp::provider
