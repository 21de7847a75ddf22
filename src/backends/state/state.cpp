#include "backends/state/state.h"

#include "device/overwriting.h"
#include "ir/tables.h"
#include "ops/overwrite.h"
#include "tensor/dtype.h"

namespace offramp::state {
namespace {

/// Each result of each node is an output of the region, so it needs memory of its own only for
/// the rows that a node does not save.
class Writes final : public Executable {
 public:
  Writes(std::shared_ptr<const Graph> region, Device device, int gpu)
      : region_(std::move(region)), device_(device), gpu_index_(gpu), constants_(*region_) {
    std::size_t position = 0;
    for (const Value* input : region_->inputs()) ports_[input] = position++;
    position = 0;
    for (const Output& output : region_->outputs()) ports_[output.value] = position++;
    for (const Value& value : region_->values()) {
      if (value.constant) constants_[&value] = value.constant->tensor;
    }
  }

  void activate() override {
    if (device_ == Device::Host) return;
    gpu_ = find_gpu(gpu_index_);
    if (gpu_ == nullptr) throw Unavailable(why_no_gpu());
    const std::shared_ptr<void> stream = gpu_->create_stream();
    for (const Value& value : region_->values()) {
      if (!value.constant) continue;
      const Tensor& tensor = value.constant->tensor;
      constants_[&value] = allocate_tensor(tensor.dtype(), tensor.shape(), gpu_);
      gpu_->copy(constants_[&value].data(), tensor.data(), tensor.byte_count(), stream.get());
    }
    gpu_->synchronize(stream.get());
  }

  // A launch is as cheap with new sizes and addresses as without.
  bool keeps_graphs() const override { return true; }

  std::unique_ptr<Runner> create_runner() override { return std::make_unique<WriteRunner>(*this); }

 private:
  struct WriteRunner final : Runner {
    explicit WriteRunner(const Writes& of) : writes(of) {}
    void run(Frame& frame) override { writes.run(frame); }
    bool can_capture(Stream /*stream*/) override { return true; }

    const Writes& writes;
  };

  Overwriting work_of(const Node& node, Frame& frame) const {
    const auto tensor = [&](const Value* value) {
      if (value->constant) return constants_[value];
      return value->producer != nullptr ? frame.output(ports_[value]) : frame.inputs[ports_[value]];
    };
    const Tensor table = tensor(node.output(0));
    const Tensor updates = tensor(node.input(2));
    const auto record = [&](std::size_t result, const Tensor& like) {
      if (result < node.outputs.size()) return tensor(node.output(result));
      return frame.scratch.tensor(std::size_t{2} * node.number + result, like.dtype(),
                                  like.shape());
    };
    const Tensor rows = tensor(node.input(1));
    const auto length = static_cast<std::uint64_t>(updates.shape()[1]);
    return {.table = table.data(),
            .table_rows = table.element_count() / length,
            .row_bytes = length * bit_width(table.dtype()) / 8,
            .count = static_cast<std::uint64_t>(updates.shape()[0]),
            .rows = rows.data<std::int64_t>(),
            .updates = updates.data(),
            .replaced = record(1, updates).data(),
            .places = record(2, rows).data<std::int64_t>()};
  }

  void run(Frame& frame) const {
    // Asking for an output may fail, and nothing may have been written by then.
    std::vector<Overwriting> works;
    works.reserve(region_->nodes().size());
    for (const Node& node : region_->nodes()) works.push_back(work_of(node, frame));
    for (const Overwriting& work : works) {
      device_ == Device::Host ? overwrite_on_host(work) : gpu_->overwrite(work, frame.stream);
    }
  }

  std::shared_ptr<const Graph> region_;
  Device device_;
  int gpu_index_;
  Gpu* gpu_ = nullptr;
  ValueTable<std::size_t> ports_;  // The position of each input, and of each output.
  ValueTable<Tensor> constants_;
};

class StateBackend final : public Backend {
 public:
  StateBackend(Device device, int gpu) : device_(device), gpu_(gpu) {}

  std::string_view name() const override { return kName; }
  Device device() const override { return device_; }

  Support supports(const Node& node) const override {
    return node.op.as<ops::Overwrite>() ? accepted() : declined("it only writes state");
  }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region,
                                      const CompileContext& /*context*/) const override {
    return std::make_unique<Writes>(std::move(region), device_, gpu_);
  }

 private:
  Device device_;
  int gpu_;
};

}  // namespace

std::shared_ptr<const Backend> backend(Device device, int gpu) {
  return std::make_shared<StateBackend>(device, gpu);
}

}  // namespace offramp::state
