#include <atomic>
#include <thread>

#include "batching/batcher.h"
#include "c/boundary.h"
#include "c/program.h"
#include "c/tensors.h"

using namespace offramp;
using namespace offramp::c;

struct OfframpContext {
  OfframpContext(const OfframpProgram* owner, std::optional<Stream> stream)
      : program(given(owner, "program").shared),
        executor(program->model().create_executor(stream)),
        copies(nullptr, static_cast<int>(program->model().options().device), stream) {}

  std::shared_ptr<DescribedModel> program;
  std::unique_ptr<Executor> executor;
  WorkQueue copies;
  std::optional<batching::Batcher> batcher;
  std::atomic<std::thread::id> caller;  // Of the call that is under way.
};

namespace {

/// Has a context to itself for as long as it lives.
class Turn {
 public:
  explicit Turn(OfframpContext* context) : context_(given(context, "context")) {
    std::thread::id nobody;
    if (!context_.caller.compare_exchange_strong(nobody, std::this_thread::get_id())) {
      fail<InvalidArgument>("the context is in another call\n  hint: give each thread its own");
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { context_.caller = std::thread::id(); }

  Executor* operator->() const { return context_.executor.get(); }

 private:
  OfframpContext& context_;
};

void pass_on(const batching::Batcher::Answer& answer, OfframpReply reply, void* user) {
  const OfframpTensors outputs(answer.outputs);
  const auto [status, message] = answer.error ? failure_of(answer.error) : Failure{OFFRAMP_OK};
  const OfframpAnswer told = {.request = answer.request,
                              .status = status,
                              .error = message,
                              .outputs = outputs.views.data(),
                              .output_count = outputs.views.size(),
                              .merged = answer.merged};
  reply(user, &told);
}

}  // namespace

OfframpStatus offramp_context_create(const OfframpProgram* program, OfframpContext** context,
                                     char** error) {
  return guarded(context, error, [&] { return new OfframpContext(program, std::nullopt); });
}

OfframpStatus offramp_context_create_on_stream(const OfframpProgram* program, void* stream,
                                               OfframpContext** context, char** error) {
  return guarded(context, error, [&] { return new OfframpContext(program, stream); });
}

OfframpStatus offramp_context_run(OfframpContext* context, const OfframpTensor* inputs,
                                  size_t input_count, OfframpTensors** outputs, char** error) {
  return guarded(outputs, error, [&] {
    return new OfframpTensors(Turn(context)->run(named_tensors(inputs, input_count, "input")));
  });
}

OfframpStatus offramp_context_run_into(OfframpContext* context, const OfframpTensor* inputs,
                                       size_t input_count, OfframpAllocate allocate, void* user,
                                       char** error) {
  return guarded(error, [&] {
    const Turn turn(context);
    given(allocate, "allocate");
    const DescribedModel& program = *context->program;
    const auto find = [&](std::size_t index, const Dims& shape) {
      const Port& port = program.output(index);
      const Tensor wanted(port.dtype, shape, nullptr);
      OfframpTensor output = view_of(port.name, wanted);
      OfframpTensor found = output;
      allocate(user, index, &found);
      require(found.data != nullptr || output.bytes == 0, "no memory was found for output {}",
              in_quotes(port.name));
      output.data = found.data;
      output.device = found.device;
      return tensor_of(output, "output");
    };
    turn->run_to(turn->in_order(named_tensors(inputs, input_count, "input")), find);
  });
}

OfframpStatus offramp_context_bind(OfframpContext* context, const OfframpTensor* inputs,
                                   size_t input_count, const OfframpTensor* outputs,
                                   size_t output_count, char** error) {
  return guarded(error, [&] {
    Turn(context)->bind(named_tensors(inputs, input_count, "input"),
                        named_tensors(outputs, output_count, "output"));
  });
}

OfframpStatus offramp_context_run_bound(OfframpContext* context, char** error) {
  return guarded(error, [&] { Turn(context)->run_bound(); });
}

OfframpStatus offramp_context_wait(OfframpContext* context, char** error) {
  return guarded(error, [&] { Turn(context)->wait(); });
}

OfframpStatus offramp_context_run_many(OfframpContext* context, const OfframpRequest* requests,
                                       size_t request_count, OfframpReply reply, void* user,
                                       char** error) {
  return guarded(error, [&] {
    const Turn turn(context);
    given(reply, "reply");
    const std::span all = given_array(requests, request_count, "requests");
    // So that the fault of an earlier run is not laid on a request.
    turn->wait();
    if (!context->batcher) {
      context->batcher.emplace(*context->executor, context->program->signature(),
                               context->program->rows(), context->copies);
    }
    std::vector<batching::Batcher::Request> valid;
    for (std::size_t index = 0; index < all.size(); ++index) {
      try {
        valid.push_back({index, named_tensors(all[index].inputs, all[index].input_count, "input")});
      } catch (const InvalidArgument&) {
        pass_on({.request = index, .error = std::current_exception()}, reply, user);
      }
    }
    context->batcher->run(valid, [&](const auto& answer) { pass_on(answer, reply, user); });
  });
}

OfframpStatus offramp_context_copy(OfframpContext* context, void* to, OfframpDevice to_device,
                                   const void* from, OfframpDevice from_device, size_t bytes,
                                   char** error) {
  return guarded(error, [&] {
    std::optional<Turn> turn;
    const bool is_from_callback = given(context, "context").caller == std::this_thread::get_id();
    if (!is_from_callback) turn.emplace(context);
    WorkQueue& copies = context->copies;
    const auto length = static_cast<std::int64_t>(bytes);
    const auto memory = [&](const void* data, OfframpDevice device, const char* role) {
      return tensor_of({nullptr, OFFRAMP_UINT8, device, 1, &length, const_cast<void*>(data), bytes},
                       role);
    };
    copies.copy(memory(from, from_device, "the source"), memory(to, to_device, "the destination"));
    copies.finish_call();
  });
}

OfframpStatus offramp_context_get_state(OfframpContext* context, const char* name,
                                        OfframpDevice device, OfframpTensors** state,
                                        char** error) {
  return guarded(state, error, [&] {
    const std::string key = given_text(name, "name");
    return new OfframpTensors(NamedTensors{{key, Turn(context)->state(key, device_of(device))}});
  });
}

OfframpStatus offramp_context_set_state(OfframpContext* context, const OfframpTensor* state,
                                        char** error) {
  return guarded(error, [&] {
    const auto [name, value] = named_tensors(&given(state, "state"), 1, "state")[0];
    Turn(context)->set_state(name, value);
  });
}

OfframpStatus offramp_context_reset(OfframpContext* context, char** error) {
  return guarded(error, [&] { Turn(context)->reset(); });
}

OfframpStatus offramp_context_reset_rows(OfframpContext* context, const int64_t* rows,
                                         size_t row_count, const char* const* names,
                                         size_t name_count, char** error) {
  return guarded(error, [&] {
    std::vector<std::string> named;
    for (const char* name : given_array(names, name_count, "names")) {
      named.push_back(given_text(name, "one of the names"));
    }
    Turn(context)->reset(given_array(rows, row_count, "rows"), named);
  });
}

void offramp_context_release(OfframpContext* context) { delete context; }
