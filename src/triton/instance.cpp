#include "triton/instance.h"

#include <chrono>
#include <vector>

namespace offramp::triton {
namespace {

std::uint64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Instance::Instance(TRITONBACKEND_ModelInstance* instance, Model& model)
    : instance_(instance), has_batches_(model.has_batches()) {
  TRITONSERVER_InstanceGroupKind kind = {};
  check(TRITONBACKEND_ModelInstanceKind(instance, &kind));
  if (kind == TRITONSERVER_INSTANCEGROUPKIND_GPU) {
    check(TRITONBACKEND_ModelInstanceDeviceId(instance, &gpu_.emplace()));
  }
  program_ = model.program(gpu_);
  const OfframpTraits* traits = nullptr;
  call(offramp_program_traits, program_.get(), &traits);
  if (kind == TRITONSERVER_INSTANCEGROUPKIND_CPU && traits->device == OFFRAMP_GPU) {
    refuse(
        "the instance is KIND_CPU, but the program runs on a GPU: compile it with "
        "--backends onednn, or use KIND_GPU");
  }
  keeps_state_ = traits->keeps_state;
  OfframpContext* context = nullptr;
  call(offramp_context_create, program_.get(), &context);
  context_.reset(context);
}

void Instance::execute(std::span<Exchange> exchanges) noexcept {
  batch_ = {.start = now()};
  const TritonError error(reported([&] { run(exchanges); }));
  for (Exchange& exchange : exchanges) {
    if (exchange.request() != nullptr) finish(exchange, error.get());
  }
}

void Instance::run(std::span<Exchange> exchanges) {
  std::vector<OfframpRequest> requests;
  std::vector<Exchange*> askers;
  for (Exchange& exchange : exchanges) {
    OfframpRequest request = {};
    const TritonError error(reported([&] {
      if (keeps_state_) enter_sequence(exchange);
      request = exchange.read_inputs(place());
    }));
    if (error) {
      finish(exchange, error.get());
      continue;
    }
    requests.push_back(request);
    askers.push_back(&exchange);
  }
  auto pass_on = [&](const OfframpAnswer* answer) { reply(*askers[answer->request], *answer); };
  const OfframpReply through_c = [](void* user, const OfframpAnswer* answer) {
    (*static_cast<decltype(pass_on)*>(user))(answer);
  };
  batch_.compute_start = now();
  call(offramp_context_run_many, context_.get(), requests.data(), requests.size(), through_c,
       &pass_on);
}

// Triton does not say when it drops a sequence, so the state is reset when the next one starts.
void Instance::enter_sequence(const Exchange& exchange) {
  const std::string sequence = exchange.sequence();
  if (exchange.has_flag(TRITONSERVER_REQUEST_FLAG_SEQUENCE_START)) {
    call(offramp_context_reset, context_.get());
    sequence_ = sequence;
  }
  if (sequence != sequence_) refuse("the first request of sequence " + sequence + " never ran");
}

void Instance::reply(Exchange& exchange, const OfframpAnswer& answer) noexcept {
  if (batch_.answered++ == 0) batch_.compute_end = now();
  const TritonError error(reported([&] {
    check(answer.status, answer.error);
    exchange.write_outputs({answer.outputs, answer.output_count}, place());
  }));
  if (!error) batch_.rows += has_batches_ ? exchange.rows() : 1;
  const bool is_last = batch_.answered == answer.merged;
  if (is_last && batch_.rows > 0) {
    warn_of(TRITONBACKEND_ModelInstanceReportBatchStatistics(
        instance_, batch_.rows, batch_.start, batch_.compute_start, batch_.compute_end, now()));
  }
  finish(exchange, error.get());
  if (is_last) batch_ = {.start = now(), .compute_start = now()};
}

void Instance::finish(Exchange& exchange, TRITONSERVER_Error* error) noexcept {
  warn_of(TRITONBACKEND_ModelInstanceReportStatistics(
      instance_, exchange.request(), error == nullptr, batch_.start, batch_.compute_start,
      batch_.compute_end, now()));
  exchange.send(error);
}

}  // namespace offramp::triton
