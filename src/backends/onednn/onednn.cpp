#include "backends/onednn/onednn.h"

#include <omp.h>

#include <list>

#include "backends/onednn/byte_layer.h"
#include "backends/onednn/constants.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/stored_weights.h"
#include "ops/window.h"
#include "support/fork.h"

namespace offramp::onednn {
namespace {

Operators all_families() {
  Operators table;
  define_attention(table);
  define_byte_products(table);
  define_control(table);
  define_elementwise(table);
  define_experts(table);
  define_gather(table);
  define_movement(table);
  define_paged_attention(table);
  define_pooling(table);
  define_products(table);
  define_quantization(table);
  define_reduction(table);
  define_rows(table);
  return table;
}

/// Keeps a plan for each of the sizes that it has run most recently.
class PlanRunner final : public Runner {
 public:
  PlanRunner(const Graph& region, Constants& constants)
      : region_(region), symbols_(region.free_symbols()), constants_(constants) {}

  void run(Frame& frame) override { run(frame, nullptr); }

  std::vector<LayerTime> profile(Frame& frame) override {
    std::vector<LayerTime> times;
    run(frame, &times);
    return times;
  }

 private:
  static constexpr std::size_t kMaxPlans = 16;

  void run(Frame& frame, std::vector<LayerTime>* times) {
    std::vector<std::byte*> inputs;
    std::vector<std::byte*> outputs;
    std::vector<std::byte*> slots;
    for (const Tensor& input : frame.inputs) inputs.push_back(input.data());
    while (outputs.size() < region_.outputs().size())
      outputs.push_back(frame.output(outputs.size()).data());
    Plan& plan = plan_for(frame.sizes);
    for (const std::int64_t bytes : plan.slot_bytes()) {
      slots.push_back(frame.scratch.tensor(slots.size(), DType::UInt8, {bytes}).data());
    }
    plan.run(slots, inputs, outputs, times);
  }

  Plan& plan_for(const Bindings& sizes) {
    // A primitive is made for a number of threads.
    Dims key = {omp_get_max_threads()};
    for (const std::string& symbol : symbols_) key.push_back(sizes.at(symbol));
    const auto found = std::ranges::find(plans_, key, &std::pair<Dims, Plan>::first);
    if (found != plans_.end()) {
      plans_.splice(plans_.begin(), plans_, found);
    } else {
      const ForkGuard guard;  // Our constants and oneDNN's cache of primitives have locks.
      plans_.emplace_front(
          key, Planner::plan_for(region_, sizes, constants_, Planner::Edges::InOwnTypes));
      if (plans_.size() > kMaxPlans) plans_.pop_back();
    }
    return plans_.front().second;
  }

  const Graph& region_;
  std::set<std::string> symbols_;
  Constants& constants_;
  std::list<std::pair<Dims, Plan>> plans_;
};

class Region final : public Executable {
 public:
  explicit Region(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {}

  std::unique_ptr<Runner> create_runner() override {
    return std::make_unique<PlanRunner>(*graph_, constants_);
  }

 private:
  std::shared_ptr<const Graph> graph_;
  Constants constants_;
};

class OneDnnBackend final : public Backend {
 public:
  std::string_view name() const override { return kName; }

  Support supports(const Node& node) const override { return operator_table().check(node); }

  Support keeps_quantized(const Node& node) const override {
    if (ByteLayer::of(node) || StoredWeights::read_by(node)) return accepted();
    return declined(
        "it multiplies codes only by 8-bit activations, with VNNI, or as the rows of a linear "
        "layer in whole blocks");
  }

  // Layouts matter only at a region's edges. Within it, the planner chooses.
  LayoutRule layout_rule(const Node& node) const override {
    const bool slides = node.op.as<ops::Convolution>() || node.op.as<ops::Deconvolution>() ||
                        node.op.as<ops::Pool>();
    return slides ? LayoutRule::PrefersChannelsLast : LayoutRule::RowMajor;
  }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region,
                                      const CompileContext& /*context*/) const override {
    return std::make_unique<Region>(std::move(region));
  }
};

}  // namespace

const Operators& operator_table() {
  static const Operators& table = *new Operators(all_families());
  return table;
}

}  // namespace offramp::onednn

offramp::Backend* offramp_create_onednn_backend() { return new offramp::onednn::OneDnnBackend; }
