#include "runtime/verdicts.h"

#include <tuple>

#include "tensor/dtype.h"

namespace offramp {

void Verdicts::prepare(const Plan& plan) {
  if (!plan.verdict || plan.graph->states().empty() || !plan.uses_gpu()) return;
  if (stop_.data() != nullptr) return;
  stop_ = allocate_tensor(DType::Int32, {1}, &queue_.gpu());
  stop_for_host_.address(queue_.gpu());
  clear_stop();
}

void Verdicts::warm_up(const Plan& plan) {
  if (!plan.verdict && plan.writes.empty()) return;
  present_.address(queue_.gpu());
  queue({});
}

void Verdicts::switch_caller(std::shared_ptr<Status> status) {
  if (status == status_) return;
  if (has_settled_ && queue_.has_left_work()) queue_.keep(status_);
  status_ = std::move(status);
}

void Verdicts::wait() {
  status_->wait();
  raise_earlier();
}

void Verdicts::clear_stop() {
  static constexpr std::int32_t kZero = 0;
  queue_.gpu().copy(stop_.data(), &kZero, sizeof kZero, queue_.stream());
  queue_.gpu().synchronize(queue_.stream());
  stop_for_host_.take();
}

void Verdicts::raise_earlier() {
  // The GPU sets the stop before the status, so they are read in the other order.
  const bool has_fault = status_->has_fault();
  if (stop_for_host_.is_set()) clear_stop();
  if (has_fault) status_->raise();
}

void Verdicts::leave() {
  if (queue_.leave()) status_->note_work_on(queue_.stream(), queue_.gpu());
}

void Verdicts::queue(Settlement settlement) {
  queue_.add([&gpu = queue_.gpu(), settlement = std::move(settlement)](Stream stream) {
    gpu.settle(settlement, stream);
  });
}

void Verdicts::settle(const Plan& plan, const Tensor& verdict, Repairs repairs) {
  Gpu& gpu = queue_.gpu();
  auto* stop = stop_.data<std::int32_t>();
  has_settled_ = true;
  queue({verdict.data<std::int32_t>(), status_->word_for(plan, gpu), stop,
         stop != nullptr ? stop_for_host_.address(gpu) : nullptr, std::move(repairs)});
}

void Verdicts::settle_unheard(const Tensor& verdict) {
  queue({verdict.data<std::int32_t>(), unheard_.address(queue_.gpu())});
}

void Verdicts::read(const Tensor& verdict) {
  if (verdict.device() == Device::Host) {
    queue_.end_script();
    found_on_host_ = *verdict.data<std::int32_t>();
    return;
  }
  Gpu& gpu = queue_.gpu();
  queue_.add([&gpu, to = present_.address(gpu), from = verdict.data()](Stream stream) {
    gpu.copy(to, from, sizeof(std::int32_t), stream);
  });
}

std::int32_t Verdicts::take() { return std::exchange(found_on_host_, 0) | present_.take(); }

std::shared_ptr<const void> Verdicts::memory() const {
  return std::make_shared<std::tuple<std::shared_ptr<Status>, Tensor, MappedWord>>(status_, stop_,
                                                                                   stop_for_host_);
}

std::optional<Settlement::Repair> spoiling(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (!is_float(dtype) || bit_width(dtype) < 8) return std::nullopt;
  const bool has_one_nan = dtype == DType::Float8E4M3Fnuz || dtype == DType::Float8E5M2Fnuz;
  return {{.to = tensor.data(), .bytes = tensor.byte_count(), .fill = has_one_nan ? 0x80U : 0xffU}};
}

}  // namespace offramp
